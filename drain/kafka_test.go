package drain

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/internal/test/storetest"
	"github.com/spillway/spillway/internal/test/testserver"
	"github.com/spillway/spillway/staging"
)

func TestBacklogIsStagedExactlyAndClaimed(t *testing.T) {
	b := newBacklog(t, testserver.Kafka(t), 6, map[string]string{"max.message.bytes": "20000000"})
	var want []spillway.Record
	for p, codec := range []kgo.CompressionCodec{kgo.GzipCompression(), kgo.SnappyCompression(), kgo.Lz4Compression(), kgo.ZstdCompression()} {
		// The group stands inside a compressed batch.
		want = append(want, b.produce(b.producer(kgo.ProducerBatchCompression(codec)), orders(int32(p), 3000)...)[7:]...)
	}
	large := make([]byte, 10_000_000)
	_, _ = rand.NewChaCha8([32]byte{}).Read(large)
	odd := []byte("\x00\xff\xfe'); DROP TABLE spillway_staged; \x1b[2J\\N")
	want = append(want, b.produce(b.producer(kgo.ProducerBatchMaxBytes(16<<20)),
		&kgo.Record{Partition: 4, Key: odd, Value: odd, Headers: []kgo.RecordHeader{{Key: string(odd), Value: odd}, {Key: "null"}, {Key: "empty", Value: []byte{}}}},
		&kgo.Record{Partition: 4},
		&kgo.Record{Partition: 4, Value: large},
		&kgo.Record{Partition: 4, Key: []byte{}, Value: []byte{}},
	)...)

	onBothStores(t, func(t *testing.T, address string) {
		b.commit(7, 7, 7, 7, 0) // Partition 5 is empty, and needs no offset.
		st, n := openStore(t, address), int64(len(want))
		var last Progress
		got := mustRun(t, b.src, st, Options{Group: b.name, WriteBatch: 1000, Progress: func(p Progress) { last = p }})
		wantLedger(t, got, "", counts{spillway.Pending: n})
		wantPending(t, st, want)
		b.wantOffsets(3000, 3000, 3000, 3000, 4)
		if got.Added != n || got.Claimed != n || last != (Progress{Done: n, Total: n}) || len(got.Lost) > 0 {
			t.Errorf("result %+v, progress %+v; want %d of each", got, last, n)
		}
		spill, err := store.Of(st).Spill(t.Context(), b.name)
		check(t, err)
		events, err := spill.Events(t.Context(), 0, 10)
		check(t, err)
		claim := events[len(events)-1]
		var audited Result
		check(t, json.Unmarshal(claim.Detail, &audited))
		if len(events) != 2 || claim.Action != "claim" || len(got.Moves) != 5 || !slices.Equal(audited.Moves, got.Moves) || got.Moves[0] != (Move{spillway.Partition{Topic: b.name}, 7, 3000}) {
			t.Errorf("moves %v, audit trail %s", got.Moves, claim.Detail)
		}

		again := mustRun(t, b.src, st, Options{})
		if again.Added != 0 || len(again.Moves) != 0 || again.Group != b.name || !slices.Equal(again.Topics, []string{b.name}) {
			t.Errorf("a rerun gave %+v", again)
		}
	})
}

