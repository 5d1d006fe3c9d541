package store

import (
	"crypto/sha256"
	"encoding/binary"
	"regexp"
	"strings"

	"github.com/spillway/spillway/internal/record/envelope"
	"github.com/spillway/spillway/internal/text"
)

const causeLength = 200

// variableParts are what may differ between two errors, or must be kept. At one place, the earlier kind wins.
// After them comes a word with a digit in it: see [numbered].
var variableParts = strings.Join([]string{
	`(?P<code>\b(?:(?:HTTP(?:/[0-9.]+)?|(?i:status(?: code)?:?)) [1-5][0-9]{2}|SQLSTATE[ :=\[]+[0-9A-Z]{5}|(?i:exit (?:status|code)) [0-9]{1,3}|(?i:utf-?(?:8|16)|u?int(?:8|16|32|64)|float(?:32|64)|base64))\b)`,
	`(?P<name>\b(?:constraint|column|relation|table|field|type) "[A-Za-z_][\w.]*")`,
	`(?P<member>"(?P<key>[A-Za-z_][\w.-]*)" ?: ?(?:"(?P<string>(?:[^"\\]|\\.)*)"?)?)`,
	`(?P<quoted>\\"[^"]*\\"|"(?:[^"\\]|\\.)*"|\B'[^']*'\B|\B'\w[^']*'|\)=\([^)]*\))`,
	`(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun),? (?:[0-9]+ [A-Z][a-z]{2}|[A-Z][a-z]{2} +[0-9]+) [0-9 :]*[0-9]`,
	`[0-9]{4}-[0-9]{2}-[0-9]{2} [0-9][0-9:.,+-]*[0-9]Z?`,
	`[\w.+-]+@[\w-]+(?:\.[\w-]+)+`,
}, "|")

var (
	// variablePart is tried only where [mayBegin] allows: a search of the whole text takes ten times as long.
	variablePart = regexp.MustCompile(`^(?:` + variableParts + `)`)
	// messageField matches the JSON fields in which a service says what went wrong.
	messageField = regexp.MustCompile(`(?i)^(?:errors?|err|message|msg|detail|title|reason|description|cause|exception|code|status|type|field)$|^error[_.-]?(?:message|code|type|description)$`)
)

// causeOf masks what differs between two errors of one cause: IDs, numbers,
// times and quoted values. It keeps what tells causes apart: an HTTP status, a
// SQLSTATE, the name of a constraint, and the keys and messages of a JSON answer.
func causeOf(message string) string {
	if !strings.HasPrefix(message, envelope.Unexplained) { // There the name of a queue, digits and all, is the cause.
		message = mask(message)
	}
	return text.Clip(message, causeLength)
}

// CauseID names a cause in 48 bits. People keep these in scripts, so the recipe must never change.
func CauseID(cause string) int64 {
	sum := sha256.Sum256([]byte(cause))
	return int64(binary.BigEndian.Uint64(sum[:]) >> 16)
}

func mask(s string) string {
	var b strings.Builder
	b.Grow(len(s))
	mayHaveAddress, plainUntil := strings.Contains(s, "@"), 0
	for i := 0; i < len(s); {
		var m []int
		if mayBegin(s, i) || mayHaveAddress && strings.HasPrefix(strings.TrimLeftFunc(s[i:], inAddress), "@") {
			m = variablePart.FindStringSubmatchIndex(s[i:])
		}
		if m != nil {
			b.WriteString(maskPart(s[i:], m))
			i += m[1]
			continue
		}
		if i >= plainUntil {
			n, hasDigit := numbered(s[i:])
			if plainUntil = i + n; hasDigit {
				b.WriteByte('#')
				i += n
				continue
			}
		}
		b.WriteByte(s[i])
		i++
	}
	return b.String()
}

func isWord(c byte) bool {
	return c == '_' || '0' <= c && c <= '9' || 'a' <= c|0x20 && c|0x20 <= 'z'
}

func inAddress(r rune) bool { return r < 0x80 && isWord(byte(r)) || r == '.' || r == '+' || r == '-' }

// mayBegin is true wherever one of variableParts other than an address begins.
func mayBegin(s string, i int) bool {
	rest, inWord := s[i:], i > 0 && isWord(s[i-1])
	switch c := s[i]; {
	case c == '"', c == '\\':
		return true
	case c == '\'':
		return !inWord
	case c == ')':
		return strings.HasPrefix(rest, ")=(")
	case len(rest) < 4 || !isWord(c):
		return false
	case c <= '9':
		return len(rest) > 10 && rest[4] == '-' && rest[10] == ' '
	case c <= 'Z' && (rest[3] == ',' || rest[3] == ' ') && strings.Contains("Mon Tue Wed Thu Fri Sat Sun", rest[:3]):
		return true
	case inWord:
		return false
	}
	for _, word := range []string{"http", "status", "sqlstate", "exit ", "utf", "uint", "int", "float", "base64", `constraint "`, `column "`, `relation "`, `table "`, `field "`, `type "`} {
		if rest[0]|0x20 == word[0] && len(rest) >= len(word) && strings.EqualFold(rest[:len(word)], word) {
			return true
		}
	}
	return false
}

// numbered returns the length of the word, with hyphens, that s begins with. If that
// has a digit, it includes the like words that follow it behind one of . , : and +.
func numbered(s string) (n int, hasDigit bool) {
	for end := 0; ; end++ {
		digit := false
		for ; end < len(s) && (isWord(s[end]) || s[end] == '-'); end++ {
			digit = digit || '0' <= s[end] && s[end] <= '9'
		}
		if !digit && hasDigit {
			return n, true
		} else if n, hasDigit = end, digit; !digit || end == len(s) || !strings.Contains(".,:+", s[end:end+1]) {
			return n, hasDigit
		}
	}
}

// maskPart returns what stands for the match m of variablePart in s.
func maskPart(s string, m []int) string {
	group := func(name string) string {
		if i := 2 * variablePart.SubexpIndex(name); m[i] >= 0 {
			return s[m[i]:m[i+1]]
		}
		return ""
	}
	switch key, quoted := group("key"), group("quoted"); {
	case group("code") != "" || group("name") != "":
		return s[m[0]:m[1]]
	case key != "":
		masked := `"` + mask(key) + `":`
		if value := group("string"); value != "" && messageField.MatchString(key) {
			return masked + `"` + mask(value) + `"`
		} else if strings.Count(group("member"), `"`) > 2 {
			return masked + `"#"`
		}
		return masked
	case strings.HasPrefix(quoted, ")"):
		return ")=(#)"
	case quoted != "":
		return "'#'"
	}
	return "#"
}
