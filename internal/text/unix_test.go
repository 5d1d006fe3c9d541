//go:build unix

package text

import (
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
)

func TestReadFileLimitsAPipe(t *testing.T) {
	for _, size := range []int{100, 101} {
		r, w, err := os.Pipe()
		if err != nil {
			t.Fatal(err)
		}
		fmt.Fprint(w, strings.Repeat("x", size))
		if size == 100 {
			w.Close() // Past the limit, the refusal must not wait for the end.
		}
		got, err := ReadFile(fmt.Sprint("/dev/fd/", r.Fd()), 100)
		if size == 100 && len(got) != 100 || size == 101 && (err == nil || !strings.Contains(err.Error(), "limit of 100 B")) {
			t.Errorf("a pipe of %d bytes: got %d, %v", size, len(got), err)
		}
		r.Close()
		w.Close()
	}
}

func TestBashReadsBackWhatShellQuoteWrote(t *testing.T) {
	words := []string{"", "a b", "$(echo x)", "`echo x`", "~", "*", "{a,b}", "#a", "é", "\u202e", "\n1"}
	for c := 1; c < 256; c++ {
		char := string([]byte{byte(c)})
		words = append(words, char, "a"+char+"'7", char+"\n'\\!")
	}
	script := `printf '%s\0'`
	for _, word := range words {
		quoted := ShellQuote(word)
		if Safe(quoted) != quoted {
			t.Errorf("ShellQuote(%q) is not fit to print: %q", word, quoted)
		}
		script += " " + quoted
	}
	bash := exec.Command("bash", "-c", script)
	bash.Dir = t.TempDir()
	out, err := bash.Output()
	if got := strings.Split(strings.TrimSuffix(string(out), "\x00"), "\x00"); err != nil || !slices.Equal(got, words) {
		t.Errorf("bash read %q, %v", got, err)
	}
}
