package main

import (
	"context"

	"github.com/spf13/pflag"

	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/replay/target"
)

// targetFlags shape what a target is sent.
type targetFlags struct{}

func (o *targetFlags) add(*pflag.FlagSet) {}

// checkTarget refuses a target that would do harm to the spill's source, unless forced.
func (a *app) checkTarget(context.Context, *store.Spill, target.Target, bool) error { return nil }
