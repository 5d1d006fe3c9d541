package main

import (
	"github.com/spf13/pflag"

	"github.com/spillway/spillway/replay"
	"github.com/spillway/spillway/replay/target"
)

// schemaFlags say how to decode values that are not plain JSON.
type schemaFlags struct{}

func (o *schemaFlags) add(*pflag.FlagSet) {}

// addTargets adds the flags for what a target gets of such values.
func (o *schemaFlags) addTargets(*pflag.FlagSet) {}

// decoder returns the decoder that the flags ask for, or nil.
func (a *app) decoder() (replay.Decoder, error) { return nil, nil }

// decodeFor returns the target, with values turned into JSON on their way if the flags ask for that.
func (a *app) decodeFor(to target.Target) (target.Target, error) { return to, nil }
