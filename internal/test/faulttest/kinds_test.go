//go:build unix

package faulttest

import (
	"cmp"
	"fmt"
	"maps"
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"
	"testing"
)

// A family is the kinds of fault that can follow each other in one world.
const draining, relaying, handingBack, undoing = "drain and replay", "relay", "hand-back", "undo"

// recovering is the exception: a recovery makes its spill, its topic and its group, so each fault has a world of its own.
const recovering = "recover"

// setting is what a world is made of.
type setting struct {
	family, broker, store, layout string
	// number tells the worlds of recover apart, from 1.
	number int
}

func (s setting) String() string {
	name := s.family + "," + s.broker + "," + s.store + "," + s.layout
	if s.number > 0 {
		name += fmt.Sprint(",", s.number)
	}
	return name
}

// kind is a kind of fault.
type kind struct {
	command Command
	fault   string
	// weight is how often each pass after the first holds it.
	weight int
	play   scenario
	needs  need
}

// need is what a kind asks of a world.
type need int

const (
	needsLog need = 1 << iota
	needsQueue
	needsServer
	needsFile
	// needsObjects is met by a folder too.
	needsObjects
	needsS3
	// needsTurn is that of killing one of Kafka's brokers.
	needsTurn
	// needsTime keeps a kind out of the short form.
	needsTime
)

func (k kind) String() string { return string(k.command) + ": " + k.fault }

func (k kind) family() string {
	return map[Command]string{Drain: draining, Replay: draining, Relay: relaying, HandBack: handingBack, Undo: undoing, Recover: recovering}[k.command]
}

func (k kind) fits(s setting) bool {
	lacks := needsFile
	if s.store == sqlite {
		lacks = needsServer
	}
	lacks |= map[string]need{inRows: needsObjects, inPacks: needsObjects, inFolder: needsS3}[s.layout]
	if s.broker == kafkaCluster {
		return k.needs&(lacks|needsQueue) == 0
	}
	return k.family() == draining && k.needs&(lacks|needsLog|needsTurn) == 0
}

func kinds() []kind {
	var all []kind
	for _, c := range []struct {
		command  Command
		during   func(string, injection) scenario
		takeOver func(*world, *process)
	}{
		{Drain, duringDrain, drainAgain},
		{Replay, func(_ string, hit injection) scenario { return duringReplay(hit) }, replayAgain},
		{Relay, duringRelay, relayAgain},
		{HandBack, duringHandBack, handBackAgain},
		{Undo, duringUndo, undoAgain},
	} {
		add := func(fault string, weight int, needs need, at string, hit injection, only ...Command) {
			if len(only) == 0 || slices.Contains(only, c.command) {
				all = append(all, kind{c.command, fault, weight, c.during(at, hit), needs})
			}
		}
		add("kill -9 at a random moment", 4, 0, anyMoment, killSoon, Drain, Relay, HandBack, Undo)
		add("kill -9 with a call in flight", 4, 0, inCall, kill, Replay, Relay, HandBack)
		add("kill -9 while cut off from the database", 1, 0, inCall, killCutOff, Replay, Relay)
		add("kill -9 before an acknowledgement", 2, needsQueue, steps[0], kill, Drain)
		for _, step := range steps {
			add("kill -9 at the step "+step, 1, needsLog, step, kill, Drain, Undo)
		}
		add("SIGTERM", 1, 0, inCall, interrupt, Replay, HandBack)
		add("frozen past its lease", 2, 0, anyMoment, freeze(c.takeOver), Drain, Replay, Relay, Undo)
		add("frozen in a claim", 2, 0, anyClaim, freeze(c.takeOver), HandBack)
		add("frozen in a call", 2, 0, inCall, freeze(c.takeOver), HandBack)
		add("frozen in mid-write", 1, needsFile, inCall, freezeInWrite, Replay, Relay)
		add("database locked", 1, needsFile, anyMoment, lockStore)
		add("database restart", 1, needsServer, anyMoment, restartStore)
		add("database connections cut", 2, needsServer, anyMoment, cutStore)
		add("broker connections cut", 2, 0, anyMoment, cutBroker, Drain, Relay, HandBack, Undo)
		add("broker restart", 1, needsQueue, anyMoment, restartQueue, Drain)
		// These come one at a time and hold up all worlds, so only the first pass has them.
		add("a leader killed", 0, needsTurn, anyMoment, killNode((*kafka).leader), Drain, Relay)
		add("the coordinator killed", 0, needsTurn, anyMoment, killNode((*kafka).coordinator), Drain, HandBack, Undo)
		add("target connections cut", 1, 0, inCall, cutTarget, Replay, Relay, HandBack)
	}
	return slices.Concat(all, objectKinds(), recoverKinds())
}

