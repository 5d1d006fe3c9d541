package watch

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"github.com/samber/lo"

	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/internal/text"
)

const (
	// storeTimeout is how long the rounds wait for the store.
	storeTimeout = 10 * time.Second
	// forgetEvery is how often a watcher deletes what nobody has watched for days.
	forgetEvery = time.Hour
)

// sharing is a watcher's place among those of its store. It holds the groups that are Watched.
type sharing struct {
	worker *store.Worker
	// mustTake means that a round has ended since it last looked for groups to take.
	mustTake bool
	forgot   time.Time
	// storeAway is since when the store has not answered, and toldAway whether that has been told.
	// heldBroker means that it held the broker's entry when it last took groups.
	storeAway            time.Time
	toldAway, heldBroker bool
	// justTaken means that the store has just been read, and is worth a try. Only a save shows that it is back: it may be full.
	justTaken bool
}

func (s *sharing) mayUseStore() bool { return s.storeAway.IsZero() || s.justTaken }

// ability is what a watcher tells the others of itself. One that does less gives way, so that
// a watch tried by hand never keeps a group from the one that is deployed.
type ability struct {
	Rank *int `json:"rank"`
}

func (w *watcher) rank() int {
	return lo.Ternary(w.Tell != nil, 1, 0) + lo.Ternary(w.ProtectAt > 0, 2, 0)
}

func (w *watcher) givesWay(other store.WorkerInfo) bool {
	var theirs ability
	return json.Unmarshal(other.Report, &theirs) == nil && theirs.Rank != nil && *theirs.Rank < w.rank()
}

func (w *watcher) join(ctx context.Context) error {
	worker, err := w.store.JoinWatchers(ctx)
	if err != nil {
		return err
	}
	worker.Report(ability{Rank: new(w.rank())})
	w.worker = worker
	return nil
}

// leave waits for the work in the background, saves what has been delivered, and frees the groups for another watcher.
func (w *watcher) leave() {
	for ended := lo.Async0(w.tasks.Wait); ended != nil || len(w.results) > 0; {
		select {
		case apply := <-w.results:
			apply()
		case <-ended:
			ended = nil
		}
	}
	w.save(context.Background())
	w.worker.Leave()
}

// entries returns the groups and the broker's own entry.
func (w *watcher) entries() []*group { return append(lo.Values(w.groups), w.broker) }

// take takes, after each round, the groups that no other watcher holds.
func (w *watcher) take(ctx context.Context) {
	if !w.mustTake {
		return
	}
	w.mustTake = false
	limited, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	if err := w.takeGroups(limited); err == nil {
		w.justTaken, w.heldBroker = true, w.broker.Watched
	} else if ctx.Err() == nil {
		w.storeAnswered(err)
	}
}

func (w *watcher) takeGroups(ctx context.Context) error {
	if ended := w.worker; ended.Err() != nil {
		for _, g := range w.entries() {
			g.letGo()
		}
		if err := w.join(ctx); err != nil {
			return err
		}
		ended.Leave()
	}
	list, err := w.store.Watchlist(ctx)
	if err != nil {
		return err
	}
	wanted := []*group{w.broker}
	if w.round.Err == nil {
		w.recall(list)
		if err := w.recallCopies(ctx); err != nil {
			return err
		}
		wanted = w.entries()
	} else if w.blind(time.Now()) && len(list.Watchers) > 1 { // Another may reach the broker.
		idle := lo.Filter(lo.Values(w.groups), func(g *group, _ int) bool { return g.Watched && len(g.Outbox) == 0 })
		if err := w.worker.ReleaseWatched(ctx, ids(idle)); err != nil {
			return err
		}
	}
	if list, err = w.worker.TakeWatched(ctx, list, ids(wanted), w.givesWay); err != nil {
		return err
	}
	var others []string
	for _, g := range wanted {
		switch row := list.Groups[g.id]; {
		case row.Worker != w.worker.ID:
			g.letGo()
			if holder, ok := list.Watchers[row.Worker]; ok && g != w.broker {
				others = append(others, holder.Process.String())
			}
		case !g.Watched:
			g.resume(readSaved(row), w.Tell != nil)
		}
	}
	w.sayWhoTells(others)
	if time.Since(w.forgot) < forgetEvery || w.round.Number == 1 { // The first round's groups have not been saved yet.
		return nil
	}
	w.forgot = time.Now()
	return w.worker.ForgetUnwatched(ctx)
}

func ids(groups []*group) []string {
	return lo.Map(groups, func(g *group, _ int) string { return g.id })
}

