package cli

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/spillway/spillway/internal/broker"
	"github.com/spillway/spillway/internal/errkind"
	"github.com/spillway/spillway/internal/store"
)

const defaultStore = "spillway.db"

// settings are the flags that several commands share, as the command line, the environment and --config give them.
type settings struct {
	args []string
	cmd  *cobra.Command
	// typed holds the flags that were on the command line, and not only in the environment.
	typed map[string]bool

	broker, group string
	topics        []string
	store, spill  string
	config        string
	json          bool

	logFormat, logLevel, metrics string

	security broker.Security
	delivery targetFlags
	schemas  schemaFlags
	notify   notifyFlags
}

// read completes the parsed command line from the environment, and then from --config.
func (s *settings) read(cmd *cobra.Command) error {
	s.cmd, s.typed = cmd, map[string]bool{}
	cmd.Flags().Visit(func(f *pflag.Flag) { s.typed[f.Name] = true })
	if err := readEnvironment(cmd); err != nil {
		return err
	}
	return readConfig(cmd, s.config)
}

func (s *settings) globalFlags(f *pflag.FlagSet) {
	f.SortFlags = false
	f.StringVarP(&s.broker, "broker", "b", "", "the broker's `ADDRESS`: host:port[,...] for Kafka, or rocketmq://, pulsar://, amqp://, redis://, sqs:// or kinesis:// (also --bootstrap-server)")
	f.StringVarP(&s.group, "group", "g", "", "the application's consumer `GROUP`")
	f.StringSliceVarP(&s.topics, "topic", "t", nil, "a `TOPIC`; may repeat, and may be left out where the group has one")
	f.StringVar(&s.store, "store", defaultStore, "the `STORE`: a SQLite file, postgres://user@host/database or mysql://user@host/database")
	f.StringVar(&s.spill, "spill", "", "the spill's `NAME`: by default the group, or the store's only spill")
	f.BoolVar(&s.json, "json", false, "print one JSON document")
	f.StringVar(&s.config, "config", "", "a YAML `FILE` of settings; the environment and the command line override it")
	f.StringVar(&s.logFormat, "log-format", "text", "the `FORMAT` of standard error: text, or json for one object a line")
	f.StringVar(&s.logLevel, "log-level", "info", "the `LEVEL` of the log: info, or debug to add each record's time at the target")

	f.StringVar(&s.security.File, "command-config", "", "a client.properties `FILE` with Kafka's TLS and login, in Java's or librdkafka's keys")
	f.BoolVar(&s.security.TLS, "tls", false, "connect to Kafka with TLS; the other --tls flags imply it")
	f.StringVar(&s.security.CA, "tls-ca", "", "the CAs to trust: a PEM, PKCS#12 or JKS `FILE` (default: the system's)")
	f.StringVar(&s.security.Cert, "tls-cert", "", "a client certificate: a PEM, PKCS#12 or JKS `FILE`; its password is "+broker.KeyPasswordVariable)
	f.StringVar(&s.security.Key, "tls-key", "", "the PEM `FILE` of its key, unless that is in --tls-cert")
	f.StringVar(&s.security.Mechanism, "sasl-mechanism", "", "log in with this `MECHANISM`: PLAIN, SCRAM-SHA-256, SCRAM-SHA-512 or AWS_MSK_IAM")
	f.StringVar(&s.security.User, "sasl-user", "", "the `USER` to log in as; the password is "+broker.PasswordVariable)
	f.StringVar(&s.security.PasswordFile, "sasl-password-file", "", "a `FILE` that holds the password instead")
	markSecret(f, "sasl-password-file") // A password is easily given in the place of its file.
}

// addMetrics is for the commands that run long.
func (s *settings) addMetrics(f *pflag.FlagSet) {
	f.StringVar(&s.metrics, "metrics", "", "serve /metrics, /healthz and /readyz on this `ADDRESS`, such as :9464")
}

// given reports whether a flag has been set, in any way.
func (s *settings) given(flag string) bool { return s.cmd.Flags().Changed(flag) }

// ifGiven returns value if the flag has been set, and otherwise nil.
func ifGiven[T any](s *settings, flag string, value *T) *T {
	if !s.given(flag) {
		return nil
	}
	return value
}

// spillName returns the spill that the flags name, or "" for the store's only one.
func (s *settings) spillName() string { return cmp.Or(s.spill, s.group) }

// drainName is spillName for a command that may begin a spill: a plain copy bears the name of its topics.
func (s *settings) drainName() string { return store.NameFor(s.spill, s.group, s.topics) }

// brokerOf returns the address in the flags, or else the one that the spill remembers. sp may be nil.
func (s *settings) brokerOf(sp *store.Spill) string { return broker.AddressOf(s.broker, sp) }

// positive refuses a zero for flags where the library would read it as "the default".
func (s *settings) positive(flags ...string) error {
	for _, name := range flags {
		if s.given(name) && s.cmd.Flags().Lookup(name).Value.String() == "0" {
			return errkind.Usage("--%s must be above 0", name)
		}
	}
	return nil
}

// mayRepeat reports whether a flag adds up its values, and does not keep just the last.
func mayRepeat(f *pflag.Flag) bool {
	_, isList := f.Value.(pflag.SliceValue)
	return isList || strings.Contains(f.Usage, "may repeat")
}

// tellRepeatedFlags names the flags that the command line gives different values, of which only the
// last counts. That is no error, since a script may override a flag on purpose. Any value may be a secret.
func tellRepeatedFlags(s *settings, out *printer) {
	again := pflag.NewFlagSet("", pflag.ContinueOnError)
	again.SetNormalizeFunc(s.cmd.Flags().GetNormalizeFunc())
	again.AddFlagSet(s.cmd.Flags())
	seen := map[string]string{}
	_ = again.ParseAll(s.args, func(f *pflag.Flag, value string) error { // They have been parsed once without an error.
		if earlier, given := seen[f.Name]; given && earlier != value && !mayRepeat(f) {
			out.notifyOnce(fmt.Sprintf("--%s is given more than once, and only the last counts: it takes one value. To use each, run the command once for each.", f.Name))
		}
		seen[f.Name] = value
		return nil
	})
}