// briefly names the steps at which the short form kills a recover, and those at which it freezes one until another has handed back.
var briefly = struct{ killed, frozen []string }{
	killed: []string{noted, "in " + stopApplication, "committed", unanswered, "before " + startApplication},
	frozen: []string{"before " + startCatchup, "before " + stopApplication, fixedEnd},
}

func recoverKinds() (all []kind) {
	add := func(fault string, weight int, needs need, at string, hit injection) {
		all = append(all, kind{Recover, fault, weight, duringRecover(at, hit), needs})
	}
	for _, step := range recoverSteps {
		unless := func(short []string) need {
			if slices.Contains(short, step) {
				return 0
			}
			return needsTime
		}
		where := step
		if slices.Contains(steps, step) {
			where = "at the step " + step
		}
		add("kill -9 "+where, 0, unless(briefly.killed), step, kill)
		add("frozen "+where, 0, unless(briefly.frozen), step, freeze(recoverToTheEnd))
		add("frozen, and thawed beside another, "+where, 0, unless([]string{confirming}), step, freeze(recoverFurther))
	}
	add("kill -9, and its write comes late", 1, needsTime, inWrite, overtakeWrite(killThen))
	add("frozen, and its write comes late", 1, 0, inWrite, overtakeWrite(freeze))
	add("a write's answer lost", 1, 0, unanswered, nothingMore)
	add("kill -9 at a random moment", 4, needsTime, anyMoment, kill)
	add("frozen past its lease", 2, needsTime, anyMoment, freeze(recoverToTheEnd))
	add("frozen, and thawed beside another", 2, needsTime, anyMoment, freeze(recoverFurther))
	add("database connections cut", 1, needsTime|needsServer, anyMoment, cutStore)
	add("broker connections cut", 1, needsTime, anyMoment, cutBroker)
	return all
}

// draw is a fault, and where it is to be played.
type draw struct {
	kind
	setting setting
}

// draws returns each kind in each setting that fits it and the flags.
func draws() (all []draw) {
	named := regexp.MustCompile(*onlyKind)
	allows := func(list, name string) bool { return list == "" || slices.Contains(strings.Split(list, ","), name) }
	for i, k := range kinds() {
		for _, broker := range slices.Sorted(maps.Keys(brokers)) {
			for _, store := range slices.Sorted(maps.Keys(stores)) {
				s := setting{family: k.family(), broker: broker, store: store}
				for s.layout = range strings.SplitSeq(cmp.Or(*onlyLayout, usualLayout(k, i, s)), ",") {
					if k.fits(s) && named.MatchString(k.String()) && allows(*onlyBroker, broker) && allows(*onlyStore, store) {
						all = append(all, draw{k, s})
					}
				}
			}
		}
	}
	return all
}

// usualLayout spreads the layouts over the worlds, for the nth kind. Of a family's worlds on PostgreSQL and on SQLite,
// one has rows, and the next seed swaps them. The faults of objects have worlds of their own.
func usualLayout(k kind, n int, s setting) string {
	if k.needs&needsObjects != 0 {
		return inS3
	}
	if s.family != recovering {
		n = slices.Index([]string{draining, relaying, handingBack, undoing}, s.family)
	}
	if s.broker != kafkaCluster {
		n++
	}
	turns := []string{inRows, inPacks, inRows, inPacks, inRows, inFolder}
	return turns[(*seed+uint64(n+slices.Index([]string{postgres, sqlite, mysql}, s.store)))%uint64(len(turns))]
}

