// Spillway drains a consumer's backlog into a SQL store, replays it in key
// order, and accounts for every record. Run it without arguments for its commands.
package main

import (
	"os"

	"github.com/spillway/spillway/internal/cli"
)

// version is set by a release's build.
var version string

func main() { os.Exit(cli.Main(version)) }
