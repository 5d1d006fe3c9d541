package drain

import (
	"context"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/internal/test/storetest"
	"github.com/spillway/spillway/internal/test/testserver"
	"github.com/spillway/spillway/source"
	"github.com/spillway/spillway/staging"
)

// changePartitions edits the checkpoints of a store's only spill.
func changePartitions(t *testing.T, st *staging.Store, change func(*store.Partition)) {
	t.Helper()
	_, parts := contents(t, st, "")
	check(t, onlySpill(t, st).Update(t.Context(), store.Lock{Parts: store.IDs(parts)}, func(tx *store.Tx) error {
		for _, p := range tx.Partitions {
			change(p)
		}
		return nil
	}))
}

func wantTruncation(t *testing.T, got VerifyResult, matched, offset, undelivered, unclaimed int64) {
	t.Helper()
	wantFaults(t, got)
	if got.Matched != matched {
		t.Errorf("%d records match, want %d", got.Matched, matched)
	}
	if cuts := got.Truncations; len(cuts) != 1 || cuts[0] != (Truncation{cuts[0].Partition, offset, undelivered, unclaimed}) {
		t.Errorf("got %+v, want a truncation at %d with %d undelivered and %d unclaimed", cuts, offset, undelivered, unclaimed)
	}
}

// Brokers 0 and 1 hold the topic, and 2 keeps the groups' offsets through the election.
func TestUncleanElection(t *testing.T) {
	t.Parallel()
	server := testserver.NewKafka(t, testserver.KafkaOptions{Brokers: 3, Properties: map[string]string{"broker.session.timeout.ms": "3000"}})
	server.Addr, server.ClientOptions = server.Addrs[2], []kgo.Opt{kgo.SeedBrokers(server.Addrs[2])}
	b := &backlog{t, server, server.Admin(t), openKafka(t, server.Addr), "orders"}
	create := kmsg.NewPtrCreateTopicsRequest()
	create.Topics = []kmsg.CreateTopicsRequestTopic{{
		Topic: b.name, NumPartitions: -1, ReplicationFactor: -1,
		ReplicaAssignment: []kmsg.CreateTopicsRequestTopicReplicaAssignment{{Replicas: []int32{0, 1}}},
		Configs:           []kmsg.CreateTopicsRequestTopicConfig{{Name: "unclean.leader.election.enable", Value: new("true")}},
	}}
	created, err := create.RequestWith(t.Context(), server.Client(t))
	check(t, err)
	check(t, kerr.ErrorForCode(created.Topics[0].ErrorCode))
	awaitReplicas := func(inSync ...int32) {
		storetest.Eventually(t, "the replicas change", func() bool {
			topics, err := b.admin.ListTopics(t.Context(), b.name)
			p := topics[b.name].Partitions[0]
			return err == nil && p.Leader >= 0 && slices.Equal(slices.Sorted(slices.Values(p.ISR)), inSync)
		})
	}
	awaitReplicas(0, 1)
	staged := b.produce(b.producer(), orders(0, 100)...)
	awaitReplicas(0, 1)
	server.Kill(t, 1)
	awaitReplicas(0)
	staged = append(staged, b.produce(b.producer(), orders(0, 100)...)...)

	stores := map[string]*staging.Store{}
	for _, group := range []string{"app", "old", "copied", "again"} {
		var offsets kadm.Offsets
		offsets.AddOffset(b.name, 0, 10, -1)
		storetest.Eventually(t, "the group takes a commit", func() bool { return b.admin.CommitAllOffsets(t.Context(), group, offsets) == nil })
		stores[group] = newStore(t)
		mustRun(t, b.src, stores[group], Options{Group: group, CopyOnly: group == "copied"})
	}
	changePartitions(t, stores["old"], func(p *store.Partition) { p.LastEpoch = nil }) // The first release staged none.

	server.Kill(t, 0)
	server.Start(t, 1)
	awaitReplicas(1)
	b.awaitEnd(0, 100)
	var later []spillway.Record
	for _, grown := range []bool{false, true} {
		if grown { // With the same bytes, so that only the time tells them apart.
			later = b.produce(b.producer(), orders(0, 150)...)
		}
		for _, group := range []string{"app", "old"} {
			src, st := openKafka(t, server.Addr), stores[group]
			wantTruncation(t, mustVerify(t, src, st), 90, 100, 100, 0)
			if gone := mustUndo(t, src, st, UndoOptions{Force: true}, BlockedGone).Total().Gone; gone != 100 {
				t.Errorf("undo counts %d as gone, want 100", gone)
			}
			_, err := Run(t.Context(), src, st, Options{})
			wantError(t, err, false, "truncated", "only copy", "from offset 100")
		}
	}

	src := openKafka(t, server.Addr)
	wantTruncation(t, mustVerify(t, src, stores["copied"]), 90, 100, 0, 100)
	_, err = Run(t.Context(), src, stores["copied"], Options{})
	wantError(t, err, false, "100 unclaimed records", "--if-truncated claim")
	wantLedger(t, mustRun(t, src, stores["copied"], Options{IfTruncated: TruncatedClaim}), BlockedTruncated, counts{spillway.Unclaimed: 90, spillway.Pending: 100})
	wantPending(t, stores["copied"], staged[100:])

	// The group stands at 200, and must not be claimed from there. Only its own store knows whose commit that is.
	_, err = Run(t.Context(), src, newStore(t), Options{Group: "again"})
	wantError(t, err, true, "from 200 to 100", "--if-truncated")
	for choice, want := range map[string]int64{TruncatedClaim: 150, TruncatedIgnore: 50} {
		if plan, err := Preview(t.Context(), src, newStore(t), Options{Group: "again", IfTruncated: choice}); err != nil || plan.Records != want {
			t.Errorf("with %s: got %+v, %v; want %d records", choice, plan, err, want)
		}
	}
	mustRun(t, src, stores["again"], Options{Spill: "rest", Group: "again"})
	if rest, _ := contents(t, stores["again"], "rest", spillway.Pending); len(rest) != len(later) || !rest[0].Equal(&later[0]) {
		t.Errorf("a new spill has %d records pending, want the %d that were written after the election", len(rest), len(later))
	}

	app := server.JavaConsumer(t, testserver.JavaOptions{Group: "app", Topic: b.name})
	app.Await(t, "the last record", func() bool { return slices.Contains(app.Handled(), testserver.Handled{Offset: 249}) })
	if handled := app.Handled(); len(handled) != 150 || handled[0].Offset != 100 {
		t.Errorf("the application handled %d records from offset %d, want 150 from 100", len(handled), handled[0].Offset)
	}
}

