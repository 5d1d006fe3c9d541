package notify

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/samber/lo"

	"github.com/spillway/spillway/breaker"
	"github.com/spillway/spillway/drain"
	"github.com/spillway/spillway/internal/status"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/replay"
)

// DefaultAfter is the default of [Work.After].
const DefaultAfter = time.Minute

// Work describes a drain, a replay, a relay or a recovery, as far as its notices depend on that.
type Work struct {
	Command, Host string
	// Group and Suggest.Spill are empty until they are known.
	Group   string
	Suggest status.Suggester
	// After is how long a problem must last before it is told. The times of all rules follow from it.
	After time.Duration
	// Attended means that the command was typed at a terminal.
	Attended bool
	// Endless means that only a signal ends the work, and HandBack that it ends by starting the application.
	Endless, HandBack bool
	// OnQueue means that the drain's total is only the broker's count, of which the application may take some.
	OnQueue bool
	// These say which steps have a command, and so need no person.
	Stops, Starts, StartsCatchup bool
	// CatchupGroup is that of a recovery, and CallTimeout how long one call of the target may take.
	CatchupGroup string
	CallTimeout  time.Duration
}

// run decides when to tell of a piece of work. It has no I/O, clock or goroutine: progress and time go in, and notices come out.
//
// No record's content may go out. So no notice takes a note, an error or a tenant's name from the progress, any of which can quote one.
type run struct {
	Work
	// drain and replay are the latest progress, and nil before the first.
	drain  *drain.Progress
	replay *replay.Progress
	// asking means that a question waits on the terminal.
	asking bool
	// drained and settled are when that half last moved, or had no reason to. excused is when a failing record last had an excuse.
	drained, settled, excused time.Time
	// heard is the time of the drain's latest progress, and moved when either half last got any work done.
	heard, moved time.Time
	// died and lost are when those counts last rose.
	died, lost time.Time
	states     map[string]*state
}

// state is where one problem stands.
type state struct {
	// since is when it began, and over from when it has seemed to be over. Either is zero otherwise.
	since, over time.Time
	told        bool
}

func (r *run) onDrain(now time.Time, p drain.Progress) {
	was := lo.FromPtr(r.drain)
	if r.drain == nil || p.Done != was.Done || p.WaitingFor != was.WaitingFor {
		r.drained = now
	}
	if p.Done != was.Done && lo.FromPtr(r.replay).Pending == 0 {
		r.moved = now
	}
	if r.drain != nil && p.Lost > was.Lost {
		r.lost = now
	}
	p.Lost = max(p.Lost, was.Lost) // The steps of a recovery report none.
	r.drain, r.heard = &p, now
}

func (r *run) onReplay(now time.Time, p replay.Progress) {
	was := lo.FromPtr(r.replay)
	if r.replay == nil || p.Settled > was.Settled || was.Pending == 0 {
		r.settled = now
	}
	if p.Settled > was.Settled {
		r.moved = now
	}
	if p.Died > was.Died {
		r.died = now
	}
	r.replay = &p
}

// tick returns the notices that are due.
func (r *run) tick(now time.Time) (due []Notice) {
	r.advanceClocks(now)
	if r.states == nil {
		r.states = map[string]*state{}
	}
	for _, p := range r.problems(now) {
		s := cmp.Or(r.states[p.event], &state{})
		r.states[p.event] = s
		switch {
		case p.present:
			s.over = time.Time{}
			if s.since.IsZero() {
				s.since = now
			}
			if !s.told && now.Sub(s.since) >= p.after {
				s.told = true
				what, steps := p.describe(text.Duration(now.Sub(s.since).Round(time.Second)))
				due = append(due, r.notice(p.event, p.severity, what, steps))
			}
		case !s.told:
			*s = state{}
		case p.unknown:
			s.over = time.Time{}
		default:
			if s.over.IsZero() {
				s.over = now
			}
			if now.Sub(s.over) >= p.calm {
				*s = state{}
				due = append(due, r.resolved(p))
			}
		}
	}
	return due
}

// advanceClocks keeps time that is spent on purpose, or on a problem with a notice of its own, from counting as a stall.
func (r *run) advanceClocks(now time.Time) {
	d, p := lo.FromPtr(r.drain), lo.FromPtr(r.replay)
	switch {
	case d.WaitingFor != "", p.Pending > 0: // A relay drains in rounds, between which its replay works.
		r.drained = now
	case r.Command != "drain" && (r.OnQueue || d.Done >= d.Total):
		r.drained = now
	case r.OnQueue || r.Endless && d.Done >= d.Total: // With nothing to take, only silence is a stall.
		r.drained = r.heard
	}
	explained := p.Breaker != breaker.Closed || p.Budget != "" || lo.FromPtr(p.Tenants).Down > 0 ||
		lo.Contains([]string{replay.LimitedByPause, replay.LimitedByOthers}, p.LimitedBy)
	if explained {
		r.excused = now
	}
	// Forwarded records are the engine's to judge, which knows how often each consumer commits.
	if explained || p.Pending == 0 || lo.FromPtr(p.Consumers).Forwarded > 0 || lo.FromPtr(p.Consumers).Error != "" ||
		lo.Contains([]string{replay.LimitedByRate, replay.LimitedByDelay, replay.LimitedByRetries}, p.LimitedBy) {
		r.settled = now
	}
}

func (r *run) resolved(p problem) Notice {
	n := r.notice(p.event, Info, p.ended, nil)
	n.Resolved = true
	return n
}

// notice puts what has happened on the first line, and then what to do.
func (r *run) notice(event string, severity Severity, what string, steps []status.Step) Notice {
	subject := "Spillway " + r.Command
	if name := r.Suggest.Spill; name != "" {
		subject += " of " + text.Safe(name)
	}
	if r.Group != "" && r.Group != r.Suggest.Spill {
		subject += " (group " + text.Safe(r.Group) + ")"
	}
	if r.Host != "" {
		subject += " on " + text.Safe(r.Host)
	}
	lines := []string{subject + ": " + what}
	for _, s := range steps {
		lines = append(lines, text.Safe(s.Why))
		if s.Command != "" {
			lines = append(lines, "  "+text.Safe(s.Command))
		}
	}
	return Notice{
		Event: event, Group: r.Group, Spill: r.Suggest.Spill, Severity: severity, Text: strings.Join(lines, "\n"),
		Key: fmt.Sprintf("spillway/%s/%s/%s", r.Command, r.Suggest.Spill, event),
	}
}
