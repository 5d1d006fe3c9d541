package security

import (
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/spillway/spillway/internal/text"
)

var (
	jaasHead   = regexp.MustCompile(`^([\w.$]+)\s+(?i:required|requisite|sufficient|optional)`)
	jaasOption = regexp.MustCompile(`^\s*([\w.$-]+)\s*=\s*("(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|[^\s;"']+)`)
	// jaasEscape is what Java's StreamTokenizer undoes between quotes.
	jaasEscape = regexp.MustCompile(`\\([0-3][0-7]{2}|[0-7]{1,2}|.)`)
)

// jaas returns the login module's own name and its options, or nothing if sasl.jaas.config is not set.
func (s settings) jaas() (module string, options settings, err error) {
	rest, options := s["sasl.jaas.config"], settings{}
	if rest == "" {
		return "", options, nil
	}
	malformed := errors.New(`sasl.jaas.config must be one login module, as in: org.apache.kafka.common.security.scram.ScramLoginModule required username="NAME" password="PASSWORD"; Check its quotes, and that each of its lines but the last ends with a \`)
	head := jaasHead.FindStringSubmatch(rest)
	if head == nil {
		return "", nil, malformed
	}
	rest = rest[len(head[0]):]
	for option := jaasOption.FindStringSubmatch(rest); option != nil; option = jaasOption.FindStringSubmatch(rest) {
		value := option[2]
		if value[0] == '"' || value[0] == '\'' {
			value = jaasEscape.ReplaceAllStringFunc(value[1:len(value)-1], unescape)
		}
		options[option[1]], rest = value, rest[len(option[0]):]
	}
	if strings.Trim(rest, "; \t\n") != "" {
		return "", nil, malformed
	}
	return head[1][strings.LastIndexByte(head[1], '.')+1:], options, nil
}

func unescape(escape string) string {
	var code rune
	if _, err := fmt.Sscanf(escape[1:], "%o", &code); err == nil {
		return string(code)
	}
	if i := strings.Index("abfnrtv", escape[1:]); i >= 0 {
		return "\a\b\f\n\r\t\v"[i : i+1]
	}
	return escape[1:]
}

// only refuses the options of a login module that are not among the known. It
// names none, since stray quotes can make a part of a password read as one.
func (s settings) only(known ...string) error {
	for _, name := range slices.Sorted(maps.Keys(s)) {
		if slices.Contains(known, name) {
			continue
		}
		if near := text.Near(name, known); len(near) > 0 {
			return fmt.Errorf("sasl.jaas.config has an option that is not supported. Did you mean %s?", near[0])
		}
		return fmt.Errorf("sasl.jaas.config has an option that is not supported. For this mechanism it may have: %s", strings.Join(known, ", "))
	}
	return nil
}
