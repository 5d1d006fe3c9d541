package text

import (
	"fmt"
	"regexp"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/samber/lo"
)

// Safe returns s fit for one line of a terminal. Control characters (and so
// ANSI sequences), invisible and bidirectional controls, and bytes that are not
// UTF-8 become escapes such as \n, \x1b and \u202e. Safe(Safe(s)) is Safe(s).
func Safe(s string) string {
	if isSafe(s) {
		return s
	}
	var b strings.Builder
	for len(s) > 0 {
		r, size := utf8.DecodeRuneInString(s)
		switch {
		case r == '\n':
			b.WriteString(`\n`)
		case r == '\r':
			b.WriteString(`\r`)
		case r == '\t':
			b.WriteString(`\t`)
		case isSafe(s[:size]):
			b.WriteString(s[:size])
		case size == 1:
			fmt.Fprintf(&b, `\x%02x`, s[0])
		case r <= 0xffff:
			fmt.Fprintf(&b, `\u%04x`, r)
		default:
			fmt.Fprintf(&b, `\U%08x`, r)
		}
		s = s[size:]
	}
	return b.String()
}

func isSafe(s string) bool {
	return utf8.ValidString(s) && !strings.ContainsFunc(s, func(r rune) bool {
		return unicode.IsControl(r) || r >= utf8.RuneSelf && unicode.In(r, unicode.Cf, unicode.Zl, unicode.Zp)
	})
}

// Clip returns s cut to at most n characters, of which the last is "…" if any were cut.
func Clip(s string, n int) string {
	if n <= 0 {
		return ""
	}
	count, last := 0, 0
	for i := range s {
		if count == n {
			return s[:last] + "…"
		}
		count, last = count+1, i
	}
	return s
}

// Head returns at most the first n bytes of s. Where that would end within a character of UTF-8, it ends before it.
func Head[T ~string | ~[]byte](s T, n int) T {
	if len(s) <= n {
		return s
	}
	return WholeRunes(s[:n])
}

// WholeRunes returns s without the first bytes of a character that a cut has left at its end.
func WholeRunes[T ~string | ~[]byte](s T) T {
	for i := len(s) - 1; i >= 0 && i > len(s)-utf8.UTFMax; i-- {
		if !utf8.FullRuneInString(string(s[i:])) {
			return s[:i]
		}
	}
	return s
}

// ShellQuote returns s as one word of a shell command, in quotes only if it
// needs them. What Safe would escape is written in the $'...' form of bash, zsh
// and ksh, so that the word is also safe to print.
func ShellQuote(s string) string {
	switch {
	case s != "" && s[0] != '=' && !strings.ContainsFunc(s, needsQuotes): // zsh expands a leading =.
		return s
	case isSafe(s):
		return "'" + strings.ReplaceAll(s, "'", `'\''`) + "'"
	}
	var b strings.Builder
	b.WriteString("$'")
	for _, c := range []byte(s) {
		// In octal, a quote stays harmless even in a shell that lacks this form.
		if c < ' ' || c > '~' || c == '\'' || c == '\\' || c == '!' {
			fmt.Fprintf(&b, `\%03o`, c)
		} else {
			b.WriteByte(c)
		}
	}
	b.WriteByte('\'')
	return b.String()
}

// ShellCommand returns the words as a shell command, each as by [ShellQuote].
func ShellCommand(words ...string) string {
	return strings.Join(lo.Map(words, func(word string, _ int) string { return ShellQuote(word) }), " ")
}

func needsQuotes(r rune) bool {
	return !strings.ContainsRune("abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-.,/:@%+=", r)
}

var colour = regexp.MustCompile(`\x1b\[[0-9;?]*[A-Za-z]`)

// StripColour removes the sequences with which a program colours its output for a terminal.
func StripColour(s string) string {
	if !strings.Contains(s, "\x1b") {
		return s
	}
	return colour.ReplaceAllString(s, "")
}
