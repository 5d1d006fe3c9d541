package cli

import (
	"strings"

	"github.com/spillway/spillway/internal/errkind"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/replay/target"
	"github.com/spillway/spillway/replay/target/kafkatarget"
)

// origin is the --to that stands for each imported letter's original topic.
const origin = "origin"

// openDestination returns the target of --to, and settles what it gets of each record.
func (op *opener) openDestination(sp *store.Spill, flags *replayFlags) (target.Target, error) {
	toOrigin := strings.EqualFold(strings.TrimSpace(flags.to), origin)
	// The origin needs the error headers to find its way, and strips them itself.
	if err := op.setRewrite(&flags.Options, sp.Imported != "" && !toOrigin); err != nil {
		return nil, err
	}
	switch {
	case !toOrigin:
		return op.openTarget("--to", flags.to)
	case sp.Imported == "":
		return nil, errkind.Usage("--to origin is for dead letters from spillway dlq import, and spill %s was drained. Name a target, such as --to kafka://host:9092/topic", sp.Name)
	case op.settings.schemas.decode:
		return nil, errkind.Usage("the consumers of the original topics expect the bytes that they wrote: leave out --decode")
	case op.settings.brokerOf(sp) == "":
		return nil, errkind.Usage("spill %s came from a file: name the broker of the original topics with -b", sp.Name)
	}
	if err := op.settings.checkShape(origin); err != nil {
		return nil, err
	}
	conn, err := op.kafkaConnection("--to", op.settings.brokerOf(sp))
	if err != nil {
		return nil, err
	}
	to, err := kafkatarget.NewOrigin(conn)
	if err != nil {
		return nil, err
	}
	op.keep(to)
	return to, nil
}

// likelyTarget is the --to of a suggested redrive.
func likelyTarget(sp *store.Spill) string {
	if sp.Imported == store.FromTopic {
		return origin
	}
	return "URL"
}
