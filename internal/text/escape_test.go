package text

import (
	"strings"
	"testing"
	"unicode/utf8"
)

func TestHeadNeverSplitsACharacter(t *testing.T) {
	const s = "aé€😀\ufffd😀€éa"
	for n := range len(s) + 2 {
		got := Head(s, n)
		_, next := utf8.DecodeRuneInString(s[len(got):])
		if !strings.HasPrefix(s, got) || !utf8.ValidString(got) || len(got) > n || next > 0 && len(got)+next <= n {
			t.Errorf("the first %d bytes are %q", n, got)
		}
	}
	if got := Head([]byte("\xff\x80\x80\x80\x80"), 4); len(got) != 4 {
		t.Errorf("bytes that are no text are cut to %q", got)
	}
}
