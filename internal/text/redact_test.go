package text

import (
	"net/url"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/spillway/spillway/internal/test/seeded"
)

func TestRedactURLLeavesWhatHoldsNoSecret(t *testing.T) {
	for _, s := range []string{
		"", "spillway.db", "localhost:9092,[::1]:9093", "kafka://a:9092,b:9092/orders", "file:out@2.jsonl", `C:\spills\a@b.db`,
		"postgres://app@db:5432/shop?sslmode=require", "https://shop.example/users/@me", "host=db user=app", "exec:./deliver --fast",
		"sqs://eu-west-1/orders?endpoint=http://localhost:4566&account=123456789012",
	} {
		if got := RedactURL(s); got != s {
			t.Errorf("RedactURL(%q) = %q", s, got)
		}
	}
}

func TestRedactURLMasksOnlyTheSecret(t *testing.T) {
	for _, s := range []string{
		"postgres://app:SECRET@db:5432/shop?sslmode=disable",
		"postgres://db/shop?user=app&password=SECRET",
		"postgres://app:SECRET/shop",
		"sqs://eu-west-1?endpoint=SECRET",
		"redis://:SECRET@cache:6379",
		"redis+sentinel://app:SECRET@a:26379,b:26379/shop/0?sentinel-password=SECRET",
		"https://SECRET@shop.example/orders",
		"https://shop.example/orders?unforeseen=SECRET&timeout=5",
		"https://shop.example/orders?SECRET",
		"https://shop.example/orders#SECRET",
		"app:SECRET@tcp(db:3306)/shop",
		"app:SECRET@db/shop",
		"host=db password=SECRET dbname=shop",
		"Server=db;Pwd=SECRET;Database=shop",
		"jdbc:postgresql://db/shop?password=SECRET",
		"exec:./deliver --token=SECRET",
	} {
		if got, want := RedactURL(strings.ReplaceAll(s, "SECRET", "hunter2")), strings.ReplaceAll(s, "SECRET", mask); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestRedactURLHidesAHostThatMayBePartOfThePassword(t *testing.T) {
	formats(t, RedactURL, map[string]string{
		"postgres://app:p@ss?w=rd@db/shop":      "postgres://xxxxx",
		"postgres://db:5432/shop?user=app@corp": "postgres://db:5432/shop?user=app@corp",
	})
}

// People paste passwords into addresses without escaping them.
func TestNoPartOfAPasswordSurvives(t *testing.T) {
	pieces := rapid.SliceOfN(rapid.SampledFrom([]string{
		"QQ", "QQ", "77", "@", ":", "/", "?", "#", "%", "&", "=", ";", ",", " ", "'", `\`, "://", "[", "(",
	}), 0, 6)
	seeded.Check(t, func(t *rapid.T) {
		for range 20 {
			password := "QQ" + strings.Join(pieces.Draw(t, "password"), "") + "QQ"
			for _, s := range []string{
				"postgres://app:" + password + "@db:5432/shop?sslmode=disable",
				"https://app:" + password + "@shop.example/orders",
				"app:" + password + "@tcp(db:3306)/shop",
				"postgres://db/shop?password=" + url.QueryEscape(password),
				"host=db password='" + strings.NewReplacer(`\`, `\\`, `'`, `\'`).Replace(password) + "' dbname=shop",
			} {
				if got := RedactURL(s); strings.Contains(got, "QQ") || strings.Contains(got, "77") {
					t.Fatalf("RedactURL(%q) = %q", s, got)
				}
			}
		}
	})
}
