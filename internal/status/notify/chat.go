package notify

import (
	"fmt"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/spillway/spillway/internal/text"
)

// Slack and Mattermost read one text in two markups. Slack knows no backslash, and Mattermost
// decodes no &lt; in code. What they agree on is that code is neither formatted nor searched for
// mentions, and that &amp;, &lt; and &gt; outside code are the plain characters. Both look for
// <...> even in code, so no < is ever sent.

// longestLine is in characters, before escaping. It keeps one long name from crowding out the next step.
const longestLine = 1000

// broadcasts are the words that call a whole channel after an @.
var broadcasts = []string{"channel", "here", "all", "everyone"}

// forChat returns plain text as a message that both show as it is.
func forChat(plain string) string {
	const leftOut = "(A part was too long for a message.)"
	var lines []string
	room := longestText - len(leftOut)
	cut := false
	for line := range strings.SplitSeq(strings.TrimRight(plain, "\n"), "\n") {
		if line = text.Safe(line); strings.HasPrefix(line, "  ") && strings.TrimSpace(line) != "" {
			line = "```\n" + escapeCommand(strings.TrimSpace(line)) + "\n```" // Half a command could do harm, so it is never clipped.
		} else {
			line = escapeProse(text.Clip(line, longestLine))
		}
		if size := utf8.RuneCountInString(line) + 1; size <= room {
			lines, room = append(lines, line), room-size
		} else {
			cut = true
		}
	}
	if cut {
		lines = append(lines, leftOut)
	}
	return strings.Join(lines, "\n")
}

func escapeProse(line string) string {
	var b strings.Builder
	for {
		i := strings.IndexAny(line, " &<>")
		if i < 0 {
			return b.String() + escapeWord(line)
		}
		b.WriteString(escapeWord(line[:i]))
		b.WriteString(map[byte]string{' ': " ", '&': "&amp;", '<': "&lt;", '>': "&gt;"}[line[i]])
		line = line[i+1:]
	}
}

// escapeWord makes code of a word that could be a mention, a link, an emoji or formatting.
func escapeWord(word string) string {
	core := strings.TrimRight(word, ".,;:)")
	after := word[len(core):]
	core = strings.TrimLeft(core, "(")
	before := word[:len(word)-len(core)-len(after)]
	if isPlain(core) {
		return word
	}
	var b strings.Builder
	for i, r := range core {
		switch {
		case r == '`':
			b.WriteRune('ˋ') // Slack has no way to put a backtick in code.
		case isBroadcast(core[i:]):
			b.WriteString("@\u2060") // A phone's preview, or another receiver, may ignore that it is code.
		default:
			b.WriteRune(r)
		}
	}
	return before + "`" + b.String() + "`" + after
}

func isPlain(word string) bool {
	for i, r := range word {
		switch {
		case r == '.' && strings.ContainsFunc(word[i:min(i+2, len(word))], unicode.IsDigit): // 1.5s, but not example.com.
		case strings.ContainsRune("-+=", r) && i > 0:
		case unicode.IsLetter(r), unicode.IsDigit(r), strings.ContainsRune(`,;'"()%/?!…`, r):
		default:
			return false
		}
	}
	return true
}

func isBroadcast(s string) bool {
	return s[0] == '@' && slices.ContainsFunc(broadcasts, func(word string) bool {
		return len(s) > len(word) && strings.EqualFold(s[1:1+len(word)], word)
	})
}

// escapeCommand returns a command that means the same to bash, zsh and ksh, without the characters that
// a chat would take for its own. They can only be in names, which [text.ShellQuote] has quoted, but for an @.
func escapeCommand(command string) string {
	var b strings.Builder
	quote := "" // What opened the quotes that the next character is in.
	for i := 0; i < len(command); i++ {
		c, rest := command[i], command[i:]
		entity := strings.HasPrefix(rest, "&amp;") || strings.HasPrefix(rest, "&lt;") || strings.HasPrefix(rest, "&gt;")
		switch {
		case c == '<' || c == '`' || entity || isBroadcast(rest):
			fmt.Fprintf(&b, map[string]string{"": `$'\%03o'`, "'": `'$'\%03o''`, `"`: `"$'\%03o'"`, "$'": `\%03o`}[quote], c)
			continue
		case quote != "'" && (strings.HasPrefix(rest, `\'`) || strings.HasPrefix(rest, `\"`) || strings.HasPrefix(rest, `\\`)):
			b.WriteString(rest[:2])
			i++
			continue
		case quote == "" && strings.HasPrefix(rest, "$'"):
			quote = "$'"
			b.WriteString(quote)
			i++
			continue
		case quote == "" && (c == '\'' || c == '"'):
			quote = string(c)
		case quote != "" && c == quote[len(quote)-1]:
			quote = ""
		}
		b.WriteByte(c)
	}
	return b.String()
}
