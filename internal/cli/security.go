package cli

import (
	"os"

	"github.com/spf13/pflag"

	"github.com/spillway/spillway/internal/broker"
	"github.com/spillway/spillway/internal/text"
)

// securityFlags say how to reach a secured broker.
type securityFlags broker.Security

// add adds the flags for the broker that is read, which every command has.
func (o *securityFlags) add(f *pflag.FlagSet) {
	f.StringVar(&o.File, "command-config", "", "a client.properties `FILE` with Kafka's TLS and login, in Java's or librdkafka's keys")
	f.BoolVar(&o.TLS, "tls", false, "connect to Kafka with TLS; the other --tls flags imply it")
	f.StringVar(&o.CA, "tls-ca", "", "the CAs to trust: a PEM, PKCS#12 or JKS `FILE` (default: the system's)")
	f.StringVar(&o.Cert, "tls-cert", "", "a client certificate: a PEM, PKCS#12 or JKS `FILE`; its password is "+broker.KeyPasswordVariable)
	f.StringVar(&o.Key, "tls-key", "", "the PEM `FILE` of its key, unless that is in --tls-cert")
	f.StringVar(&o.Mechanism, "sasl-mechanism", "", "log in with this `MECHANISM`: PLAIN, SCRAM-SHA-256, SCRAM-SHA-512 or AWS_MSK_IAM")
	f.StringVar(&o.User, "sasl-user", "", "the `USER` to log in as; the password is "+broker.PasswordVariable)
	f.StringVar(&o.PasswordFile, "sasl-password-file", "", "a `FILE` that holds the password instead")
	markSecret(f, "sasl-password-file") // A password is easily given in the place of its file.
}

// addTargets adds the flags for the brokers that are written.
func (o *securityFlags) addTargets(f *pflag.FlagSet) {
	f.StringVar(&o.ToFile, "to-command-config", "", "the client.properties `FILE` for a kafka:// --to (default: the source's, if the address is)")
	f.StringVar(&o.FallbackFile, "fallback-command-config", "", "the same `FILE` for --fallback")
	f.StringVar(&o.DeadLetterFile, "dlq-command-config", "", "the same `FILE` for --dlq-topic")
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
