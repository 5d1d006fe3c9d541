package metrics

import (
	"encoding/json"
	"strconv"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/replay"
)

var (
	inDoubt           = gauge("forward_in_doubt_records", "Forwarded records that left their topic before a commit was seen past them.", "spill")
	forwardUp         = gauge("forward_group_up", "Whether the replay that forwards can read the group that it forwards to.", "spill")
	forwardMembers    = gauge("forward_group_members", "Members of the group that is forwarded to.", "spill")
	handledRate       = gauge("forward_handled_per_second", "Forwarded records that the group has lately committed a second.", "spill")
	behindSeconds     = gauge("forward_behind_seconds", "About how long the slowest partition needs for what is pending or forwarded.", "spill")
	stalledPartitions = gauge("forward_stalled_partitions", "Partitions with forwarded records in which the group does not move.", "spill")
	// The offset is a value, and no label, so that the series do not grow with the records.
	stalledOffset  = gauge("forward_stalled_offset", "Where the group stands in each of the ten partitions that stalled first.", "spill", "topic", "partition")
	stalledSeconds = gauge("forward_stalled_seconds", "For how long it has stood there.", "spill", "topic", "partition")
)

// putForwarding shows what the live forwarder has last told the store, so that every process of the spill shows the same.
func putForwarding(o sink, spill string, snap *store.Snapshot) {
	f := snap.Settings.Forwarding
	if f.Group == "" {
		return
	}
	o.put(inDoubt, float64(f.InDoubt), spill)
	for _, w := range snap.Live(store.Replayer) {
		var p replay.Progress
		if w.ID != f.Worker || json.Unmarshal(w.Report, &p) != nil || p.Consumers == nil {
			continue
		}
		c := p.Consumers
		if o.put(forwardUp, boolValue(c.Error == ""), spill); c.Error != "" {
			return
		}
		o.put(forwardMembers, float64(c.Members), spill)
		o.put(handledRate, c.HandledRate, spill)
		if c.BehindSeconds != nil && c.StalledCount == 0 {
			o.put(behindSeconds, *c.BehindSeconds, spill)
		}
		o.put(stalledPartitions, float64(c.StalledCount), spill)
		for _, stall := range c.Stalled {
			if at, err := spillway.ParseID(stall.ID); err == nil {
				labels := []string{spill, at.Topic, strconv.Itoa(int(at.Partition))}
				o.put(stalledOffset, float64(at.Offset), labels...)
				o.put(stalledSeconds, max(0, snap.Now.Sub(stall.Since).Seconds()), labels...)
			}
		}
	}
}
