package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"os"
	"time"

	"github.com/cespare/xxhash/v2"
	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/time/rate"

	"github.com/spillway/spillway"
)

// trouble is what is wrong with the HTTP target.
type trouble struct {
	latency time.Duration
	// capacity, if positive, is how many calls it serves at once. More queue.
	capacity int
	// broken, if set, picks the keys that it answers with 503, or never if hangs is set.
	broken func(d data, key int) bool
	hangs  bool
	// failing is the share of calls that get a 500.
	failing float64
	// limit, if positive, is the calls a second past which it answers 429, after a burst of so many.
	limit, burst int
}

func (tr trouble) breaks(d data, key int) bool { return tr.broken != nil && tr.broken(d, key) }

func percentOfKeys(percent int) func(data, int) bool {
	return func(_ data, key int) bool { return key%100 < percent }
}

func firstPartitions(n int) func(data, int) bool {
	partitioner := kgo.StickyKeyPartitioner(nil).ForTopic("")
	return func(d data, key int) bool {
		return partitioner.Partition(&kgo.Record{Key: fmt.Appendf(nil, "customer-%05d", key)}, d.Partitions) < n
	}
}

func (tr trouble) endpoint(t task) *endpoint {
	e := newEndpoint(t, tr.latency)
	if tr.capacity > 0 {
		e.slots = make(chan struct{}, tr.capacity)
	}
	limiter := rate.NewLimiter(cmp.Or(rate.Limit(tr.limit), rate.Inf), tr.burst)
	e.refuses = func(w http.ResponseWriter, r *http.Request, key int) bool {
		switch broken := tr.breaks(t.data, key); {
		case broken && tr.hangs:
			<-r.Context().Done()
		case broken:
			w.WriteHeader(http.StatusServiceUnavailable)
		case rand.Float64() < tr.failing:
			w.WriteHeader(http.StatusInternalServerError)
		case !limiter.Allow():
			w.Header().Set("Retry-After", "1")
			w.WriteHeader(http.StatusTooManyRequests)
		default:
			return false
		}
		return true
	}
	return e
}

// only returns the task in which just some of the records are awaited.
func (t task) only(awaits func(key, number int) bool) task {
	t.Want = content{}
	t.each(func(r spillway.Record) {
		if awaits(keyOf(r.Value), numberOf(r.Value)) {
			t.Want.Records++
			t.Want.Checksum += xxhash.Sum64(r.Value)
		}
	})
	return t
}

// untilArrived times a replay from its start until the records that it awaits have come, but for those of broken keys. None may die.
func (b *bench) untilArrived(tr trouble, awaited func(d data, key, number int) bool, flags ...string) runner {
	return b.staged(func(ctx context.Context, t task) (sample, error) {
		awaits := func(key, number int) bool { return !tr.breaks(t.data, key) && awaited(t.data, key, number) }
		e := tr.endpoint(t.only(awaits))
		defer e.Close()
		e.awaits = awaits
		p, err := b.replayTo(ctx, t, e, flags...)
		if err != nil {
			return sample{}, err
		}
		s, err := e.receive(p)
		s.Records, s.Seconds = e.task.Want.Records, time.Since(p.began).Seconds()
		s.Peak = p.stop(os.Interrupt).Peak
		ledger, errLedger := readLedger(ctx, b.near().store)
		if dead := ledger.States[spillway.Dead]; dead > 0 {
			errLedger = fmt.Errorf("%d records became dead letters", dead)
		}
		return s, errors.Join(err, e.check(), errLedger)
	})
}

func everyRecord(data, int, int) bool { return true }

// between measures a replay's rate from one time after its start to another, or to when it has delivered 95%.
func (b *bench) between(from, to time.Duration, tr trouble, flags ...string) runner {
	return b.staged(func(ctx context.Context, t task) (s sample, err error) {
		e := tr.endpoint(t)
		defer e.Close()
		p, err := b.replayTo(ctx, t, e, flags...)
		if err != nil {
			return s, err
		}
		first, last := point{p.began, 0}, point{p.began, 0}
		for last.at.Sub(p.began) < to && last.records*100 < t.Want.Records*95 {
			select {
			case <-p.exited:
				return s, p.failure("ended early")
			case <-time.After(10 * time.Millisecond):
			}
			if last = (point{time.Now(), e.tally.distinct.Load()}); last.at.Sub(p.began) <= from {
				first = last
			}
		}
		s = p.stop(os.Interrupt)
		s.Records, s.Seconds = last.records-first.records, last.at.Sub(first.at).Seconds()
		return s, e.checkSoFar()
	})
}
