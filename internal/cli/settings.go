package cli

import (
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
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
