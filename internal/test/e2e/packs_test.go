//go:build unix

package e2e

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/samber/lo"
	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/demo/orders"
	"github.com/spillway/spillway/internal/test/testserver"
)

func TestAnIncidentWithItsPacksInS3(t *testing.T) {
	t.Parallel()
	n, s := sized[int64](2000, 200_000), postgresStore(t)
	in := newIncident(t, s, n, orders.Spec{Keys: 40, Poison: []int64{900, 1500}})
	in.env = append(in.env, testserver.S3Env(t)...)
	proxy := testserver.NewS3Proxy(t, testserver.S3InNewBucket(t))
	place := proxy.Address
	// outage runs a command while S3 is away, until it has said the words.
	outage := func(words string, args ...string) *process {
		proxy.Set(testserver.S3Away)
		defer proxy.Set(testserver.S3Healthy)
		p := in.start(args...)
		p.until("word of the outage", func() bool { return strings.Contains(p.text(), words) })
		return p
	}
	bucket := testserver.S3Objects(t, place)
	bucket.Configure("lifecycle", `<LifecycleConfiguration><Rule><ID>tidy</ID><Status>Enabled</Status><Filter><Prefix></Prefix></Filter><Expiration><Days>3</Days></Expiration></Rule></LifecycleConfiguration>`)
	poison, held := poisonAndHeld(in)

	wantText(t, in.run(0, in.drain("--pack-to", place, "--dry-run")...).text(), "may not keep the claimed records", "after 3 days")
	require.Empty(t, bucket.List())
	in.run(0, in.drain("--pack-to", place, "--copy-only", "--max-records", "100")...)
	outage("stalled", in.drain("--copy-only")...).wait(0).wantLedger(states{spillway.Unclaimed: n})
	wantText(t, in.run(0, in.drain()...).text(), "may not keep the claimed records")
	require.Zero(t, in.lag())
	var inDatabase int
	must(t, s.open(t).QueryRow("SELECT (SELECT count(*) FROM spillway_records) + count(data) FROM spillway_packs").Scan(&inDatabase))
	require.Zero(t, inDatabase)
	wantText(t, in.run(0, "peek", "--where", `value.sku == "`+orders.NewSKU+`"`).text(), lo.Keys(poison)...)

	outage("The packs cannot be reached", in.replay("--first", "value.quantity > 3", "--tenant", "key")...).wait(3).wantLedger(states{spillway.Dead: 2, spillway.Held: held, spillway.Delivered: n - 2 - held})
	for _, letter := range in.deadLetters() {
		original, shown := poison[letter.ID], in.shown(letter.ID)
		require.True(t, shown.Equal(&original), letter.ID)
	}
	in.service.Fix()
	in.run(0, "dlq", "redrive", "--all", "--to", in.service.URL)
	in.wantStock()
	in.run(0, "verify")

	var status struct {
		Folder string `json:"pack_folder"`
	}
	in.run(0, "status", "--json").decode(&status)
	own := bucket.List()
	in.run(0, "drain", "-b", in.kafka.Addr, "-t", in.topic.Name, "--from", "earliest", "--spill", "other", "--pack-to", place)
	others := lo.OmitByKeys(bucket.List(), lo.Keys(own))
	require.NotEmpty(t, others)
	bucket.Write(filepath.Base(status.Folder)+"/7-ORPHAN.packs", []byte("of a drain that crashed"))
	wantText(t, in.run(2, "purge", "--spill", in.group).text(), "To be deleted", filepath.Base(status.Folder))
	var purged struct{ Objects int }
	in.run(0, "purge", "--spill", in.group, "--yes", "--json").decode(&purged)
	require.Equal(t, len(own)+1, purged.Objects)
	require.Equal(t, others, bucket.List())
	in.run(0, "verify")
}

func TestAPackedSpillIsUndoneAndRelayedAndPruned(t *testing.T) {
	t.Parallel()
	const n = 10_000 // So that each partition fills a block.
	in := newIncident(t, sqliteStore(t), n, orders.Spec{Keys: 400, Size: 1})
	in.run(0, in.drain("--pack-to", "packs", "--write-batch", "500")...)
	objects := func() []string { return lo.Must(filepath.Glob(filepath.Join(in.dir, "packs", "*", "*"))) }
	staged := objects()
	in.dir = t.TempDir() // The spill knows its folder from anywhere.
	folder := filepath.Dir(staged[0])

	in.run(0, "undo", "--yes", "--json").wantLedger(states{spillway.Released: n})
	require.EqualValues(t, n, in.lag())

	relay := in.start(in.relay("--keep", "1ms")...)
	relay.until("all orders", func() bool { return in.service.Counts().Orders == consumed+n })
	relay.until("objects to be deleted", func() bool { return len(lo.Must(os.ReadDir(folder))) < len(staged)/2 })
	relay.signal(syscall.SIGINT)
	relay.wait(130).wantLedger(states{spillway.Delivered: n})
	in.wantStock()
	in.run(0, "verify")
	in.run(0, "purge", "--yes")
	require.NoDirExists(t, folder)
}

func TestWatchDeletesConsumedCopiesFromWithinAPack(t *testing.T) {
	t.Parallel()
	const backlog = 900
	s := newProtectedScene(t)
	s.env = append(s.env, "SPILLWAY_PACK=true")
	s.order(backlog, 50*time.Minute)
	watch := s.watch()
	watch.until("the copy", func() bool { return s.ledger().States[spillway.Unclaimed] == backlog })
	require.True(t, s.ledger().Packed)

	app := s.application()
	eventually(t, "the consumer to take some, and stall", func() bool { return s.poll(app, 20) > 0 })
	app.Close()
	watch.until("those copies to be deleted", func() bool { return s.ledger().States[spillway.Unclaimed] == int64(backlog-len(s.consumed)) })
	s.run(0, "verify")
	s.expire()
	for _, command := range s.awaitNotice(watch, "safe") {
		s.run(0, command...)
	}
	s.wantEachOrderOnce()
}
