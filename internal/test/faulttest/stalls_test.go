//go:build unix

package faulttest

import (
	"context"
	"encoding/json"
	"slices"
	"time"
)

// silence is a time in which a worker gave no heartbeat.
type silence struct {
	pid      int
	from, to time.Time
}

// watchHeartbeats notes each worker that is near the end of its lease, until its result is called.
// An overloaded machine can cost a process its lease with no fault, and the guarantees then allow the same repeats.
func (w *world) watchHeartbeats() (stalls func() []Fault) {
	ctx, stop := context.WithCancel(w.t.Context())
	found := make(chan []silence, 1)
	go func() {
		var silences []silence
		for ctx.Err() == nil {
			silences = append(silences, w.silences(ctx)...)
			time.Sleep(lease / 10)
		}
		found <- silences
	}()
	return func() []Fault {
		stop()
		return w.unplanned(<-found)
	}
}

// silences returns none while the database is away.
func (w *world) silences(ctx context.Context) (silences []silence) {
	rows, err := w.store.db.QueryContext(ctx, "SELECT process, seen_at FROM spillway_workers WHERE ended = 0")
	if err != nil {
		return nil
	}
	defer rows.Close()
	for rows.Next() {
		var text []byte
		var seen int64
		var process struct{ PID int }
		if rows.Scan(&text, &seen) == nil && json.Unmarshal(text, &process) == nil && time.Since(time.UnixMilli(seen)) > lease*7/10 {
			silences = append(silences, silence{process.PID, time.UnixMilli(seen), time.Now()})
		}
	}
	if rows.Err() != nil {
		return nil
	}
	return silences
}

// unplanned returns the silences of running processes that no fault accounts for.
func (w *world) unplanned(silences []silence) (stalls []Fault) {
	for _, s := range silences {
		i := slices.IndexFunc(w.processes, func(p *process) bool {
			return p.cmd.Process.Pid == s.pid && p.run.Began.Before(s.to) && p.run.Ended.After(s.to)
		})
		if i < 0 {
			continue
		}
		stall := Fault{Kind: "stall", Effect: ReplayHalted, Process: w.processes[i].run.Process, Began: s.from, HeldUntil: s.from, Over: s.to.Add(lease / 2)}
		if slices.ContainsFunc(w.history.Faults, func(f Fault) bool {
			return (f.Effect == StoreAway || f.Process == stall.Process) && f.during(Run{Began: s.from, Ended: s.to})
		}) {
			continue
		}
		if j := slices.IndexFunc(stalls, func(f Fault) bool { return f.Process == stall.Process && f.Began.Equal(s.from) }); j >= 0 {
			stalls[j] = stall
		} else {
			stalls = append(stalls, stall)
		}
	}
	return stalls
}
