package cli

import (
	"net/url"
	"strings"

	"github.com/spf13/pflag"

	"github.com/spillway/spillway/internal/text"
)

const secretAnnotation = "secret"

// markSecret keeps the values of flags out of the audit trail.
func markSecret(f *pflag.FlagSet, names ...string) {
	for _, name := range names {
		_ = f.SetAnnotation(f.Lookup(name).Name, secretAnnotation, nil) // It fails only for an unknown flag.
	}
}

// commandLine returns the command and its settings, for the audit trail, without secrets.
func (s *settings) commandLine() string {
	words := []string{s.cmd.CommandPath()}
	s.cmd.Flags().VisitAll(func(f *pflag.Flag) {
		if !f.Changed {
			return
		}
		values := []string{f.Value.String()}
		if list, ok := f.Value.(pflag.SliceValue); ok {
			values = list.GetSlice()
		}
		for _, value := range values {
			switch _, secret := f.Annotations[secretAnnotation]; {
			case f.Value.Type() == "bool" && value == "true":
				words = append(words, "--"+f.Name)
			case f.Value.Type() == "bool":
				words = append(words, "--"+f.Name+"="+value)
			case secret:
				words = append(words, "--"+f.Name, "xxxxx")
			default:
				words = append(words, "--"+f.Name, text.ShellQuote(text.Clip(withoutSecrets(value), 300)))
			}
		}
	})
	return strings.Join(words, " ")
}

// withoutSecrets masks the parts of an address where a secret can be: also the
// path of a web hook, and the arguments of a program.
func withoutSecrets(value string) string {
	value = strings.TrimSpace(value) // As a target's address is read.
	scheme, rest, _ := strings.Cut(value, ":")
	switch strings.ToLower(scheme) {
	case "exec":
		if words := strings.Fields(rest); len(words) > 0 && !strings.Contains(words[0], "=") {
			return "exec:" + words[0] + " ..."
		}
		return "exec:..."
	case "http", "https":
		if u, err := url.Parse(value); err == nil && !strings.Contains(u.Path+u.RawQuery+u.Fragment, "@") {
			return u.Scheme + "://" + u.Host + "/..."
		}
		return scheme + "://..."
	}
	if strings.Contains(value, "://") || strings.Contains(value, "password=") {
		return text.RedactURL(value)
	}
	return value
}
