package report

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"time"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/replay"
)

// sighting is what the replay that forwards, or that last did, has seen of its group.
type sighting struct {
	*replay.Consumers
	at   time.Time
	live bool
}

// forwards reports whether the spill has ever forwarded records.
func (r *Report) forwards() bool { return r.status.Snapshot.Settings.Forwarding.Group != "" }

func (r *Report) readConsumers(ctx context.Context) error {
	snap := r.status.Snapshot
	if !r.forwards() {
		return nil
	}
	workers := snap.Live(store.Replayer)
	last, err := r.spill.LastWorker(ctx, store.Replayer)
	if last != nil {
		workers = append(workers, *last)
	}
	for _, w := range workers {
		var p replay.Progress
		if w.ID == snap.Settings.Forwarding.Worker && json.Unmarshal(w.Report, &p) == nil {
			r.consumers = sighting{p.Consumers, w.Seen, w.Live}
		}
	}
	return err
}

func (r *Report) consumerSection() section {
	f, c := r.status.Snapshot.Settings.Forwarding, r.consumers
	s := section{Title: "Catch-up consumers"}
	say := func(format string, args ...any) {
		s.Paragraphs = append(s.Paragraphs, text.Safe(fmt.Sprintf(format, args...)))
	}
	waiting := r.status.States[spillway.Forwarded]
	say("Records were forwarded to group %s, and count as delivered once it has committed them. %s %s not committed.",
		f.Group, text.Plural(waiting, "forwarded record"), text.Verb(waiting, "is", "are"))
	if f.InDoubt > 0 {
		say("IN DOUBT: %s of those left the topic before a commit was seen past them, and may not have been handled.", text.Count(f.InDoubt))
	}
	when := "At " + moment(c.at)
	if !c.live {
		when = "No replay is watching the group now. When the last one looked, at " + moment(c.at)
	}
	switch {
	case c.Consumers == nil:
		say("No replay has left a report of the group, so its members and rate are not known.")
		return s
	case c.Error != "":
		say("%s, the group could not be read: %s", when, text.Clip(c.Error, 300))
		return s
	}
	say("%s, the group had %s for %s, and had lately handled %s.", when, text.Plural(int64(c.Members), "member"), text.Plural(int64(c.Partitions), "partition"), text.Rate(c.HandledRate))
	if c.StalledCount == 0 || waiting == 0 {
		return s
	}
	if c.StalledCount > len(c.Stalled) {
		say("It was not moving in %s. These stopped first.", text.Plural(int64(c.StalledCount), "partition"))
	} else {
		say("It was not moving in %s.", text.Plural(int64(c.StalledCount), "partition"))
	}
	s.Columns = []column{{"Stands at", "code"}, {"Record", "code"}, {"Since", "time"}, {"Waiting", "number"}}
	for _, stall := range c.Stalled {
		s.Rows = append(s.Rows, []string{text.Safe(stall.ID), text.Safe(cmp.Or(stall.Record, "not known")), moment(stall.Since), text.Count(int64(stall.Waiting))})
	}
	return s
}
