package drain

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/spillway/spillway"
)

func TestWrongUsageCreatesNothing(t *testing.T) {
	orders := []string{"orders"}
	for name, c := range map[string]struct {
		opts  Options
		words []string
	}{
		"nothing":           {Options{}, []string{"--group", "--topic"}},
		"no such spill":     {Options{Spill: "app"}, []string{"holds no spill"}},
		"mistyped group":    {Options{Group: "apps", From: position(t, "earliest")}, []string{"no group apps", "--group app?"}},
		"mistyped topic":    {Options{Group: "app", Topics: []string{"order"}}, []string{"no topic order", "--topic orders?"}},
		"empty topic":       {Options{Topics: []string{""}}, []string{"--topic"}},
		"copy from nowhere": {Options{Topics: orders}, []string{"plain copy", "--from"}},
		"some offsets":      {Options{Group: "app"}, []string{"orders:1 and orders:2", "--from"}},
		"no such partition": {Options{Group: "app", Partitions: []int32{3}}, []string{"partition 3", "0 to 2"}},
		"backwards":         {Options{Topics: orders, From: position(t, "9"), Until: position(t, "9")}, []string{"--from 9", "--until 9"}},
		"until earliest":    {Options{Group: "app", Until: position(t, "earliest")}, []string{"--until"}},
		"wait for nothing":  {Options{Group: "app", CopyOnly: true, Wait: time.Second}, []string{"--wait", "--copy-only"}},
		"negative records":  {Options{Group: "app", MaxRecords: -1}, []string{"--max-records"}},
		"negative batch":    {Options{Group: "app", WriteBatch: -1}, []string{"--write-batch"}},
		"unprintable name":  {Options{Group: "app\x1b[2J"}, []string{`app\x1b[2J`, "--spill"}},
	} {
		t.Run(name, func(t *testing.T) {
			f, path := newFake(100, 10, noOffset, noOffset), storeFile(t)
			_, err := Run(t.Context(), f, openStore(t, path), c.opts)
			wantError(t, err, true, c.words...)
			f.wantOffsets(t, 10, noOffset, noOffset)
			if files, err := os.ReadDir(filepath.Dir(path)); err != nil || len(files) > 0 {
				t.Errorf("it left %v (%v)", files, err)
			}
		})
	}
}

func TestGroupWithSeveralTopicsMustChoose(t *testing.T) {
	f := newFake(100, 10)
	f.offsets[spillway.Partition{Topic: "refunds"}] = 0
	_, err := Run(t.Context(), f, newStore(t), Options{Group: "app"})
	wantError(t, err, true, "orders and refunds", "--topic")
}

func TestFromIsRememberedForPartitionsWithoutAnOffset(t *testing.T) {
	f, st := newFake(100, 50, noOffset), newStore(t)
	mustRun(t, f, st, Options{Group: "app", From: position(t, "20"), CopyOnly: true, MaxRecords: 1})
	mustRun(t, f, st, Options{})
	wantPending(t, st, append(f.records(0, 50, 100), f.records(1, 20, 100)...))
	f.wantOffsets(t, 100, 100)
}

func TestSpillKeepsItsGroup(t *testing.T) {
	f, st := newFake(100, 10), newStore(t)
	mustRun(t, f, st, Options{Spill: "orders", Group: "app", CopyOnly: true})
	_, err := Run(t.Context(), f, st, Options{Spill: "orders", Group: "other"})
	wantError(t, err, true, "is for group app, not for group other")
	_, err = Run(t.Context(), f, st, Options{Topics: []string{"orders"}, From: position(t, "earliest")})
	wantError(t, err, true, "not for a plain copy", "--spill")
	f.wantOffsets(t, 10)
}

func TestParsePosition(t *testing.T) {
	local := time.Date(2026, 12, 25, 3, 0, 0, 0, time.Local).UTC().Format(time.RFC3339)
	for typed, want := range map[string]string{
		" Earliest\r\n": "earliest", "0": "0", "1,200,000": "1200000",
		"2026-12-25T04:00:00.25+01:00": "2026-12-25T03:00:00.25Z", "2026-12-25 03:00z": "2026-12-25T03:00:00Z",
		"2026-12-25 03:00": local, "2026-12-25T03:00:00": local, "1960-01-01": "1970-01-01T00:00:00Z",
	} {
		if got := position(t, typed); got.String() != want || position(t, want) != got {
			t.Errorf("%q gave %q, want %q", typed, got, want)
		}
	}
	before := time.Now().Add(-5 * time.Minute).UnixMilli()
	if got := position(t, "5m"); got.kind != atTime || got.value < before || got.value > time.Now().Add(-5*time.Minute).UnixMilli() {
		t.Errorf("5m gave %s", got)
	}
	for _, typed := range []string{"", "-1", "-2h", "1,5", "1.2M", "5M", "latest", "2026-13-01", "99999999999999999999"} {
		_, err := ParsePosition(typed)
		wantError(t, err, true, typed)
	}
}
