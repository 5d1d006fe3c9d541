package drain

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/test/testserver"
	"github.com/spillway/spillway/source"
)

func TestStopComesAfterTheCopyAndStartAfterTheClaim(t *testing.T) {
	f, st := newFake(100, 10), newStore(t)
	f.members = application
	var calls []string
	got := mustRun(t, f, st, Options{Group: "app", Stop: func(context.Context) error {
		calls = append(calls, fmt.Sprint("stop with ", staged(t, st)))
		f.members, f.offsets[part(0)] = nil, 30
		f.grow(0, 120)
		return nil
	}, Start: func(context.Context) error {
		calls = append(calls, fmt.Sprint("start at ", f.offsets[part(0)]))
		return nil
	}})
	wantLedger(t, got, "", counts{spillway.Released: 20, spillway.Pending: 90})
	if !slices.Equal(calls, []string{"stop with 90", "start at 120"}) {
		t.Error(calls)
	}
}

func TestStartRunsWhateverFollowsStop(t *testing.T) {
	for _, follow := range []bool{false, true} {
		for _, mishap := range []string{"stop fails", "interrupt", "claim fails", "members stay", "start fails too"} {
			t.Run(fmt.Sprint(mishap, ", follow ", follow), func(t *testing.T) {
				t.Parallel()
				ctx, cancel := context.WithCancel(t.Context())
				defer cancel()
				f, starts := newFake(100, 10), 0
				f.members = application
				got, err := Run(ctx, f, newStore(t), Options{Group: "app", Follow: follow, Wait: time.Millisecond, Stop: func(context.Context) error {
					switch mishap {
					case "stop fails":
						return errCrash
					case "interrupt", "start fails too":
						cancel()
					case "claim fails":
						f.members, f.onCommit = nil, func(func() error) error { return errCrash }
					}
					return nil
				}, Start: func(ctx context.Context) error {
					starts++
					if mishap == "start fails too" {
						return errCrash
					}
					return ctx.Err()
				}})
				want := map[string]error{"stop fails": errCrash, "interrupt": context.Canceled, "claim fails": errCrash, "start fails too": errCrash}[mishap]
				f.wantOffsets(t, 10)
				if starts != 1 || !errors.Is(err, want) || (got.Blocked == BlockedLiveMembers) != (want == nil) {
					t.Errorf("%d starts, error %v, blocked %q", starts, err, got.Blocked)
				}
			})
		}
	}
}

func TestFailedCopyStopsNothing(t *testing.T) {
	f := newFake(100, 10)
	f.onFetch = func(context.Context, spillway.Range) error { return errCrash }
	never := func(context.Context) error {
		t.Error("a hook ran")
		return nil
	}
	_, err := Run(t.Context(), f, newStore(t), Options{Group: "app", Stop: never, Start: never})
	wantError(t, err, false, errCrash.Error())
	for _, opts := range []Options{{Group: "app", Start: never}, {Group: "app", Stop: never, CopyOnly: true}, {Topics: []string{"orders"}, Stop: never}} {
		_, err := Run(t.Context(), f, newStore(t), opts)
		wantError(t, err, true, "--stop-command")
	}
}

func TestCommitAppliedAfterItsRetryWasRefusedLeavesNoGap(t *testing.T) {
	f, st := newFake(100, 10), newStore(t)
	var late func() error
	f.onCommit = func(apply func() error) error {
		late, f.members = apply, application
		return errors.Join(source.ErrGroupActive, source.ErrUnavailable)
	}
	wantLedger(t, mustRun(t, f, st, Options{Group: "app"}), BlockedLiveMembers, counts{spillway.Unclaimed: 90})
	f.members, f.onCommit = nil, nil
	check(t, late())
	wantLedger(t, mustRun(t, f, st, Options{}), "", counts{spillway.Pending: 90})
}

// byHand commits at each look at the group, as a consumer without membership might have between two looks.
type byHand struct {
	*fakeLog
	position, stride atomic.Int64
	running          atomic.Bool
}

func (h *byHand) Group(ctx context.Context, name string) (source.Group, error) {
	group, err := h.fakeLog.Group(ctx, name)
	group.ByHand = h.stride.Load() == 0
	if h.running.Load() {
		h.change(func() { h.offsets[part(0)] = h.position.Add(h.stride.Load()) })
	}
	return group, err
}

func TestConsumerThatAssignsByHand(t *testing.T) {
	t.Parallel()
	start := func(stride int64) *byHand {
		h := &byHand{fakeLog: newFake(1000, 10)}
		h.position.Store(10)
		h.stride.Store(stride)
		h.running.Store(true)
		return h
	}
	h, st := start(1), newStore(t)
	if got := mustRun(t, h, st, Options{Group: "app", quiet: time.Hour}); got.Blocked != BlockedGroupMoved || got.Claimed > 0 {
		t.Errorf("while it moves: %+v", got)
	}

	h, st = start(0), newStore(t) // Stuck, it shows only by undoing the claim.
	h.running.Store(false)
	got := mustRun(t, h, st, Options{Group: "app", quiet: time.Second, atStep: once(stepConfirmed, func() error {
		h.running.Store(true)
		return nil
	})})
	wantLedger(t, got, BlockedGroupMoved, counts{spillway.Pending: 990})

	// Without a sign there is no watch.
	wantLedger(t, mustRun(t, newFake(100, 10), newStore(t), Options{Group: "app", quiet: time.Hour}), "", counts{spillway.Pending: 90})
}

func TestKafkaShowsWhoMayAssignByHand(t *testing.T) {
	t.Parallel()
	b := newBacklog(t, testserver.Kafka(t), 1, nil)
	b.produce(b.producer(), orders(0, 100)...)
	wantByHand := func(want bool) {
		t.Helper()
		group, err := b.src.Group(t.Context(), b.name)
		if err != nil || group.ByHand != want {
			t.Fatalf("got %+v (%v), want ByHand %v", group, err, want)
		}
	}
	b.commit(10)
	wantByHand(false)
	var asConsumer kadm.Offsets
	asConsumer.AddOffset(b.name, 0, 20, 0)
	check(t, b.admin.CommitAllOffsets(t.Context(), b.name, asConsumer))
	wantByHand(true)
	member := b.server.Client(t, kgo.ConsumerGroup(b.name), kgo.ConsumeTopics(b.name), kgo.DisableAutoCommit())
	check(t, member.CommitRecords(t.Context(), member.PollRecords(t.Context(), 1).Records()...))
	member.Close()
	wantByHand(false)
}

func TestStaticMemberIsWaitedForAfterItHasStopped(t *testing.T) {
	t.Parallel()
	b := newBacklog(t, testserver.Kafka(t), 1, nil)
	b.produce(b.producer(), orders(0, 100)...)
	b.commit(10)
	app := b.server.Client(t, kgo.ConsumerGroup(b.name), kgo.ConsumeTopics(b.name), kgo.DisableAutoCommit(),
		kgo.InstanceID("orders-0"), kgo.SessionTimeout(6*time.Second), kgo.HeartbeatInterval(200*time.Millisecond))
	check(t, app.PollRecords(t.Context(), 1).Err())
	notes := &messages{}
	got := mustRun(t, b.src, newStore(t), Options{Group: b.name, Progress: func(p Progress) { notes.add(p.Note) }, Stop: func(context.Context) error {
		app.Close()
		return nil
	}})
	wantLedger(t, got, "", counts{spillway.Pending: 90})
	b.wantOffsets(100)
	if notes.count("static") == 0 {
		t.Errorf("notes: %q", notes.lines)
	}
}
