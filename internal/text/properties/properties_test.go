package properties

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"
)

var examples = map[string]map[string]string{
	"a=1\nb : 2\nc 3\nd\n e==5 ":                 {"a": "1", "b": "2", "c": "3", "d": "", "e": "=5 "},
	"# no=1 \\\n! no=2\nyes=#3":                  {"yes": "#3"},
	"jaas=one \\\r\n   user=\"u\" \\\r\n\t#two;": {"jaas": `one user="u" #two;`},
	`path=C:\\certs\\` + "\nnext=${path}":        {"path": `C:\certs\`, "next": "${path}"},
	`a\ b\:c=\t\u00e9\ud83d\ude00\q`:             {"a b:c": "\té😀q"},
	"a=1\ra=2\\":                                 {"a": "2"},
	"name=caf\xe9":                               {"name": "café"},
}

func TestParse(t *testing.T) {
	for content, want := range examples {
		if got, err := Parse(content); err != nil || !maps.Equal(got, want) {
			t.Errorf("%q: got %q, %v; want %q", content, got, err, want)
		}
	}
}

func TestReadFile(t *testing.T) {
	path := filepath.Join(t.TempDir(), "client.properties")
	read := func(content string) (map[string]string, error) {
		saved, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(content)
		require.NoError(t, os.WriteFile(path, []byte(saved), 0o600))
		return ReadFile(path)
	}
	if got, err := read("a=1\\\r\n 2\r\n"); err != nil || !maps.Equal(got, map[string]string{"a": "12"}) {
		t.Errorf("as Windows saves it: %q, %v", got, err)
	}
	_, err := read("a=1\r\npassword=hunter\\user")
	if err == nil || !strings.Contains(err.Error(), "line 2") || strings.Contains(err.Error(), "hunter") {
		t.Errorf("want the line and not its value, got %v", err)
	}
}

func TestAgreesWithJava(t *testing.T) {
	if testing.Short() {
		return // Only -short runs without Java.
	}
	pieces := []string{"a", "b", "é", "=", ":", " ", "\t", "\f", "\n", "\n", "\r\n", "\r", `\`, `\`, "#", "!", `\u0041`, "t", "u", "${a}"}
	random, dir := rand.New(rand.NewPCG(1, 2)), t.TempDir()
	args, contents := []string{"-XX:TieredStopAtLevel=1", "testdata/Load.java"}, make([]string, 1000)
	for i := range contents {
		for range random.IntN(20) {
			contents[i] += pieces[random.IntN(len(pieces))]
		}
		contents[i] += "\nz"
		args = append(args, filepath.Join(dir, strconv.Itoa(i)))
		require.NoError(t, os.WriteFile(args[len(args)-1], []byte(contents[i]), 0o600))
	}
	output, err := exec.Command("java", args...).Output()
	answers := strings.Split(string(output), "\n")
	if err != nil || len(answers) <= len(contents) {
		t.Fatalf("java: %v, %d lines", err, len(answers))
	}
	for i, content := range contents {
		var pairs []string
		settings, err := Parse(content)
		for key, value := range settings {
			pairs = append(pairs, fmt.Sprintf("%x=%x", key, value))
		}
		slices.Sort(pairs)
		if err != nil {
			pairs = []string{"refused"}
		}
		if got := strings.Join(pairs, " "); got != strings.TrimSpace(answers[i]) {
			t.Errorf("%q: got %s; Java has %s", content, got, answers[i])
		}
	}
}

func FuzzParse(f *testing.F) {
	for content := range examples {
		f.Add(content)
	}
	f.Fuzz(func(t *testing.T, content string) {
		settings, err := Parse(content + "\n\nlast=1")
		if err == nil && settings["last"] != "1" {
			t.Errorf("a setting after an empty line was lost: %q", settings)
		}
	})
}