// recall adds the groups that went while nobody watched, so that their problems end.
func (w *watcher) recall(list store.Watchlist) {
	known := lo.Keyify(ids(w.entries()))
	for id, row := range list.Groups {
		if _, ok := known[id]; ok || list.Watchers[row.Worker].Live {
			continue
		}
		if name := readSaved(row).Name; name != "" && w.chooser.takes(name) && w.newGroup(name).id == id {
			w.groups[name] = w.newGroup(name)
			w.missing(w.groups[name], time.Now())
		}
	}
}

// resume goes on from what the group's last watcher saved.
func (g *group) resume(last saved, tells bool) {
	if tells && !last.Tells { // Its problems were only printed, and are yet to be told.
		last = saved{Measured: last.Measured, Group: Group{Protection: last.Protection}}
	}
	g.Watched, g.dirty, g.Tells, g.Measured = true, true, tells || last.Tells, g.Measured || last.Measured
	g.BeganAs = last.BeganAs
	g.Cause, g.Problems, g.Outbox = last.Cause, append([]Notice{}, last.Problems...), lo.WithoutBy(last.Outbox, sameNotice, g.delivered...)
	g.Protection, g.ToldOf = last.Protection, last.ToldOf
	g.diagnosed, g.found, g.passEnded = time.Time{}, nil, time.Time{}
}

// sameNotice is equal for a notice and its copy from the store.
func sameNotice(n Notice) string { return fmt.Sprint(n.Key, n.Resolved, n.At.UnixNano()) }

// letGo leaves a group to another watcher.
func (g *group) letGo() {
	g.Watched, g.Cause, g.Problems, g.Outbox, g.found, g.Protection = false, "", []Notice{}, nil, nil, nil
}

func (w *watcher) sayWhoTells(others []string) {
	switch {
	case len(others) > 0:
		w.say("others", fmt.Sprintf("Another watcher (%s) tells about some or all of these %ss. This one measures them, and takes over if that one stops.",
			text.List(slices.Sorted(slices.Values(lo.Uniq(others))), 3), w.chooser.noun()))
	case w.round.Err == nil:
		w.sayOver("others", "This watcher has taken over.")
	}
}

// save writes what has changed. A notice is sent only once it has been saved, so that no other watcher makes it again.
func (w *watcher) save(ctx context.Context) {
	states := map[string]string{}
	for _, g := range w.entries() {
		if over := g.gone && len(g.Problems)+len(g.Outbox) == 0 && !g.copiesRemain(); over && g.Watched {
			states[g.id] = ""
		} else if g.gone && !g.Watched {
			delete(w.groups, g.Name)
		} else if g.Watched && g.dirty {
			state, _ := json.Marshal(g.saved) // It holds no value that JSON lacks.
			states[g.id] = string(state)
		}
	}
	usable := w.mayUseStore()
	w.justTaken = false
	if !usable { // The next round tries the store again.
		return
	}
	if len(states) == 0 {
		w.storeAnswered(nil)
		return
	}
	limited, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	held, err := w.worker.SaveWatched(limited, states)
	if ctx.Err() == nil {
		w.storeAnswered(err)
	}
	if err != nil {
		return
	}
	for _, g := range w.entries() {
		state, written := states[g.id]
		switch {
		case written && state == "":
			delete(w.groups, g.Name)
		case !held[g.id]:
			g.letGo()
		case written:
			g.dirty, g.delivered = false, nil
		}
	}
}

// storeAnswered tells when the store has been away for long, and when it is back. Those two notices cannot
// wait for the store, so they are sent by the watcher that held the broker's entry before.
func (w *watcher) storeAnswered(err error) {
	now, place := time.Now(), "store "+text.Safe(w.staging.Location())
	if err == nil {
		w.sayOver("store", "The store answers again.")
		if w.toldAway {
			w.tellAtOnce(Notice{Event: eventNoStore, Resolved: true, Text: "Spillway can use " + place + " again."})
		}
		w.storeAway, w.toldAway = time.Time{}, false
		return
	}
	if w.storeAway.IsZero() {
		w.storeAway = now
		w.say("store", "The store cannot be used, so nothing is copied or told until it is back: "+text.Safe(err.Error()))
	}
	if now.Sub(w.storeAway) >= w.patience(nil) && w.heldBroker && !w.toldAway {
		w.toldAway = true
		w.tellAtOnce(Notice{Event: eventNoStore, Text: lines(
			fmt.Sprintf("Spillway has not been able to use %s for %s, so its watcher (%s) copies nothing and tells of no %s.", place, since(w.storeAway, now), store.ThisProcess(), w.chooser.noun()),
			sentence(text.Safe(err.Error())), "Its metrics go on. To check the store:", asCommand(w.command(w.broker, "doctor")))})
	}
}
