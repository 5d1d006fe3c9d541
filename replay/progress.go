package replay

import (
	"fmt"
	"strings"
	"time"

	"github.com/samber/lo"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/breaker"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/replay/internal/speed"
)

// What keeps a replay from going faster.
const (
	LimitedByTarget     = "target" // Every worker is busy.
	LimitedByRate       = "rate"
	LimitedByBreaker    = "breaker"
	LimitedByRetryAfter = "retry_after"
	LimitedByRetries    = "retries" // The records that are left have failed, and wait to be sent again.
	LimitedByHotKey     = "hot_key" // Workers are idle, since the records that are left share a few keys.
	LimitedByDelay      = "delay"
	LimitedByPause      = "pause"
	LimitedByStore      = "store"
	LimitedByConsumers  = "consumers"     // The records are forwarded, and wait for their commits.
	LimitedByOthers     = "other_replays" // They hold the partitions that have work.
)

// How far a replay has looked ahead, for urgent records, for tenants, or past keys that fail.
const (
	LookAheadReading = "reading"
	LookAheadDone    = "done" // It knows every pending record of its partitions.
	LookAheadFull    = "full" // It reads on only as records are settled.
)

// hangAfter is the least time in flight after which progress tells of a call.
const hangAfter = 750 * time.Millisecond

// Progress is where a replay stands. A running replay also keeps it in the store, for status.
type Progress struct {
	// Settled counts the records that any replay has settled since this one began, less those
	// that a redrive has taken back. Pending is what the spill has left.
	Settled int64 `json:"settled"`
	Pending int64 `json:"pending"`
	// Rate is the records settled a second, lately. Measuring means that too few have
	// been settled to trust it, since the replay began, was tuned or last stood still.
	Rate      float64 `json:"rate"`
	Measuring bool    `json:"measuring,omitempty"`
	// SecondsLeft is the time that the pending and forwarded records take at the rate of the last half minute. It is nil while that is unknown.
	SecondsLeft *float64 `json:"seconds_left"`
	// Workers is how many calls may be in flight, and Busy how many are. Excused are in flight
	// beside those: they have taken so long that they no longer count against an automatic number of workers.
	Workers int `json:"workers"`
	Busy    int `json:"busy"`
	Excused int `json:"excused"`
	// QueueRoom is how many more records of the spill's mean size fit in memory. At 0, no more are read.
	QueueRoom int `json:"queue_room"`
	// LatencySeconds is the mean time of the latest calls that succeeded. It is 0, for unknown,
	// before the first, and while calls hang or fail and none succeeds.
	LatencySeconds float64       `json:"latency_seconds"`
	Breaker        breaker.State `json:"breaker"`
	// LimitedBy is one of the LimitedBy constants, or empty; Note says the same to a person.
	LimitedBy string `json:"limited_by,omitempty"`
	Note      string `json:"note,omitempty"`
	// Failing counts the records that wait for a retry. Stuck names those that have failed longest.
	Failing int     `json:"failing"`
	Stuck   []Stuck `json:"stuck,omitempty"`
	// Consumers is nil unless the target is a [target.Forwarder]. Rate is then the rate of their commits.
	Consumers *Consumers `json:"consumers,omitempty"`
	// LookAhead is one of the LookAhead constants, or empty. Tenants is nil without [Priorities.Tenant].
	LookAhead string   `json:"look_ahead,omitempty"`
	Tenants   *Tenants `json:"tenants,omitempty"`
	// Expired counts the records that this replay has filtered for [Priorities.MaxAge].
	Expired int64 `json:"expired,omitempty"`
	// Died counts the dead letters that this replay has made, and Dead those that the spill has.
	Died int64 `json:"died,omitempty"`
	Dead int64 `json:"dead,omitempty"`
	// Budget is [StoppedMaxDead] or [StoppedMaxDeadStreak] while a replay that is fed, and so never stops, is at that limit.
	Budget string `json:"budget,omitempty"`
}

const pausedNote = "paused; go on with: spillway resume"

func rateNote(rate float64) string { return fmt.Sprintf("held to --rate %g", rate) }

// Under returns a stored report without what the spill's present pause and rate contradict. A replay takes a moment to follow those.
func (p Progress) Under(paused bool, rate float64) Progress {
	switch {
	case paused && p.LimitedBy != LimitedByPause:
		p.LimitedBy, p.Note, p.SecondsLeft = LimitedByPause, pausedNote, nil
	case !paused && p.LimitedBy == LimitedByPause, p.LimitedBy == LimitedByRate && !strings.Contains(p.Note+";", rateNote(rate)+";"):
		p.LimitedBy, p.Note, p.SecondsLeft, p.Measuring = "", "", nil, true
	}
	return p
}

