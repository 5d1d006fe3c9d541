package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/samber/lo"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/store"
)

const sharingDrains = 3

// drainWithKill times several drains of one spill, of which one is killed, from the first start to the last exit and a checkpoint.
// It checks only the ledger, since verify and a replay follow.
func (b *bench) drainWithKill(ctx context.Context, t task) (s sample, err error) {
	args, err := b.prepareDrain(ctx, b.near(), t)
	if err != nil {
		return s, err
	}
	var drains []*process
	defer func() {
		for _, p := range drains {
			p.stop(os.Kill)
		}
	}()
	for i := range sharingDrains {
		profile := t.Profile
		if profile != "" {
			profile = fmt.Sprintf("%s-%d.prof", strings.TrimSuffix(profile, ".prof"), i+1)
		}
		p, err := b.startLogged(ctx, fmt.Sprintf("drain-%d.log", i+1), []string{"BENCH_PROFILE=" + profile}, b.binary, args...)
		if err != nil {
			return s, err
		}
		drains = append(drains, p)
	}
	victim, err := b.awaitVictim(ctx, t, drains)
	if err != nil {
		return s, err
	}
	victim.stop(os.Kill)
	s.Records = t.Want.Records
	for _, p := range drains {
		own, err := p.wait()
		if p == victim && err == nil {
			return s, errTooQuick
		} else if p != victim && err != nil {
			return s, err
		}
		s.Seconds, s.CPU, s.Peak = max(s.Seconds, p.ended.Sub(drains[0].began).Seconds()), s.CPU+own.CPU, max(s.Peak, own.Peak)
	}
	err = b.addCheckpoint(ctx, &s)
	return s, errors.Join(err, checkLedger(ctx, b.near().store, spillway.Pending, t))
}

var errTooQuick = errors.New("all was staged before a drain could be killed: use a larger -scale")

// awaitVictim returns, once a third is staged, a drain that holds a partition.
func (b *bench) awaitVictim(ctx context.Context, t task, drains []*process) (*process, error) {
	st, err := openStore(ctx, b.near().store)
	if err != nil {
		return nil, err
	}
	defer st.Close()
	var spill *store.Spill
	for last := (point{time.Now(), 0}); time.Since(last.at) < stall; time.Sleep(25 * time.Millisecond) {
		for _, p := range drains {
			select {
			case <-p.exited:
				_, err := p.wait()
				return nil, cmp.Or(err, errTooQuick)
			default:
			}
		}
		if spill == nil {
			spill, _ = store.Of(st).Spill(ctx, "") // It fails until a drain has made the spill.
			continue
		}
		snap, err := spill.Snapshot(ctx)
		if err != nil {
			return nil, err
		}
		staged := lo.SumBy(snap.Partitions, func(p *store.Partition) int64 { return p.Staged })
		if staged == t.Want.Records {
			return nil, errTooQuick
		} else if staged > last.records {
			last = point{time.Now(), staged}
		}
		for _, w := range snap.Live(store.Drainer) {
			i := slices.IndexFunc(drains, func(p *process) bool { return p.cmd.Process.Pid == w.Process.PID })
			if staged*3 >= t.Want.Records && i >= 0 && slices.ContainsFunc(snap.Partitions, func(p *store.Partition) bool { return p.Drainer == w.ID }) {
				return drains[i], nil
			}
		}
	}
	return nil, drains[0].failure("stands still")
}
