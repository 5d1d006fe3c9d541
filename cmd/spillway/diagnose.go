package main

import (
	"io"

	"github.com/spf13/cobra"

	"github.com/spillway/spillway/lag"
)

func init() { register(4, newDiagnose) }

func newDiagnose(a *app) *cobra.Command {
	var evidence evidenceFlags
	cmd := &cobra.Command{
		Use: "diagnose", GroupID: groupFind, Args: cobra.NoArgs,
		Short: "Find the cause of the lag, with its evidence and the next step",
		RunE: func(cmd *cobra.Command, _ []string) error {
			findings, given, err := a.evidence(cmd.Context(), &evidence)
			if err != nil {
				return err
			}
			if !given {
				return usage("name the broker and the group, such as -b kafka-1:9092 -g order-service")
			}
			findings = lag.Rank(findings)
			return a.print(map[string]any{"findings": findings}, func(w io.Writer) {
				for _, f := range findings {
					say(w, "%s: %s %s %s", f.Cause, f.Evidence, f.Next, f.Command)
				}
			})
		},
	}
	evidence.add(cmd.Flags())
	return cmd
}