// Stuck is a record that keeps failing, and is not a dead letter.
type Stuck struct {
	ID       string         `json:"id"`
	Failures int            `json:"failures"`
	Since    time.Time      `json:"since"`
	Class    spillway.Class `json:"class"`
	Error    string         `json:"error"`
}

// stats is what a run measures for its progress.
type stats struct {
	counted                bool
	settled, pending, dead int64
	// Records are closed for good, or set aside until a person acts.
	closed, aside ledgerCount
	meanSize      int
	// worked counts a record each time that it is settled, for the rate.
	worked int64
	speed  speed.Meter
	// controls are those under which the speed is measured.
	controls  Controls
	forwarded int64
	latency   time.Duration
	// elsewhere means that partitions with work are not this session's.
	elsewhere bool
	// throttled and paused are when the rate, or a pause, last held a call back.
	throttled, paused time.Time
}

// ledgerCount follows a count of the ledger. What it has gained is measured from its lowest, since records also leave it.
type ledgerCount struct{ now, lowest int64 }

func (t *ledgerCount) set(n int64)  { t.now, t.lowest = n, min(t.lowest, n) }
func (t ledgerCount) gained() int64 { return t.now - t.lowest }

type sample struct {
	at      time.Time
	settled int64
}

func (st *stats) count(snap *store.Snapshot) {
	closed := snap.Count(spillway.Delivered, spillway.Degraded, spillway.Filtered, spillway.Duplicate, spillway.Superseded, spillway.Discarded)
	aside := snap.Count(spillway.Held, spillway.Dead)
	if !st.counted {
		st.counted, st.closed, st.aside = true, ledgerCount{closed, closed}, ledgerCount{aside, aside}
	}
	st.worked += max(0, closed+aside-st.closed.now-st.aside.now)
	st.dead = snap.Count(spillway.Dead)
	st.closed.set(closed)
	st.aside.set(aside)
	st.settled, st.pending = st.closed.gained()+st.aside.gained(), snap.Count(spillway.Pending)
	bytes := lo.SumBy(snap.Partitions, func(p *store.Partition) int64 { return p.Bytes })
	st.meanSize = int(bytes / max(1, snap.Count(spillway.States()...)))
	st.forwarded = snap.Count(spillway.Forwarded)
	if c := (Controls{Paused: snap.Settings.Paused, Rate: snap.Settings.Rate, Workers: snap.Settings.Workers}); c != st.controls {
		st.controls = c
		st.speed.Restart(time.Now(), st.worked)
	}
	st.speed.Add(time.Now(), st.worked)
}

// usualGap is how long it may normally take until the next record is settled.
func (s *session) usualGap() time.Duration {
	gap := s.stats.latency
	if s.limiter != nil {
		gap = max(gap, time.Duration(min(1/float64(s.limiter.Limit()), 1e6)*float64(time.Second)))
	}
	if s.forwarder != nil { // Consumers commit only now and then.
		gap = max(gap, handledOver/4)
	}
	return gap
}

// measureSpeed fills in the rate and the time left.
func (s *session) measureSpeed(p *Progress, now time.Time) {
	if s.settings.Paused {
		return
	}
	r := s.stats.speed.Read(now, s.usualGap())
	p.Rate, p.Measuring = r.Rate, r.Measuring
	if r.Steady > 0 && p.Breaker == breaker.Closed {
		p.SecondsLeft = new(float64(s.stats.pending+s.stats.forwarded) / r.Steady)
	}
}

func rateOf(samples []sample) float64 {
	if len(samples) < 2 {
		return 0
	}
	first, last := samples[0], samples[len(samples)-1]
	return float64(last.settled-first.settled) / max(last.at.Sub(first.at), saveEvery).Seconds()
}

func (st *stats) observe(took time.Duration) {
	if st.latency == 0 {
		st.latency = took
	}
	st.latency += (took - st.latency) / 16
}

