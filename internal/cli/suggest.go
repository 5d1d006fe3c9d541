package cli

import (
	"cmp"
	"context"
	"os"
	"slices"
	"strings"

	"github.com/samber/lo"
	"github.com/spf13/pflag"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/dlq"
	"github.com/spillway/spillway/internal/status"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/source"
	"github.com/spillway/spillway/staging"
)

// pasteable returns a flag's value for a suggested command. One that holds a
// secret becomes a variable, which the shell asks for by name if it is not set.
func pasteable(flag, value string) string {
	if text.RedactURL(value) == value {
		return text.ShellQuote(value)
	}
	return `"${` + strings.ToUpper(strings.ReplaceAll(flag, "-", "_")) + `_URL:?}"`
}

// typedSettings returns the flags on the command line that a suggested command needs too, to reach the same broker and store.
func (s *settings) typedSettings() (words []string) {
	if s.typed["tls"] && s.security.TLS {
		words = append(words, "--tls")
	}
	for _, name := range []string{"config", "command-config", "tls-ca", "tls-cert", "tls-key", "sasl-mechanism", "sasl-user", "sasl-password-file"} {
		if !s.typed[name] {
			continue
		}
		value := s.cmd.Flags().Lookup(name).Value.String()
		if _, err := os.Stat(value); err != nil && name == "sasl-password-file" {
			value = "FILE"
		}
		words = append(words, "--"+name, text.ShellQuote(value))
	}
	return words
}

// suggester returns what builds commands on the spill. Call it after findSpill, which learns whether they must name it.
func (op *opener) suggester(spill string) status.Suggester {
	flags := op.settings.typedSettings()
	if op.settings.typed["store"] {
		flags = slices.Insert(flags, 0, "--store", pasteable("store", op.settings.store))
	}
	return status.Suggester{Spill: spill, OnlySpill: op.alone, Flags: flags, Origin: op.toOrigin}
}

// originWords returns those that send sp's dead letters back, or nil unless one is known to have come from there.
func (op *opener) originWords(sp *store.Spill, from *dlq.Origin) []string {
	switch {
	case sp.Imported == "" || !from.Known():
		return nil
	case sp.Address == "":
		return []string{"--to", origin, "-b", pasteable("broker", cmp.Or(op.settings.broker, "BROKER"))}
	}
	return []string{"--to", origin}
}

// firstOrigin returns that of the first letter that is still to be delivered. It is only for a suggestion, so any failure gives nil.
func firstOrigin(ctx context.Context, st *staging.Store, sp *store.Spill) *dlq.Origin {
	snap, errSnap := sp.Snapshot(ctx)
	letters, errOpen := dlq.Open(ctx, st, sp.Name)
	if errSnap != nil || errOpen != nil {
		return nil
	}
	for _, p := range snap.Partitions {
		if p.Count(spillway.Pending, spillway.Dead) == 0 {
			continue
		}
		offsets, _ := sp.Offsets(ctx, p.ID, store.All, 1, spillway.Pending, spillway.Dead)
		l, _ := letters.Get(ctx, spillway.ID{Topic: p.Topic, Partition: p.Number, Offset: lo.FirstOrEmpty(offsets)})
		return lo.FromPtr(l).Origin
	}
	return nil
}

// diagnoseLine returns the command that diagnoses a group on the same broker.
func diagnoseLine(s *settings, src source.Source, group string) string {
	line := "spillway diagnose " + brokerFlags(s, src)
	if group != "" {
		line += " -g " + text.ShellQuote(group)
	}
	for _, topic := range s.topics {
		line += " -t " + text.ShellQuote(topic)
	}
	return line
}

// brokerFlags returns the flags with which a suggested command reaches the same broker and store.
func brokerFlags(s *settings, src source.Source) string {
	address := strings.TrimSpace(s.broker)
	if address == "" || text.RedactURL(address) != address {
		address = src.Address()
	}
	words := []string{"-b", text.ShellQuote(address)}
	s.cmd.Root().PersistentFlags().VisitAll(func(f *pflag.Flag) {
		own := slices.Contains([]string{"broker", "group", "topic", "json", "log-format", "log-level"}, f.Name)
		secret := slices.ContainsFunc([]string{"password", "secret", "token"}, func(word string) bool { return strings.HasSuffix(f.Name, word) })
		switch _, isList := f.Value.(pflag.SliceValue); {
		case !s.typed[f.Name] || own || secret || isList:
		case f.Value.Type() == "bool":
			words = append(words, "--"+f.Name+"="+f.Value.String())
		default:
			words = append(words, "--"+f.Name, pasteable(f.Name, f.Value.String()))
		}
	})
	return strings.Join(words, " ")
}
