package cli

import (
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

func newReference(a *app) *cobra.Command {
	return &cobra.Command{
		Use: "reference", Hidden: true, Args: cobra.NoArgs, Annotations: traits{printsOnly: ""},
		Short: "Print docs/commands.md",
		Run:   func(cmd *cobra.Command, _ []string) { writeReference(a.out.stdout, cmd.Root()) },
	}
}

const referenceHead = `# Commands

This page is made from the code by ` + "`make docs`" + `. [usage.md](usage.md) has the exit codes, the environment
and the JSON output.

## Flags of every command

`

func writeReference(w io.Writer, root *cobra.Command) {
	fmt.Fprint(w, referenceHead)
	writeFlags(w, root.PersistentFlags())
	for _, cmd := range root.Commands() {
		writeCommand(w, cmd)
	}
}

func writeCommand(w io.Writer, cmd *cobra.Command) {
	if !cmd.IsAvailableCommand() || cmd.Name() == "completion" {
		return
	}
	if cmd.HasSubCommands() {
		for _, child := range cmd.Commands() {
			writeCommand(w, child)
		}
		return
	}
	fmt.Fprintf(w, "\n## %s\n\n%s.\n", strings.TrimSuffix(strings.TrimPrefix(cmd.UseLine(), "spillway "), " [flags]"), cmd.Short)
	if cmd.Long != "" {
		fmt.Fprintf(w, "\n%s\n", cmd.Long)
	}
	if cmd.Example != "" {
		fmt.Fprintf(w, "\n```\n%s\n```\n", strings.TrimSpace(strings.ReplaceAll("\n"+cmd.Example, "\n  ", "\n")))
	}
	if flags := cmd.LocalFlags(); flags.HasAvailableFlags() {
		fmt.Fprintln(w)
		writeFlags(w, flags)
	}
}

func writeFlags(w io.Writer, flags *pflag.FlagSet) {
	fmt.Fprint(w, "| Flag | Default | Meaning |\n|---|---|---|\n")
	flags.VisitAll(func(f *pflag.Flag) {
		if f.Hidden || f.Name == "help" {
			return
		}
		argument, meaning := pflag.UnquoteUsage(f)
		name, initial := "`"+strings.TrimSpace("--"+f.Name+" "+argument)+"`", "`"+f.DefValue+"`"
		if f.Shorthand != "" {
			name = "`-" + f.Shorthand + "`, " + name
		}
		switch f.DefValue {
		case "", "0", "false", "[]":
			initial = ""
		}
		fmt.Fprintf(w, "| %s | %s | %s |\n", name, initial, strings.ReplaceAll(meaning, "|", `\|`))
	})
}
