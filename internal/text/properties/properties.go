// Package properties reads Java properties files as java.util.Properties does.
// Any value may be a secret, so no error quotes the file.
package properties

import (
	"fmt"
	"strconv"
	"strings"
	"unicode/utf16"
	"unicode/utf8"

	"golang.org/x/text/encoding/charmap"

	"github.com/spillway/spillway/internal/text"
)

// maxSize is the largest file that ReadFile takes.
const maxSize = 1 << 20

// blank is all that Java counts as white space within a line.
const blank = " \t\f"

// ReadFile returns the settings of a file, which may be saved in any way that [text.ReadFile] reads.
func ReadFile(path string) (map[string]string, error) {
	content, err := text.ReadFile(path, maxSize)
	if err != nil {
		return nil, err
	}
	settings, err := Parse(content)
	if err != nil {
		return nil, fmt.Errorf("read %s: %w", text.Safe(path), err)
	}
	return settings, nil
}

// Parse returns the settings in content. The last value of a key wins. A value
// keeps its quotes and trailing spaces, and ${...} is plain text. Content is
// UTF-8, or Latin-1 where it is not valid UTF-8.
func Parse(content string) (map[string]string, error) {
	settings := map[string]string{}
	if err := Each(content, func(key, value string) { settings[key] = value }); err != nil {
		return nil, err
	}
	return settings, nil
}

// Each is [Parse], but calls f with every setting in order, also with those that a later one replaces.
func Each(content string, f func(key, value string)) error {
	if !utf8.ValidString(content) {
		content, _ = charmap.ISO8859_1.NewDecoder().String(content) // Every byte is a character of Latin-1.
	}
	lines := strings.Split(strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(content), "\n")
	var joined strings.Builder
	for i, line := range lines {
		line = strings.TrimLeft(line, blank)
		if joined.Len() == 0 && (line == "" || line[0] == '#' || line[0] == '!') {
			continue
		}
		continued := (len(line)-len(strings.TrimRight(line, `\`)))%2 == 1
		if continued {
			line = line[:len(line)-1]
		}
		joined.WriteString(line)
		if continued && i+1 < len(lines) {
			continue
		}
		key, value := split(joined.String())
		joined.Reset()
		key, keyOK := unescape(key)
		value, valueOK := unescape(value)
		if !keyOK || !valueOK {
			return fmt.Errorf(`line %d has \u without four hexadecimal digits after it; in a Windows path, write / or \\ for each \`, i+1)
		}
		f(key, value)
	}
	return nil
}

// split cuts a line at its first unescaped =, : or space.
func split(line string) (key, value string) {
	for i := 0; i < len(line); i++ {
		if line[i] == '\\' {
			i++
		} else if strings.IndexByte("=:"+blank, line[i]) >= 0 {
			value = strings.TrimLeft(line[i:], blank)
			if value != "" && (value[0] == '=' || value[0] == ':') {
				value = strings.TrimLeft(value[1:], blank)
			}
			return line[:i], value
		}
	}
	return line, ""
}

// unescape works in UTF-16, where two \u escapes can make one character.
func unescape(s string) (string, bool) {
	var units []uint16
	for chars := []rune(s); len(chars) > 0; chars = chars[1:] {
		c := chars[0]
		if c == '\\' && len(chars) > 1 {
			chars = chars[1:]
			c = chars[0]
			if i := strings.IndexRune("tnrf", c); i >= 0 {
				c = rune("\t\n\r\f"[i])
			} else if c == 'u' {
				unit, err := strconv.ParseUint(string(chars[1:min(5, len(chars))]), 16, 16)
				if err != nil || len(chars) < 5 {
					return "", false
				}
				units, chars = append(units, uint16(unit)), chars[4:]
				continue
			}
		}
		units = utf16.AppendRune(units, c)
	}
	return string(utf16.Decode(units)), true
}