func TestOnlyCommittedTransactionsAreStaged(t *testing.T) {
	b := newBacklog(t, testserver.Kafka(t), 1, nil)
	good, bad := b.producer(kgo.TransactionalID(b.name+"-good")), b.producer(kgo.TransactionalID(b.name+"-bad"))
	check(t, good.BeginTransaction())
	check(t, bad.BeginTransaction())
	b.produce(bad, orders(0, 2)...)
	want := b.produce(good, orders(0, 3)...)
	b.produce(bad, orders(0, 2)...)
	check(t, bad.EndTransaction(t.Context(), kgo.TryAbort))
	check(t, good.EndTransaction(t.Context(), kgo.TryCommit))
	b.awaitEnd(0, 9) // The last two offsets are markers.
	check(t, good.BeginTransaction())
	open := b.produce(good, orders(0, 2)...)
	b.commit(0)

	st := newStore(t)
	wantLedger(t, mustRun(t, b.src, st, Options{Group: b.name, MaxRecords: 1}), "", counts{spillway.Pending: 1})
	b.wantOffsets(3)
	var told string
	got := mustRun(t, b.src, st, Options{Notify: func(s string) { told += s }})
	wantPending(t, st, want)
	b.wantOffsets(9)
	if len(got.Lost) > 0 || !strings.Contains(told, "transaction is open in "+b.name+":0") {
		t.Errorf("lost %v, told %q; want no loss, and word of the open transaction", got.Lost, told)
	}

	check(t, good.EndTransaction(t.Context(), kgo.TryCommit))
	b.awaitEnd(0, 12)
	mustRun(t, b.src, st, Options{})
	wantPending(t, st, append(want, open...))
	b.wantOffsets(12)
}

func TestCompactionGapsAreNotLoss(t *testing.T) {
	server := testserver.NewKafka(t, testserver.KafkaOptions{Properties: map[string]string{"log.cleaner.backoff.ms": "100"}})
	b := newBacklog(t, server, 1, map[string]string{"cleanup.policy": "compact", "segment.ms": "100", "min.cleanable.dirty.ratio": "0.001"})
	producer := b.producer()
	want := b.produce(producer, orders(0, 200)...)[150:] // The last of each of the 50 keys.
	// A later timestamp closes the segment, and so lets the broker compact it.
	want = append(want, b.produce(producer, &kgo.Record{Key: []byte("last"), Timestamp: time.Now().Add(time.Second)})...)
	storetest.Eventually(t, "the broker compacts", func() bool {
		reader := server.Client(t, kgo.ConsumeTopics(b.name))
		defer reader.Close()
		first := reader.PollRecords(t.Context(), 1).Records()
		return len(first) > 0 && first[0].Offset == 150
	})
	b.commit(3)
	st := newStore(t)
	wantLedger(t, mustRun(t, b.src, st, Options{Group: b.name, Until: position(t, "100")}), "", counts{})
	b.wantOffsets(100)
	got := mustRun(t, b.src, st, Options{})
	wantPending(t, st, want)
	b.wantOffsets(201)
	if len(got.Lost) > 0 {
		t.Errorf("lost: %v", got.Lost)
	}
}

func TestExpiredOffsetsAreLostAndClaimedPast(t *testing.T) {
	b := newBacklog(t, testserver.Kafka(t), 1, nil)
	want := b.produce(b.producer(), orders(0, 100)...)
	b.commit(10)
	var cut kadm.Offsets
	cut.AddOffset(b.name, 0, 40, -1)
	_, err := b.admin.DeleteRecords(t.Context(), cut)
	check(t, err)
	for _, from := range []Position{{}, position(t, "earliest")} {
		b.commit(10)
		st := newStore(t)
		got := mustRun(t, b.src, st, Options{Group: b.name, From: from})
		wantPending(t, st, want[40:])
		b.wantOffsets(100)
		if lost := []staging.Lost{{Partition: spillway.Partition{Topic: b.name}, Range: spillway.Range{From: 10, To: 40}}}; !slices.Equal(got.Lost, lost) {
			t.Errorf("from %q: lost %v, want %v", from, got.Lost, lost)
		}
	}
}

