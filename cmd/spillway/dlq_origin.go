package main

import (
	"strings"

	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/replay/target"
	"github.com/spillway/spillway/replay/target/kafkatarget"
)

// origin is the --to that stands for each imported letter's original topic.
const origin = "origin"

// openDestination returns the target of --to, and settles what it gets of each record.
func (a *app) openDestination(sp *store.Spill, flags *replayFlags) (target.Target, error) {
	toOrigin := strings.EqualFold(strings.TrimSpace(flags.to), origin)
	// The origin needs the error headers to find its way, and strips them itself.
	if err := a.setRewrite(&flags.Options, sp.Imported != "" && !toOrigin); err != nil {
		return nil, err
	}
	switch {
	case !toOrigin:
		return a.openTarget("--to", flags.to)
	case sp.Imported == "":
		return nil, usage("--to origin is for dead letters from spillway dlq import, and spill %s was drained. Name a target, such as --to kafka://host:9092/topic", sp.Name)
	case a.schemas.decode:
		return nil, usage("the consumers of the original topics expect the bytes that they wrote: leave out --decode")
	case a.brokerOf(sp) == "":
		return nil, usage("spill %s came from a file: name the broker of the original topics with -b", sp.Name)
	}
	if err := a.checkShape(origin); err != nil {
		return nil, err
	}
	conn, err := a.kafkaConnection("--to", a.brokerOf(sp))
	if err != nil {
		return nil, err
	}
	to, err := kafkatarget.NewOrigin(conn)
	if err != nil {
		return nil, err
	}
	a.keep(to)
	return to, nil
}

// likelyTarget is the --to of a suggested redrive.
func likelyTarget(sp *store.Spill) string {
	if sp.Imported == store.FromTopic {
		return origin
	}
	return "URL"
}
