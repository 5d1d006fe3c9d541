package cli

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/report"
	"github.com/spillway/spillway/internal/status"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/replay"
	"github.com/spillway/spillway/staging"
)

func newStatus(a *app) *cobra.Command {
	var watch bool
	cmd := &cobra.Command{
		Use: "status", GroupID: groupSteer, Args: cobra.NoArgs,
		Short: "Show the ledger, what is running, and what to do next",
		Long: `Show how many of a spill's records are in each state, the drains and replays that are running,
and the next step. It only reads the store, and does not need the broker. Where the store holds
several spills and none is named, it shows them all; --json needs one.`,
		Example: `  spillway status
  spillway status --watch --store postgres://db/spillway --spill order-service`,
		RunE: func(cmd *cobra.Command, _ []string) error {
			st, sp, err := a.open.openSpill(cmd.Context())
			if errors.Is(err, store.ErrWhichSpill) && !a.out.json { // A script expects one ledger, and must not read its absence as zero.
				return a.out.show(cmd.Context(), watch, time.Second, func(ctx context.Context) (any, func(io.Writer), error) {
					write, err := a.statusOfAll(ctx, st)
					return nil, write, err
				})
			}
			if err != nil {
				return err
			}
			return a.out.show(cmd.Context(), watch, time.Second, func(ctx context.Context) (any, func(io.Writer), error) {
				s, err := a.status(ctx, st, sp)
				return s, s.write, err
			})
		},
	}
	cmd.Flags().BoolVar(&watch, "watch", false, "show it afresh each second, until interrupted")
	return cmd
}

// status is what the command prints.
type spillStatus struct {
	staging.Ledger
	Store   string    `json:"store"`
	Broker  string    `json:"broker"`
	Group   string    `json:"group"`
	Topics  []string  `json:"topics"`
	Bytes   int64     `json:"bytes"`
	Paused  bool      `json:"paused"`
	Running []running `json:"running"`
	// Stuck are records that kept failing in the running replays, or in the last one.
	Stuck     []replay.Stuck `json:"stuck"`
	Conflicts int64          `json:"differing_duplicates"`
	// LastReplay is why the last replay left records pending, where none runs.
	LastReplay *report.Stop `json:"last_replay,omitempty"`
	offsetsExpiry
	Next []status.Step `json:"next"`
	// taken means that the records came from a queue, which no longer has them.
	taken bool
}

// running is a live drain or replay.
type running struct {
	Role     store.Role       `json:"role"`
	Process  string           `json:"process"`
	Since    time.Time        `json:"since"`
	Progress *replay.Progress `json:"progress,omitempty"`
}

func (a *app) status(ctx context.Context, st *staging.Store, sp *store.Spill) (*spillStatus, error) {
	s := &spillStatus{Store: st.Location(), Broker: sp.Address, Group: sp.Group, Topics: []string{}, Running: []running{}, Stuck: []replay.Stuck{}}
	var err error
	if s.Ledger, err = st.Ledger(ctx, sp.Name); err != nil {
		return nil, err
	}
	snap, err := sp.Snapshot(ctx)
	if err != nil {
		return nil, err
	}
	s.Paused, s.offsetsExpiry = snap.Settings.Paused, offsetsExpiryOf(snap)
	// A copy of a log notes where it began.
	s.taken = sp.Address != "" && sp.Imported == "" && !slices.ContainsFunc(snap.Partitions, func(p *store.Partition) bool { return p.Origin != nil })
	inDoubt := false
	for _, p := range snap.Partitions {
		if !slices.Contains(s.Topics, p.Topic) {
			s.Topics = append(s.Topics, p.Topic)
		}
		s.Bytes += p.Kept()
		inDoubt = inDoubt || p.Intent != nil
	}
	for _, w := range slices.Concat(snap.Live(store.Drainer), snap.Live(store.Replayer)) {
		s.Running = append(s.Running, running{w.Role, w.Process.String(), w.Started.UTC(), progressOf(&w)})
	}
	if s.Stuck, err = stuckRecords(ctx, sp, snap); err != nil {
		return nil, err
	}
	if s.LastReplay, err = report.LastStop(ctx, sp, snap); err != nil {
		return nil, err
	}
	if s.Conflicts, s.Next, err = a.conflictSteps(ctx, sp); err != nil {
		return nil, err
	}
	s.Next = append([]status.Step{}, a.statusSteps(s, snap, inDoubt)...)
	return s, nil
}

