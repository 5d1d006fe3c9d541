package main

import (
	"context"
	"fmt"
	"io"
	"slices"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// The groups of commands in the help.
const (
	groupFind    = "find"
	groupRecover = "recover"
	groupSteer   = "steer"
	groupAfter   = "after"
)

// commands holds the top-level commands. Each file adds its own in an init function.
var commands []entry

type entry struct {
	// place orders the help: as the commands come in an incident.
	place int
	build func(*app) *cobra.Command
}

func register(place int, build func(*app) *cobra.Command) {
	commands = append(commands, entry{place, build})
}

func run(ctx context.Context, args []string, stdin io.Reader, stdout, stderr io.Writer) int {
	a := &app{args: args, stdin: stdin, stdout: stdout, stderr: stderr}
	root := a.root()
	root.SetArgs(args)
	err := root.ExecuteContext(ctx)
	a.close()
	return a.exit(ctx, err)
}

func (a *app) root() *cobra.Command {
	cobra.EnableCommandSorting = false
	root := &cobra.Command{
		Use:   "spillway",
		Short: "Drain a consumer's backlog into a SQL store, replay it in key order, and account for every record",
		Example: `  spillway demo
  spillway drain -b kafka:9092 -g order-service
  spillway replay --to http://inventory/orders
  spillway status`,
		SilenceUsage: true, SilenceErrors: true,
		PersistentPreRunE: func(cmd *cobra.Command, _ []string) error { return a.begin(cmd) },
	}
	root.SetIn(a.stdin)
	root.SetOut(a.stdout)
	root.SetErr(a.stderr)
	root.SetGlobalNormalizationFunc(func(_ *pflag.FlagSet, name string) pflag.NormalizedName {
		if name == "bootstrap-server" {
			name = "broker"
		}
		return pflag.NormalizedName(name)
	})
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return fmt.Errorf("%w. See: %s --help", err, cmd.CommandPath())
	})
	a.globalFlags(root.PersistentFlags())

	slices.SortStableFunc(commands, func(x, y entry) int { return x.place - y.place })
	titles := map[string]string{
		groupFind: "Find the cause:", groupRecover: "Recover:", groupSteer: "Watch and steer:", groupAfter: "Check and clean up:",
	}
	for _, e := range commands {
		cmd := e.build(a)
		if cmd.GroupID != "" && !root.ContainsGroup(cmd.GroupID) {
			root.AddGroup(&cobra.Group{ID: cmd.GroupID, Title: titles[cmd.GroupID]})
		}
		root.AddCommand(cmd)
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
			return usage("%s has no command %q. Did you mean %s?", cmd.CommandPath(), args[0], near[0])
		}
		return usage("%s has no command %q. See: %[1]s --help", cmd.CommandPath(), args[0])
	}
	return cmd
}