// plan returns the faults of each world, in order: n in all, or the short form if n is 0.
func plan(n int) map[setting][]kind {
	random := rand.New(rand.NewPCG(*seed, 0))
	shuffled := func(pass []draw) []draw {
		random.Shuffle(len(pass), func(i, j int) { pass[i], pass[j] = pass[j], pass[i] })
		return pass
	}
	drawn := shuffled(draws())
	if n == 0 {
		drawn = shuffled(shortForm(drawn))
		n = len(drawn)
	}
	for len(drawn) > 0 && len(drawn) < n {
		var pass []draw
		for _, d := range draws() {
			pass = append(pass, slices.Repeat([]draw{d}, d.weight)...)
		}
		if len(pass) == 0 { // -kind names only kinds without a weight.
			pass = draws()
		}
		drawn = append(drawn, shuffled(pass)...)
	}
	worlds := map[setting][]kind{}
	for i, d := range drawn[:min(n, len(drawn))] {
		if d.command == Recover {
			d.setting.number = i + 1
		}
		worlds[d.setting] = append(worlds[d.setting], d.kind)
	}
	return worlds
}

// shortForm keeps each kind once on Kafka, but kills only one leader and one coordinator. On each queue it keeps the drain's
// kinds and a replay's death, with one store, since a replay never asks the broker. -store overrules the choice of stores,
// and -kind brings in the kinds that need time. The faults of objects come only on Kafka, with one store for each family.
func shortForm(all []draw) (kept []draw) {
	usual := map[string][]string{kafkaCluster: {postgres, sqlite}, rabbitMQ: {postgres}, redis: {sqlite}}
	var names []string
	choices := map[string][]draw{}
	for _, d := range all {
		s, name := d.setting, d.String()+d.setting.broker
		stores := usual[s.broker]
		if d.needs&needsObjects != 0 {
			stores = map[string][]string{kafkaCluster + draining: {postgres}, kafkaCluster + relaying: {sqlite}}[s.broker+s.family]
		}
		if *onlyStore == "" && !slices.Contains(stores, s.store) || *onlyKind == "" && d.needs&needsTime != 0 ||
			s.broker != kafkaCluster && d.command == Replay && !strings.Contains(d.fault, "in flight") {
			continue
		}
		if d.needs&needsTurn != 0 {
			name = d.fault
		}
		if *onlyLayout != "" {
			name += s.layout
		}
		if choices[name] == nil {
			names = append(names, name)
		}
		choices[name] = append(choices[name], d)
	}
	// The longest world decides the time, so a kind with a choice goes last, and to the shortest.
	slices.SortStableFunc(names, func(a, b string) int { return len(choices[a]) - len(choices[b]) })
	length := map[setting]int{}
	for _, name := range names {
		d := slices.MinFunc(choices[name], func(a, b draw) int { return length[a.setting] - length[b.setting] })
		length[d.setting]++
		kept = append(kept, d)
	}
	return kept
}

func TestPlanHasAsManyFaultsAsAskedFor(t *testing.T) {
	for _, n := range []int{1, 60, 500} {
		drawn := slices.Concat(slices.Collect(maps.Values(plan(n)))...)
		if len(drawn) != n {
			t.Errorf("-faults %d plans %d", n, len(drawn))
		}
	}
	long := map[string]bool{}
	for s, list := range plan(850) {
		s.number = 0
		for _, k := range list {
			long[k.String()+s.String()] = true
		}
	}
	for _, d := range draws() {
		if !long[d.String()+d.setting.String()] {
			t.Errorf("850 faults leave out %s in %s", d, d.setting)
		}
	}
}