// statusOfAll returns what writes the status of each spill in the store.
func (a *app) statusOfAll(ctx context.Context, st *staging.Store) (func(io.Writer), error) {
	spills, err := store.Of(st).Spills(ctx)
	if err != nil {
		return nil, err
	}
	all := make([]*spillStatus, len(spills))
	for i, sp := range spills {
		if all[i], err = a.status(ctx, st, sp); err != nil {
			return nil, err
		}
	}
	return func(w io.Writer) {
		fmt.Fprintf(w, "The store holds %s. To see one alone, name it with --spill.\n", text.Plural(int64(len(all)), "spill"))
		for _, s := range all {
			fmt.Fprint(w, "\n--- ")
			s.write(w)
		}
	}, nil
}

// progressOf returns a replay's last report, or nil.
func progressOf(w *store.WorkerInfo) *replay.Progress {
	var p replay.Progress
	if w == nil || w.Role != store.Replayer || json.Unmarshal(w.Report, &p) != nil || p.Workers == 0 {
		return nil
	}
	return &p
}

// stuckRecords returns those that the live replays, or else the last one, named, and that are still pending.
func stuckRecords(ctx context.Context, sp *store.Spill, snap *store.Snapshot) ([]replay.Stuck, error) {
	workers := snap.Live(store.Replayer)
	if len(workers) == 0 {
		last, err := sp.LastWorker(ctx, store.Replayer)
		if err != nil {
			return nil, err
		}
		if last != nil {
			workers = append(workers, *last)
		}
	}
	var named []replay.Stuck
	var refs []store.Ref
	for _, w := range workers {
		if p := progressOf(&w); p != nil {
			for _, stuck := range p.Stuck {
				id, _ := spillway.ParseID(stuck.ID)
				if i, found := slices.BinarySearchFunc(snap.Partitions, spillway.Partition{Topic: id.Topic, Number: id.Partition}, (*store.Partition).Compare); found {
					named, refs = append(named, stuck), append(refs, store.Ref{Part: snap.Partitions[i].ID, Offset: id.Offset})
				}
			}
		}
	}
	states, err := sp.States(ctx, refs)
	stuck := []replay.Stuck{}
	for i, state := range states {
		if state == spillway.Pending {
			stuck = append(stuck, named[i])
		}
	}
	return stuck, err
}

func (s *spillStatus) write(w io.Writer) {
	from := "a plain copy of " + text.List(s.Topics, 4)
	if s.Group != "" {
		from = "group " + s.Group + " on " + text.List(s.Topics, 4)
	} else if s.taken {
		from = "messages taken out of " + text.List(s.Topics, 4)
	}
	fmt.Fprintf(w, "Spill %s: %s, from %s\nStore %s, %s of records\n", s.Spill, text.Safe(from), text.Safe(s.Broker), s.Store, text.Bytes(s.Bytes))
	writeLedger(w, s.Ledger)
	for _, r := range s.Running {
		fmt.Fprintf(w, "\nA %s is running: %s, for %s\n", r.Role, r.Process, text.Duration(time.Since(r.Since).Round(time.Second)))
		if p := r.Progress; p != nil {
			fmt.Fprintf(w, "  %s records/s, %d of %s busy, breaker %s\n", text.Count(int64(p.Rate)), p.Busy, text.Plural(int64(p.Workers), "worker"), p.Breaker)
			if p.Note != "" {
				fmt.Fprintf(w, "  %s\n", text.Safe(p.Note))
			}
		}
	}
	if len(s.Stuck) > 0 {
		fmt.Fprintln(w, "\nRecords that keep failing:")
	}
	for _, r := range s.Stuck {
		fmt.Fprintf(w, "  %s  %d times: %s\n", text.Safe(r.ID), r.Failures, text.Clip(text.Safe(r.Error), 120))
	}
	writeSteps(w, s.Next)
}
