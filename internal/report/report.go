// Package report describes a spill's history from what its store holds: as one file
// for a post-mortem, and in the pieces that the console shows.
package report

import (
	"context"
	"time"

	"github.com/spillway/spillway/internal/database"
	"github.com/spillway/spillway/internal/status"
	"github.com/spillway/spillway/internal/store"
)

const (
	// keptEvents is how many events the timeline has from each end of the audit trail.
	keptEvents = 2000
	keptCauses = 50
)

// Report is a spill's incident so far. It holds no record's key or value.
type Report struct {
	spill     *store.Spill
	status    *status.Status
	points    []Point
	consumers sighting

	events []store.Event
	// omitted counts the events between the two ends.
	omitted int64
	actions []*actionCount

	// causes has one more than keptCauses if some are left out.
	causes   []cause
	everDead int64
}

// actionCount is how often one person did one thing.
type actionCount struct {
	who, action string
	times       int64
	first, last time.Time
}

// cause is the records that last died of one error, whatever became of them.
type cause struct {
	text                   string
	count, dead, discarded int64
	skipped                int64
	first, last            int64
}

// Read gathers a report.
func Read(ctx context.Context, sp *store.Spill) (r *Report, err error) {
	r = &Report{spill: sp}
	if r.status, err = status.Read(ctx, sp, status.Suggester{}); err != nil { // A report suggests no commands.
		return nil, err
	}
	samples, err := sp.Samples(ctx, time.Time{})
	if err != nil {
		return nil, err
	}
	r.points = History(samples)
	if err := r.readEvents(ctx); err != nil {
		return nil, err
	}
	if err := r.readConsumers(ctx); err != nil {
		return nil, err
	}
	return r, r.readCauses(ctx)
}

func (r *Report) readEvents(ctx context.Context) error {
	actions := map[[2]string]*actionCount{}
	var latest []store.Event
	err := r.spill.EachEvent(ctx, func(e store.Event) {
		key := [2]string{Who(e), e.Action}
		if actions[key] == nil {
			actions[key] = &actionCount{who: key[0], action: e.Action, first: e.At}
			r.actions = append(r.actions, actions[key])
		}
		actions[key].times++
		actions[key].last = e.At
		switch {
		case len(r.events) < keptEvents:
			r.events = append(r.events, e)
		case len(latest) < keptEvents:
			latest = append(latest, e)
		default:
			latest = append(latest[1:], e)
			r.omitted++
		}
	})
	r.events = append(r.events, latest...)
	return err
}

// readCauses also counts the letters that have been resolved: by the post-mortem, that is all of them.
func (r *Report) readCauses(ctx context.Context) error {
	const from = " FROM spillway_dead_letters WHERE part IN (SELECT id FROM spillway_partitions WHERE spill = ?)"
	return r.spill.Store().DB().Snapshot(ctx, func(c *database.Conn) (err error) {
		if _, err := c.Row("SELECT count(*)"+from, []any{r.spill.ID}, &r.everDead); err != nil {
			return err
		}
		var row cause
		r.causes, err = database.List(c, "SELECT cause, count(*), count(CASE WHEN state = ? THEN 1 END), count(CASE WHEN state = ? THEN 1 END), count(CASE WHEN class = ? THEN 1 END), min(first_at), max(last_at)"+
			from+" GROUP BY cause ORDER BY 2 DESC, 1 LIMIT ?", []any{string(store.LetterDead), string(store.LetterDiscarded), string(store.Skipped), r.spill.ID, keptCauses + 1},
			[]any{&row.text, &row.count, &row.dead, &row.discarded, &row.skipped, &row.first, &row.last}, func() cause { return row })
		return err
	})
}
