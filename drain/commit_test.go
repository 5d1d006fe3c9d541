package drain

import (
	"context"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/internal/test/testserver"
	"github.com/spillway/spillway/staging"
)

func (b *backlog) commitWith(at int64, epoch int32, metadata string) {
	b.Helper()
	var offsets kadm.Offsets
	offsets.Add(kadm.Offset{Topic: b.name, At: at, LeaderEpoch: epoch, Metadata: metadata})
	check(b, b.admin.CommitAllOffsets(b.Context(), b.name, offsets))
}

func (b *backlog) wantCommit(at int64, epoch int32, metadata string) {
	b.Helper()
	offsets, err := b.admin.FetchOffsets(b.Context(), b.name)
	check(b, err)
	if got := offsets[b.name][0]; got.At != at || got.LeaderEpoch != epoch || got.Metadata != metadata {
		b.Errorf("the group has %+v, want offset %d, epoch %d and metadata %q", got.Offset, at, epoch, metadata)
	}
}

func TestClaimWarnsOfMetadataAndUndoRestoresIt(t *testing.T) {
	t.Parallel()
	const finished = "bgAF\x00é"
	b, st, told := newBacklog(t, testserver.Kafka(t), 1, nil), newStore(t), &messages{}
	producer := b.producer(kgo.TransactionalID(b.name))
	for range 2 {
		check(t, producer.BeginTransaction())
		b.produce(producer, orders(0, 10)...)
		check(t, producer.EndTransaction(t.Context(), kgo.TryCommit))
	}
	b.awaitEnd(0, 22)
	b.commitWith(10, -1, finished) // The offset of a marker, so the first staged record is the next.
	_, err := Preview(t.Context(), b.src, st, Options{Group: b.name, Notify: told.add})
	check(t, err)
	mustRun(t, b.src, st, Options{Group: b.name, Notify: told.add})
	b.wantCommit(22, 0, "")
	mustUndo(t, b.src, st, UndoOptions{Notify: told.add}, "")
	b.wantCommit(10, 0, finished)

	mustRun(t, b.src, st, Options{})
	settle(t, st, spillway.Delivered, 11, 15)
	mustUndo(t, b.src, st, UndoOptions{Notify: told.add}, "")
	b.wantCommit(15, 0, "") // It would name other records there.

	b.commitWith(15, -1, "kgo-6f1c2a9e-0b7d-4c55-9a31-2e8d4f6b7c10")
	mustRun(t, b.src, st, Options{Notify: told.add})
	if told.count("carry metadata") != 2 || told.count("The undo restores") != 1 || told.count("without metadata") != 1 {
		t.Errorf("told %q", told.lines)
	}
}

func TestClaimCommitsTheEpochOfTheRecordBeforeIt(t *testing.T) {
	t.Parallel()
	b, st := newBacklog(t, testserver.Embedded(t), 1, nil), newStore(t)
	for range 3 { // Each move begins an epoch.
		b.produce(b.producer(), orders(0, 10)...)
		check(t, b.server.Cluster.MoveTopicPartition(b.name, 0, 0))
	}
	b.commit(5)
	mustRun(t, b.src, st, Options{Group: b.name, CopyOnly: true})
	mustRun(t, b.src, st, Options{Until: position(t, "20")})
	b.wantCommit(20, 1, "")
	mustRun(t, b.src, st, Options{})
	b.wantCommit(30, 2, "")
	mustUndo(t, b.src, st, UndoOptions{}, "")
	b.wantCommit(5, 0, "")
}

func TestOwnCommitIsNoSignOfAConsumer(t *testing.T) {
	t.Parallel()
	b, st := newBacklog(t, testserver.Kafka(t), 1, nil), newStore(t)
	watches := func(opts Options) bool {
		t.Helper()
		b.produce(b.producer(), orders(0, 10)...)
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		opts.Group, opts.quiet, opts.Progress = b.name, time.Hour, func(p Progress) {
			if p.Note == noteWatching {
				cancel()
			}
		}
		_, err := Run(ctx, b.src, st, opts)
		if ctx.Err() == nil {
			check(t, err)
		}
		return ctx.Err() != nil
	}
	b.commit(0)
	for range 2 { // The second drain finds the first one's claim.
		if watches(Options{}) {
			t.Error("a claim passed for a consumer")
		}
	}
	changePartitions(t, st, func(p *store.Partition) { p.Claim.Epoch = nil })
	if !watches(Options{}) {
		t.Error("an epoch that the claim did not commit was no sign")
	}
	b.commit(20) // As the first release left it.
	if watches(Options{}) || watches(Options{Spill: "other"}) {
		t.Error("a claim of the first release, or of another spill, passed for a consumer")
	}
	b.commitWith(55, 0, "")
	if !watches(Options{Spill: "third", From: position(t, "0")}) {
		t.Error("a consumer's commit was no sign")
	}
}

