package store

import (
	"crypto/sha256"
	"encoding/binary"
	"regexp"
	"strings"

	"github.com/spillway/spillway/internal/text"
)

const causeLength = 200

var (
	// variableParts finds, with the earlier kind winning, what may differ between two errors.
	variableParts = regexp.MustCompile(strings.Join([]string{
		`(?P<code>\b(?:(?:HTTP(?:/[0-9.]+)?|(?i:status(?: code)?:?)) [1-5][0-9]{2}|SQLSTATE[ :=\[]+[0-9A-Z]{5}|(?i:exit (?:status|code)) [0-9]{1,3}|(?i:utf-?(?:8|16)|u?int(?:8|16|32|64)|float(?:32|64)|base64))\b)`,
		`(?P<name>\b(?:constraint|column|relation|table|field|type) "[A-Za-z_][\w.]*")`,
		`(?P<member>"(?P<key>[A-Za-z_][\w.-]*)" ?: ?(?:"(?P<string>(?:[^"\\]|\\.)*)"?)?)`,
		`(?P<quoted>\\"[^"]*\\"|"(?:[^"\\]|\\.)*"|\B'[^']*'\B|\B'\w[^']*'|\)=\([^)]*\))`,
		`(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun),? (?:[0-9]+ [A-Z][a-z]{2}|[A-Z][a-z]{2} +[0-9]+) [0-9 :]*[0-9]`,
		`[0-9]{4}-[0-9]{2}-[0-9]{2} [0-9][0-9:.,+-]*[0-9]Z?`,
		`[\w.+-]+@[\w-]+(?:\.[\w-]+)+`,
		`[\w-]*[0-9][\w-]*(?:[.,:+][\w-]*[0-9][\w-]*)*`,
	}, "|"))
	// messageField matches the JSON fields in which a service says what went wrong.
	messageField = regexp.MustCompile(`(?i)^(?:errors?|err|message|msg|detail|title|reason|description|cause|exception|code|status|type|field)$|^error[_.-]?(?:message|code|type|description)$`)
)

// causeOf masks what differs between two errors of one cause: IDs, numbers,
// times and quoted values. It keeps what tells causes apart: an HTTP status, a
// SQLSTATE, the name of a constraint, and the keys and messages of a JSON answer.
func causeOf(message string) string { return text.Clip(mask(message), causeLength) }

// CauseID names a cause in 48 bits. People keep these in scripts, so the recipe must never change.
func CauseID(cause string) int64 {
	sum := sha256.Sum256([]byte(cause))
	return int64(binary.BigEndian.Uint64(sum[:]) >> 16)
}

func mask(s string) string {
	var b strings.Builder
	done := 0
	for _, m := range variableParts.FindAllStringSubmatchIndex(s, -1) {
		group := func(name string) string {
			if i := 2 * variableParts.SubexpIndex(name); m[i] >= 0 {
				return s[m[i]:m[i+1]]
			}
			return ""
		}
		b.WriteString(s[done:m[0]])
		done = m[1]
		switch key, quoted := group("key"), group("quoted"); {
		case group("code") != "" || group("name") != "":
			b.WriteString(s[m[0]:m[1]])
		case key != "":
			b.WriteString(`"` + mask(key) + `":`)
			if value := group("string"); value != "" && messageField.MatchString(key) {
				b.WriteString(`"` + mask(value) + `"`)
			} else if strings.Count(group("member"), `"`) > 2 {
				b.WriteString(`"#"`)
			}
		case strings.HasPrefix(quoted, ")"):
			b.WriteString(")=(#)")
		case quoted != "":
			b.WriteString("'#'")
		default:
			b.WriteString("#")
		}
	}
	return b.String() + s[done:]
}
