package replay

import (
	"cmp"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/samber/lo"

	"github.com/spillway/spillway/internal/errkind"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/replay/internal/schedule"
)

// Priorities change what a replay sends first, and what it gives up on or tries again. None of them changes
// a key's order. The spill remembers them: a nil field stays as it was, and an empty or zero one is removed.
type Priorities struct {
	// First has up to eight expressions, in falling priority. A record for which one is true
	// goes before the others, and takes the earlier records of its key along.
	First []string
	// FreshFirst does the same for records that were produced in the last minute, and after it was turned on.
	FreshFirst *bool
	// Tenant is an expression. Each of its values gets a fair share of the calls, and its own breaker and Retry-After.
	Tenant *string
	// MaxAge filters a record whose timestamp is older when its turn comes, unless it has been redriven.
	MaxAge *time.Duration
	// RetryDead has the waits after which a dead letter is redriven: the first after its first death, and so on.
	RetryDead []time.Duration
}

const (
	// mostFirst leaves each expression, and the rest, two ranks: for fresh records and for others.
	mostFirst = schedule.Ranks/2 - 1
	// mostRetryDead is well within the failures that a dead letter keeps.
	mostRetryDead = 20
)

const forwardedPriorities = "With --to-group, priorities order only what is not yet forwarded. A tenant that fails or hangs in the consumers still holds up the others of its partition."

func (p *Priorities) given() bool {
	return p != nil && (p.First != nil || p.FreshFirst != nil || p.Tenant != nil || p.MaxAge != nil || p.RetryDead != nil)
}

// applyTo returns what a spill remembers after the change.
func (p *Priorities) applyTo(old store.Priorities) (store.Priorities, error) {
	if p == nil {
		return old, nil
	}
	source := func(s string) string { return lo.Ternary(text.IsNone(s), "", strings.TrimSpace(s)) }
	now := old
	now.FreshFirst, now.Tenant, now.MaxAge = *cmp.Or(p.FreshFirst, &old.FreshFirst), source(*cmp.Or(p.Tenant, &old.Tenant)), *cmp.Or(p.MaxAge, &old.MaxAge)
	if p.First != nil {
		now.First = lo.Compact(lo.Map(p.First, func(s string, _ int) string { return source(s) }))
	}
	if p.RetryDead != nil {
		now.RetryDead = p.RetryDead
	}
	switch {
	case slices.ContainsFunc(p.First, func(s string) bool { return strings.TrimSpace(s) == "" }):
		return old, errkind.Usage("--first takes an expression, or none")
	case len(now.First) > mostFirst:
		return old, errkind.Usage("--first may be given %d times at most. Join those of one priority with ||", mostFirst)
	case now.MaxAge < 0:
		return old, errkind.Usage("--max-age must be a duration such as 1h, or none")
	case len(now.RetryDead) > mostRetryDead || slices.ContainsFunc(now.RetryDead, func(wait time.Duration) bool { return wait <= 0 }):
		return old, errkind.Usage("--retry-dead takes up to %d waits, each above 0, such as 5m,1h; or none", mostRetryDead)
	}
	_, err := newRanking(now, nil)
	return now, err
}

// news returns what a person should hear when these, given to a replay, turn what a spill remembers from old into now.
func (p *Priorities) news(old, now store.Priorities, replayed bool) string {
	given, _ := p.applyTo(store.Priorities{}) // They have been checked.
	flags := func(p store.Priorities) string { return cmp.Or(text.Safe(p.String()), "none") }
	switch {
	case flags(old) != flags(now) && (replayed || old.String() != ""):
		return "This replay's settings change the spill's priorities from " + flags(old) + " to " + flags(now) + "."
	case flags(given) != flags(now):
		return "The spill remembers " + flags(now) + ". Change that with spillway tune."
	}
	return ""
}

// applyPriorities follows the priorities that the spill remembers. New ranks or tenants have every partition read again.
func (s *session) applyPriorities(now store.Priorities) error {
	was := s.priorities
	if was != nil && reflect.DeepEqual(*was, now) {
		return nil
	}
	rerank := was == nil || !slices.Equal(was.First, now.First) || was.FreshFirst != now.FreshFirst || was.Tenant != now.Tenant
	ranks, err := newRanking(now, s.opts.Notify)
	if err != nil {
		return err
	}
	if old := s.evaluator.ranking.Load(); now.FreshFirst && old != nil && !old.freshFrom.IsZero() {
		ranks.freshFrom = old.freshFrom // What was fresh stays so.
	}
	if was != nil {
		s.opts.Notify("The priorities have been changed to: " + cmp.Or(text.Safe(now.String()), "none") + ".")
	}
	if rerank && ranks != nil && s.forwarder != nil {
		s.opts.Notify(forwardedPriorities)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.priorities, s.deadRetries = &now, deadRetries{}
	s.sched.MaxAge, s.sched.RetriesDead = now.MaxAge, len(now.RetryDead) > 0 && s.opts.Redrive == 0
	if rerank {
		s.ranking = ranks
		s.evaluator.ranking.Store(ranks)
		s.sched.SetRanked(ranks != nil, was == nil || was.Tenant != now.Tenant)
		for _, l := range s.leases {
			l.stale = true
		}
	}
	return nil
}

// watchLookAhead says once that the replay cannot see to the end of the backlog. The caller holds mu.
func (s *session) watchLookAhead() (message string) {
	if s.toldLookAhead || s.lookAhead() != LookAheadFull {
		return ""
	}
	s.toldLookAhead = true
	return "The replay has looked as far ahead as its memory allows. Later records, urgent or not, wait until earlier ones are settled. To see further, share the partitions with more replays."
}

func (s *session) lookAhead() string {
	switch all, stopped := s.sched.ReadAhead(); {
	case stopped:
		return LookAheadFull
	case s.ranking == nil:
		return ""
	case all:
		return LookAheadDone
	}
	return LookAheadReading
}