// regrown is a log without epochs that was cut back to an offset, and has other records from there on.
type regrown struct {
	*fakeLog
	from int64
}

func (l regrown) Fetch(ctx context.Context, p source.Partition, want spillway.Range, emit func(source.Batch) error) error {
	return l.fakeLog.Fetch(ctx, p, want, func(b source.Batch) error {
		for i := range b.Records {
			if r := &b.Records[i]; r.Offset >= l.from {
				r.Timestamp, r.Value = r.Timestamp.Add(time.Hour), []byte("other")
			}
		}
		return emit(b)
	})
}

func TestTruncationWithoutEpochs(t *testing.T) {
	t.Parallel()
	f, st := newFake(1000, 10), newStore(t)
	mustRun(t, f, st, Options{Group: "app"})
	for _, from := range []int64{999, 300, 0} {
		lost := 1000 - max(from, 10)
		wantTruncation(t, mustVerify(t, regrown{f, from}, st), 990-lost, 1000-lost, lost, 0)
		if gone := mustUndo(t, regrown{f, from}, st, UndoOptions{}, BlockedGone).Total().Gone; gone != lost {
			t.Errorf("from %d: undo counts %d as gone, want %d", from, gone, lost)
		}
	}

	// What an undo gave back is lost with the log too.
	mustUndo(t, f, st, UndoOptions{}, "")
	wantTruncation(t, mustVerify(t, regrown{f, 300}, st), 290, 300, 0, 700)
	wantLedger(t, mustRun(t, regrown{f, 300}, st, Options{IfTruncated: TruncatedClaim}), BlockedTruncated, counts{spillway.Released: 290, spillway.Pending: 700})

	// Damage is still found, beside a truncation and in the last row.
	storetest.Exec(t, store.Of(st), "UPDATE spillway_staged SET record_value = x'00' WHERE record_offset IN (50, 999)")
	wantFaults(t, mustVerify(t, f, st), "altered :0:50", "altered :0:999")
	wantFaults(t, mustVerify(t, regrown{f, 300}, st), "altered :0:50")
}

