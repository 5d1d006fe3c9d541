package dlq_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/dlq"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/internal/test/storetest"
	"github.com/spillway/spillway/staging"
)

// watchedQueue looks into the store at each acknowledgement. The brokers' own tests import from real queues.
type watchedQueue struct {
	t            *testing.T
	store        *staging.Store
	total, acked int
}

func (q *watchedQueue) Address() string                          { return "queue://here" }
func (q *watchedQueue) Topics(context.Context) ([]string, error) { return []string{"dead"}, nil }
func (q *watchedQueue) Close() error                             { return nil }

func (q *watchedQueue) Waiting(context.Context, string) (int64, error) {
	return int64(q.total - q.acked), nil
}

func (q *watchedQueue) Receive(_ context.Context, _ string, limit int) (records []spillway.Record, _ func(context.Context) error, _ error) {
	for i := q.acked; i < min(q.total, q.acked+limit); i++ {
		records = append(records, spillway.Record{Value: fmt.Appendf(nil, `{"why":"no sku %d"}`, i)})
	}
	return records, func(ctx context.Context) error {
		q.acked += len(records)
		same(q.t, "dead letters at an acknowledgement", storetest.Must(q.store.Ledger(ctx, "dead")).States[spillway.Dead], fmt.Sprint(q.acked))
		return nil
	}, nil
}

// awayDecoder fails as a registry does that is away, from an offset on.
type awayDecoder int64

func (from awayDecoder) Decode(_ context.Context, r *spillway.Record) (any, bool, error) {
	if r.Offset >= int64(from) {
		return nil, false, spillway.Unavailable.Wrap(errors.New("the registry is away"))
	}
	return nil, false, nil
}

func TestAQueueForgetsOnlyWhatTheStoreHas(t *testing.T) {
	t.Parallel()
	storetest.EachDatabase(t, func(t *testing.T, s *staging.Store) {
		ctx, q, no := t.Context(), &watchedQueue{t: t, store: s, total: 100}, errors.New("no")
		_, _, err := dlq.ImportQueues(ctx, q, s, []string{"dead"}, dlq.QueueOptions{Confirm: func(what string) error {
			same(t, "the question", what, "This takes about 100 messages out of dead at queue://here. Afterwards only the store has them.")
			return no
		}})
		refused(t, err, no, "")
		same(t, "after a no", []any{q.acked, storetest.Must(s.Spills(ctx))}, "[0 []]")

		done, _, err := dlq.ImportQueues(ctx, q, s, []string{"dead"}, dlq.QueueOptions{ImportOptions: dlq.ImportOptions{Error: "value.why", Decoder: awayDecoder(10)}})
		refused(t, err, nil, "the registry is away")
		same(t, "imported and acknowledged before the failure", []any{done.Letters, q.acked}, "[5 5]")

		done, drained, err := dlq.ImportQueues(ctx, q, s, []string{"dead"}, dlq.QueueOptions{})
		same(t, "the rest", []any{done.Letters, done.Unexplained, done.NoOrigin, q.acked, drained.Counts[0].Verdict, err}, "[95 0 95 100 agree <nil>]")
		sum := storetest.Must(storetest.Must(dlq.Open(ctx, s, "dead")).Summary(ctx, dlq.SummaryOptions{}))
		same(t, "the cause", []any{len(sum.Causes), sum.Causes[0].Text}, "[1 no sku #]")
		storetest.WantLedger(t, storetest.Must(store.Of(s).Spill(ctx, "dead")), storetest.Counts{spillway.Dead: 100})

		_, err = dlq.ImportFile(ctx, strings.NewReader(`{"topic":"t","partition":0,"offset":0,"value":"v"}`), "f", s, dlq.ImportOptions{Spill: "dead"})
		refused(t, err, dlq.ErrOtherKind, "from a queue")
	})
}
