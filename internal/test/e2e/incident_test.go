//go:build unix

package e2e

import (
	"context"
	"database/sql"
	"maps"
	"path/filepath"
	"sync/atomic"
	"testing"

	_ "github.com/jackc/pgx/v5/stdlib"
	"github.com/twmb/franz-go/pkg/kgo"
	_ "modernc.org/sqlite"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/demo/orders"
	"github.com/spillway/spillway/internal/test/testserver"
	"github.com/spillway/spillway/source/kafka"
)

const (
	partitions = 8
	// consumed is how many orders the group got through before its backlog.
	consumed = 200
)

// store is a new, empty store.
type store struct {
	// address is the value of --store.
	address string
	// driver and dsn let database/sql read it.
	driver, dsn string
}

func sqliteStore(t *testing.T) store {
	path := filepath.Join(t.TempDir(), "store.db")
	return store{path, "sqlite", "file:" + path + "?mode=ro"}
}

func postgresStore(t *testing.T) store {
	url := testserver.Postgres(t)
	return store{url, "pgx", url}
}

// onEachStore runs a test once for each kind of store, side by side.
func onEachStore(t *testing.T, test func(*testing.T, store)) {
	for name, open := range map[string]func(*testing.T) store{"sqlite": sqliteStore, "postgres": postgresStore} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, open(t))
		})
	}
}

// incident is a group with a backlog of orders on real Kafka, the service that
// takes them, and a shell whose SPILLWAY_STORE is the store.
type incident struct {
	*shell
	kafka   *testserver.KafkaServer
	topic   orders.Topic
	group   string
	service *orders.Service
}

func newIncident(t *testing.T, s store, backlog int64, spec orders.Spec) *incident {
	t.Helper()
	k := testserver.Kafka(t)
	in := &incident{shell: newShell(t), kafka: k}
	in.env = append(in.env, "SPILLWAY_STORE="+s.address)
	in.topic = orders.Topic{Connection: kafka.Connection{Brokers: k.Addrs}, Name: k.Topic(t, partitions, nil), Orders: orders.NewGenerator(spec)}
	in.group = in.topic.Name + "-service"

	var err error
	in.service, err = orders.Serve(testserver.FreePort(t))
	must(t, err)
	t.Cleanup(func() { in.service.Close() })
	must(t, in.topic.Consume(t.Context(), consumed, in.group, in.service.Inventory))
	must(t, in.topic.Produce(t.Context(), backlog, nil))
	return in
}

// drain returns the arguments that drain the group, with --json.
func (in *incident) drain(more ...string) []string {
	return append([]string{"drain", "-b", in.kafka.Addr, "-g", in.group, "--json"}, more...)
}

// replay returns the arguments that replay to the service, with --json.
func (in *incident) replay(more ...string) []string {
	return append([]string{"replay", "--to", in.service.URL, "--json"}, more...)
}

// at has the service call f as it applies the nth order of
// the backlog. The result reports whether it has.
func (in *incident) at(n int64, f func()) (reached func() bool) {
	var done atomic.Bool
	in.service.At(consumed+n, func() {
		f()
		done.Store(true)
	})
	return done.Load
}

// lag returns the group's lag, as the broker has it.
func (in *incident) lag() (lag int64) {
	in.t.Helper()
	admin := in.kafka.Admin(in.t)
	ends, err := admin.ListEndOffsets(context.Background(), in.topic.Name)
	must(in.t, err)
	committed, err := admin.FetchOffsets(context.Background(), in.group)
	must(in.t, err)
	for partition, end := range ends[in.topic.Name] {
		lag += end.Offset - committed[in.topic.Name][partition].At
	}
	return lag
}

// wantStock fails unless the service has applied every order once, in key order.
func (in *incident) wantStock() orders.Counts {
	in.t.Helper()
	counts := in.service.Counts()
	must(in.t, counts.Check(in.topic.Orders.Tally()))
	return counts
}

// states is a ledger. A state that is left out has no record.
type states map[spillway.State]int64

// ledger returns the ledger that a command printed, which must have every state and add up.
func (p *process) ledger() states {
	p.t.Helper()
	var ledger struct {
		Staged int64
		States states
	}
	p.decode(&ledger)
	var sum int64
	for _, state := range spillway.States() {
		n, ok := ledger.States[state]
		if !ok && (state != spillway.Forwarded || p.cmd.Path == testserver.Spillway(p.t)) { // The first release has no such state.
			p.t.Fatalf("the ledger lacks %s: %s", state, p)
		}
		sum += n
	}
	if sum != ledger.Staged {
		p.t.Fatalf("the states add up to %d, not to staged: %s", sum, p)
	}
	maps.DeleteFunc(ledger.States, func(_ spillway.State, n int64) bool { return n == 0 })
	return ledger.States
}

func (p *process) wantLedger(want states) {
	p.t.Helper()
	if got := p.ledger(); !maps.Equal(got, want) {
		p.t.Fatalf("ledger %v, want %v: %s", got, want, p)
	}
}

// open returns the store as a person with plain SQL sees it.
func (s store) open(t *testing.T) *sql.DB {
	db, err := sql.Open(s.driver, s.dsn)
	must(t, err)
	t.Cleanup(func() { db.Close() })
	return db
}

// readTopic returns all the records of a topic, each partition's in order.
func readTopic(t *testing.T, k *testserver.KafkaServer, topic string) (records []spillway.Record) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), patience())
	defer cancel()
	ends, err := k.Admin(t).ListEndOffsets(ctx, topic)
	must(t, err)
	var total int64
	for _, end := range ends[topic] {
		total += end.Offset
	}
	client := k.Client(t, kgo.ConsumeTopics(topic))
	for int64(len(records)) < total {
		fetches := client.PollFetches(ctx)
		must(t, fetches.Err())
		for r := range fetches.RecordsAll() {
			record := spillway.Record{Topic: topic, Partition: r.Partition, Offset: r.Offset, Timestamp: r.Timestamp, Key: r.Key, Value: r.Value}
			for _, h := range r.Headers {
				record.Headers = append(record.Headers, spillway.Header(h))
			}
			records = append(records, record)
		}
	}
	return records
}