func TestTruncationJustBeforeAMoveOfTheGroup(t *testing.T) {
	t.Parallel()
	f, st := newFake(100, 10), newStore(t)
	log := &regrown{f, 100}
	_, err := Run(t.Context(), log, st, Options{Group: "app", Progress: func(p Progress) {
		if p.Done == p.Total {
			log.from = 50
		}
	}})
	wantError(t, err, false, "truncated", "50 unclaimed records")
	f.wantOffsets(t, 10)

	for name, meanwhile := range map[string]func(*regrown){
		"grown again":   func(l *regrown) { l.from = 50 },
		"shorter":       func(l *regrown) { l.parts[0].End, l.parts[0].Written = 50, 50 },
		"created again": func(l *regrown) { l.parts[0].TopicID = "second" },
	} {
		t.Run(name, func(t *testing.T) {
			log, st := &regrown{newFake(100, 10), 100}, newStore(t)
			log.parts[0].TopicID = "first"
			mustRun(t, log, st, Options{Group: "app"})
			mustUndo(t, log, st, UndoOptions{Confirm: func(UndoResult) error { meanwhile(log); return nil }}, BlockedGone)
			log.wantOffsets(t, 100)
		})
	}
}

func TestPurgeKeepsWhatATruncationLeftOnlyInTheStore(t *testing.T) {
	t.Parallel()
	purge := func(st *staging.Store, force bool, blocked string, onlyCopy int64) {
		t.Helper()
		got, err := Purge(t.Context(), st, PurgeOptions{Force: force})
		check(t, err)
		if got.Blocked != blocked || got.Purged != (blocked == "") || got.OnlyCopy != onlyCopy {
			t.Fatalf("got %+v, want blocked %q and the only copy of %d", got, blocked, onlyCopy)
		}
	}
	truncatedCopy := func() (regrown, *staging.Store) {
		f, st := newFake(100, 10), newStore(t)
		mustRun(t, f, st, Options{Group: "app", CopyOnly: true})
		_, err := Run(t.Context(), regrown{f, 60}, st, Options{})
		wantError(t, err, false, "40 unclaimed records")
		purge(st, false, BlockedOnlyCopy, 40)
		return regrown{f, 60}, st
	}
	_, st := truncatedCopy()
	purge(st, true, "", 40)

	log, st := truncatedCopy()
	mustRun(t, log, st, Options{IfTruncated: TruncatedClaim})
	settle(t, st, spillway.Delivered, 60, 100)
	purge(st, false, "", 0)

	// Only an undo sees this one, and the claimed records are replayed afterwards.
	f, st := newFake(50, 10), newStore(t)
	mustRun(t, f, st, Options{Group: "app"})
	f.parts[0].End, f.parts[0].Written = 100, 100
	mustRun(t, f, st, Options{CopyOnly: true})
	mustUndo(t, regrown{f, 30}, st, UndoOptions{}, BlockedGone)
	settle(t, st, spillway.Delivered, 10, 50)
	purge(st, false, BlockedOnlyCopy, 50)
}
