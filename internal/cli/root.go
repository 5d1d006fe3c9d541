package cli

import (
	"fmt"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/spillway/spillway/internal/errkind"
)

// The groups of commands in the help, by their titles.
const (
	groupFind    = "Find the cause:"
	groupRecover = "Recover:"
	groupSteer   = "Watch and steer:"
	groupAfter   = "Check and clean up:"
)

// commands are the top-level commands, in the order of the help: as they come in an incident.
var commands = []func(*app) *cobra.Command{
	newDemo,
	newLag, newDiagnose, newPeek, newPlan, newDoctor,
	newRecover, newDrain, newReplay, newDLQ, newSkip, newRelay, newPartitions,
	newStatus, newWatch, newPause, newResume, newTune, newServe,
	newVerify, newUndo, newAudit, newReport, newPurge,
	newVersion, newReference,
}

func (a *app) root() *cobra.Command {
	cobra.EnableCommandSorting = false
	root := &cobra.Command{
		Use:   "spillway",
		Short: "Drain a consumer's backlog into a SQL store, replay it in key order, and account for every record",
		Example: `  spillway demo
  spillway diagnose -b kafka:9092 -g order-service
  spillway recover -b kafka:9092 -g order-service
  spillway status`,
		SilenceUsage: true, SilenceErrors: true,
		PersistentPreRunE: func(cmd *cobra.Command, _ []string) error { return a.begin(cmd) },
	}
	root.SetIn(a.out.stdin)
	root.SetOut(a.out.stdout)
	root.SetErr(a.out.stderr)
	root.SetGlobalNormalizationFunc(func(_ *pflag.FlagSet, name string) pflag.NormalizedName {
		if name == "bootstrap-server" {
			name = "broker"
		}
		return pflag.NormalizedName(name)
	})
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return fmt.Errorf("%w. See: %s --help", err, cmd.CommandPath())
	})
	a.settings.globalFlags(root.PersistentFlags())

	for _, title := range []string{groupFind, groupRecover, groupSteer, groupAfter} {
		root.AddGroup(&cobra.Group{ID: title, Title: title})
	}
	for _, build := range commands {
		root.AddCommand(build(a))
	}
	return root
}

// parent returns a command that only holds others. One that it lacks is wrong usage, not a success.
func parent(cmd *cobra.Command, children ...*cobra.Command) *cobra.Command {
	cmd.AddCommand(children...)
	cmd.SuggestionsMinimumDistance = 2
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if len(args) == 0 {
			return cmd.Help()
		}
		if near := cmd.SuggestionsFor(args[0]); len(near) > 0 {
			return errkind.Usage("%s has no command %q. Did you mean %s?", cmd.CommandPath(), args[0], near[0])
		}
		return errkind.Usage("%s has no command %q. See: %[1]s --help", cmd.CommandPath(), args[0])
	}
	return cmd
}