func TestExpiryIsExactOnlyWhereItsStartIsKnown(t *testing.T) {
	t.Parallel()
	const week = 7 * 24 * time.Hour
	claim := func(st *staging.Store) *store.Claim {
		_, parts := contents(t, st, "")
		return parts[0].Claim
	}
	b, st := newBacklog(t, testserver.Kafka(t), 1, nil), newStore(t)
	b.produce(b.producer(), orders(0, 10)...)
	b.commit(0)
	mustRun(t, b.src, st, Options{Group: b.name})
	if c := claim(st); !c.ExpiresExact || c.Expires.Sub(c.At) != week {
		t.Errorf("of a group that nobody has joined: %+v", c)
	}

	b.produce(b.producer(), orders(0, 10)...)
	app := b.server.Client(t, kgo.ConsumerGroup(b.name), kgo.ConsumeTopics(b.name), kgo.DisableAutoCommit())
	check(t, app.PollRecords(t.Context(), 1).Err())
	var left time.Time
	mustRun(t, b.src, st, Options{Stop: func(context.Context) error {
		left = time.Now()
		app.Close()
		return nil
	}})
	if c := claim(st); !c.ExpiresExact || c.Expires.After(left.Add(week)) || c.Expires.Before(left.Add(week-exactWithin)) {
		t.Errorf("of a group that became empty at %s: %+v", left, c)
	}

	mustUndo(t, b.src, st, UndoOptions{}, "")
	undone := claim(st)
	mustRun(t, b.src, st, Options{})
	for _, c := range []*store.Claim{undone, claim(st)} {
		if c.ExpiresExact || c.Expires.Sub(c.At) != week {
			t.Errorf("of a group that was empty from the start: %+v", c)
		}
	}
}

func TestUndoKeepsTheRecordsIfTheOffsetsExpire(t *testing.T) {
	t.Parallel()
	f, st := newFake(100, 10), newStore(t)
	mustRun(t, f, st, Options{Group: "app"})
	_, err := Undo(t.Context(), f, st, UndoOptions{quiet: time.Second, atStep: once(stepReadBack, func() error {
		clear(f.offsets)
		return nil
	})})
	wantError(t, err, false, "expired", "Run undo again")
	wantPending(t, st, f.records(0, 10, 100))
	mustUndo(t, f, st, UndoOptions{}, "")
	f.wantOffsets(t, 10)
}

func TestOptionsWithoutEffectAreNamed(t *testing.T) {
	t.Parallel()
	plain, start := []string{"orders"}, position(t, "earliest")
	for _, c := range []struct {
		opts Options
		says string
	}{
		{Options{Group: "app"}, ""},
		{Options{Group: "app", From: position(t, "70")}, ""},
		{Options{Topics: plain, From: position(t, "20"), Until: position(t, "100")}, ""},
		{Options{Group: "app", From: position(t, "1970-01-01T00:00:00Z")}, "--from has no effect"},
		{Options{Group: "app", From: start}, "orders:0 at 50"},
		{Options{Group: "app", Until: position(t, "20")}, "--until lies before"},
		{Options{Group: "app", Until: position(t, "500")}, "--until lies past the end"},
		{Options{Group: "app", CopyOnly: true, IfExpired: ExpiredClaim}, "--if-expired has no effect"},
		{Options{Topics: plain, From: start, Wait: time.Minute}, "--wait has no effect"},
		{Options{Topics: plain, From: start, CopyOnly: true}, "--copy-only has no effect"},
	} {
		told := &messages{}
		c.opts.Notify = told.add
		_, err := Preview(t.Context(), newFake(100, 50), newStore(t), c.opts)
		check(t, err)
		mustRun(t, newFake(100, 50), newStore(t), c.opts)
		if want := 2 * min(1, len(c.says)); len(told.lines) != want || want > 0 && told.count(c.says) != want {
			t.Errorf("a preview and a drain told %q, want %q from each", told.lines, c.says)
		}
	}
}

func TestRerunOfAnUndoCountsWhatTheApplicationMayHaveConsumed(t *testing.T) {
	t.Parallel()
	f, st := newFake(100, 10), newStore(t)
	mustRun(t, f, st, Options{Group: "app"})
	_, err := Undo(t.Context(), f, st, UndoOptions{atStep: crashAt(stepCommitted)})
	wantError(t, err, false, errCrash.Error())
	f.grow(0, 105)
	for _, c := range []struct {
		offset, twice int64
		blocked       string
	}{{10, 0, ""}, {40, 30, BlockedRepeats}, {100, 90, ""}, {105, 95, BlockedRepeats}} {
		f.offsets[part(0)] = c.offset
		if twice := mustUndo(t, f, st, UndoOptions{DryRun: true}, c.blocked).Total().Twice; twice != c.twice {
			t.Errorf("with the group at %d, %d would be seen twice, want %d", c.offset, twice, c.twice)
		}
	}
}