func TestLiveMemberBlocksTheClaimUntilItLeaves(t *testing.T) {
	b := newBacklog(t, testserver.Kafka(t), 1, nil)
	want := b.produce(b.producer(), orders(0, 100)...)
	b.commit(10)
	app := b.server.Client(t, kgo.ConsumerGroup(b.name), kgo.ConsumeTopics(b.name), kgo.ClientID("order-service"), kgo.DisableAutoCommit())
	check(t, app.PollRecords(t.Context(), 1).Err())

	st := newStore(t)
	got := mustRun(t, b.src, st, Options{Group: b.name})
	wantLedger(t, got, BlockedLiveMembers, counts{spillway.Unclaimed: 90})
	b.wantOffsets(10)
	if len(got.Members) != 1 || got.Members[0].ClientID != "order-service" {
		t.Errorf("members: %+v", got.Members)
	}

	got = mustRun(t, b.src, st, Options{Wait: 2 * time.Minute, Notify: func(string) {
		check(t, app.CommitRecords(t.Context(), &kgo.Record{Topic: b.name, Offset: 29}))
		app.Close()
	}})
	wantLedger(t, got, "", counts{spillway.Released: 20, spillway.Pending: 70})
	wantPending(t, st, want[30:])
	b.wantOffsets(100)
	if got.Released != 20 || got.Claimed != 70 || got.Added != 0 || len(got.Members) > 0 {
		t.Errorf("result: %+v", got)
	}
}

func TestRecreatedTopicIsRefused(t *testing.T) {
	b := newBacklog(t, testserver.Kafka(t), 1, nil)
	b.produce(b.producer(), orders(0, 10)...)
	st := newStore(t)
	mustRun(t, b.src, st, Options{Topics: []string{b.name}, From: position(t, "earliest")})
	_, err := b.admin.DeleteTopic(t.Context(), b.name)
	check(t, err)
	b.server.CreateTopic(t, b.name, 1, nil)
	b.produce(b.producer(), orders(0, 20)...)
	_, err = Run(t.Context(), openKafka(t, b.server.Addr), st, Options{})
	wantError(t, err, false, "deleted and created again", "--spill")
}

func TestPlainCopyBetweenTimes(t *testing.T) {
	b := newBacklog(t, testserver.Embedded(t), 1, nil)
	records, now := orders(0, 10), time.Now()
	for i, r := range records {
		r.Timestamp = now.Add(time.Duration(i-10) * time.Hour)
	}
	want := b.produce(b.producer(), records...)
	st := newStore(t)
	got := mustRun(t, b.src, st, Options{Topics: []string{b.name}, From: position(t, "7h30m"), Until: position(t, "2h30m")})
	wantPending(t, st, want[3:8])
	if got.Spill != b.name || got.Claimed != 0 {
		t.Errorf("result: %+v", got)
	}
	mustRun(t, b.src, st, Options{})
	wantPending(t, st, want[3:])
}

func TestKilledAtEachStepOfAClaim(t *testing.T) {
	const variable = "DRAIN_TEST_CHILD"
	if job := strings.Split(os.Getenv(variable), "\n"); len(job) == 4 {
		mustRun(t, openKafka(t, job[0]), openStore(t, job[1]), Options{Group: job[2], atStep: once(step(job[3]), func() error {
			fmt.Println("reached")
			self, err := os.FindProcess(os.Getpid())
			check(t, err)
			check(t, self.Kill())
			select {}
		})})
		return
	}
	b := newBacklog(t, testserver.Kafka(t), 1, nil)
	want := b.produce(b.producer(), orders(0, 100)...)
	for _, at := range steps {
		t.Run(string(at), func(t *testing.T) {
			onBothStores(t, func(t *testing.T, address string) {
				b.commit(10)
				ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
				defer cancel()
				child := exec.CommandContext(ctx, os.Args[0], "-test.run=^TestKilledAtEachStepOfAClaim$")
				child.Env = append(os.Environ(), variable+"="+strings.Join([]string{b.server.Addr, address, b.name, string(at)}, "\n"))
				if out, err := child.CombinedOutput(); err == nil || !bytes.Contains(out, []byte("reached")) {
					t.Fatalf("the child was not killed at the step: %v\n%s", err, out)
				}
				st := openStore(t, address)
				mustRun(t, b.src, st, Options{Group: b.name})
				wantPending(t, st, want[10:])
				b.wantOffsets(100)
			})
		})
	}
}
