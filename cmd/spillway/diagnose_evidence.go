package main

import (
	"context"

	"github.com/spf13/pflag"

	"github.com/spillway/spillway/lag"
)

// evidenceFlags name what diagnose reads beside the broker.
type evidenceFlags struct{}

func (*evidenceFlags) add(*pflag.FlagSet) {}

// evidence returns the findings in what the flags name. given is false if they name nothing.
func (a *app) evidence(context.Context, *evidenceFlags) (findings []lag.Finding, given bool, err error) {
	return nil, false, nil
}