// progress describes the session. The caller holds mu.
func (s *session) progress(now time.Time) Progress {
	p := Progress{
		Settled: s.stats.settled, Pending: s.stats.pending, Workers: s.workers(), Busy: s.main.busy,
		Breaker: s.main.circuit.State, Failing: s.sched.Failing(), QueueRoom: s.sched.Room(s.stats.meanSize),
		Excused: s.main.excused, LookAhead: s.lookAhead(), Tenants: s.tenants(now), Expired: s.result.Expired,
		Died: s.result.Died, Dead: s.stats.dead, Budget: lo.Ternary(s.sched.Continuous, s.exceeded, ""),
	}
	s.measureSpeed(&p, now)
	overdue := max(hangAfter, 3*s.stats.latency)
	hung, longest := s.unanswered(now, overdue)
	latency := s.stats.latency
	if now.Sub(s.main.answered) > overdue && (hung > 0 || !s.failingSince.IsZero()) {
		latency = 0
	}
	p.LatencySeconds = latency.Seconds()
	if s.forwarder != nil {
		p.Consumers = s.forwarder.consumers(now)
		p.Rate = p.Consumers.HandledRate
	}
	p.LimitedBy, p.Note = s.limitedBy(now, p.Consumers)
	switch {
	case hung > 0:
		hanging := "1 call has had no answer for "
		if hung > 1 {
			hanging = text.Count(int64(hung)) + " calls have had no answer for up to "
		}
		hanging += text.Duration(max(time.Second, longest.Round(time.Second)))
		if s.settings.Workers > 0 && 2*hung >= s.workers() && s.main.most > s.workers() && s.main.successes > 0 {
			hanging += " (with tune --workers auto, such calls hold no worker)"
		}
		if p.LimitedBy == "" || p.LimitedBy == LimitedByTarget {
			p.LimitedBy, p.Note = LimitedByTarget, "waiting for the target: "+hanging
		} else {
			p.Note = hanging + "; " + p.Note
		}
	case p.LimitedBy == LimitedByTarget && latency > 0 && p.Consumers == nil:
		p.Note += ", " + text.Duration(latency) + " a call"
	}
	if p.LimitedBy == "" && p.Tenants.note() != "" {
		p.LimitedBy = LimitedByBreaker
	}
	p.Note = strings.Join(lo.Compact([]string{p.Tenants.note(), p.Note, lo.Ternary(p.Expired > 0, text.Count(p.Expired)+" past --max-age", "")}), "; ")
	for _, r := range s.sched.Stuck(5) {
		part := s.leases[r.Part].part
		p.Stuck = append(p.Stuck, Stuck{spillway.ID{Topic: part.Topic, Partition: part.Number, Offset: r.Offset}.String(), r.Failures, r.Since, r.Last.Class, text.Clip(r.Last.Error, 300)})
	}
	return p
}

func (s *session) limitedBy(now time.Time, consumers *Consumers) (by, note string) {
	switch code := s.blockedBy(now); {
	case code == LimitedByPause:
		return code, pausedNote
	case code == LimitedByRetryAfter:
		return code, s.main.whyThrottled(now)
	case code == LimitedByStore:
		return code, "waiting for the store"
	case s.main.circuit.State != breaker.Closed:
		return LimitedByBreaker, "breaker open for " + text.Duration(now.Sub(s.main.circuit.Since).Round(time.Second)) + ": " + s.main.whyOpen()
	case s.main.whyThrottled(now) != "":
		return LimitedByRetryAfter, s.main.whyThrottled(now)
	case s.limiter != nil && now.Sub(s.stats.throttled) < saveEvery:
		return LimitedByRate, rateNote(s.settings.Rate)
	case consumers != nil && consumers.note() != "" && s.sched.Failing() == 0:
		return lo.Ternary(s.sched.Ready(), LimitedByTarget, LimitedByConsumers), consumers.note()
	case s.main.busy >= s.workers() || s.sched.Ready():
		return LimitedByTarget, "limited by the target: " + text.Plural(int64(s.workers()), "worker")
	case s.sched.Failing() > len(s.calls):
		return LimitedByRetries, "retrying " + text.Plural(int64(s.sched.Failing()), "record") + "; the last error: " + text.Clip(s.result.LastError, 200)
	case s.sched.Refused():
		return LimitedByTarget, "limited by the tenants' shares of the workers"
	}
	if head, behind := s.sched.Longest(); behind > 10 && len(s.calls) > 0 {
		return LimitedByHotKey, fmt.Sprintf("limited by order: %s wait behind %s, key %s",
			text.Plural(int64(behind), "record"), text.Safe(head.ID().String()), text.Clip(text.Safe(string(head.Key)), 40))
	}
	switch keys, next := s.sched.Delayed(); {
	case s.sched.Reading() > 0 && s.spill.WaitingFor() != "":
		return LimitedByStore, "waiting for " + s.spill.WaitingFor()
	case s.sched.Reading() > 0 || s.reserving != nil:
		return LimitedByStore, "limited by the store"
	case keys > 0:
		return LimitedByDelay, text.Plural(int64(keys), "key") + " not due; the next in " + text.Duration(max(0, next.Sub(now)))
	case s.deadRetries.letters > 0 && s.stats.pending == 0:
		return LimitedByDelay, "--retry-dead has " + text.Plural(s.deadRetries.letters, "dead letter") + " to redrive; the next in " + text.Duration(max(0, s.deadRetries.next.Sub(now)).Round(time.Second))
	case s.sched.Idle() && s.sched.Unsaved() == 0 && s.stats.elsewhere:
		return LimitedByOthers, "other replays hold the partitions that are left"
	}
	return "", ""
}
