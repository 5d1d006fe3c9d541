package cli

import (
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/spillway/spillway/internal/broker"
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
	security      securityFlags
	delivery      targetFlags
	observer      observer
	schemas       schemaFlags
}

// read completes the parsed command line from the environment, and then from --config.
func (s *settings) read(cmd *cobra.Command) error {
	s.cmd, s.typed = cmd, map[string]bool{}
	cmd.Flags().Visit(func(f *pflag.Flag) { s.typed[f.Name] = true })
	if err := readEnvironment(cmd); err != nil {
		return err
	}
	if err := readConfig(cmd, s.config); err != nil {
		return err
	}
	return cmd.ValidateFlagGroups()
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
	s.observer.addLogs(f)
	s.security.add(f)
}

// given reports whether a flag has been set, in any way.
func (s *settings) given(flag string) bool { return s.cmd.Flags().Changed(flag) }

// spillName returns the spill that the flags name, or "" for the store's only one.
func (s *settings) spillName() string {
	if s.spill != "" {
		return s.spill
	}
	return s.group
}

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
