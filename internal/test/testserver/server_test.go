package testserver

import (
	"context"
	"errors"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
)

func TestMain(m *testing.M) { os.Exit(Main(m)) }

func withDeadline(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), waitLimit)
	t.Cleanup(cancel)
	return ctx
}

func produce(t *testing.T, k *KafkaServer, topic, value string, opts ...kgo.Opt) {
	t.Helper()
	must(t, k.Client(t, opts...).ProduceSync(withDeadline(t), &kgo.Record{Topic: topic, Value: []byte(value)}).FirstErr())
}

// expect reads a topic's first record, and returns the client that read it.
func expect(t *testing.T, k *KafkaServer, topic, value string, opts ...kgo.Opt) *kgo.Client {
	t.Helper()
	client := k.Client(t, append(opts, kgo.ConsumeTopics(topic))...)
	fetches := client.PollRecords(withDeadline(t), 1)
	must(t, fetches.Err())
	if got := string(fetches.Records()[0].Value); got != value {
		t.Fatalf("read %.20q (%d bytes), want %.20q (%d bytes)", got, len(got), value, len(value))
	}
	return client
}

func TestKafkaRealAndEmbedded(t *testing.T) {
	for name, start := range map[string]func(testing.TB) *KafkaServer{
		"real":     Kafka,
		"embedded": func(t testing.TB) *KafkaServer { return Embedded(t) },
	} {
		t.Run(name+"/large record", func(t *testing.T) {
			k := start(t)
			topic, value := k.Topic(t, 3, AnyRecords()), strings.Repeat("x", 15<<20)
			produce(t, k, topic, value, kgo.ProducerBatchMaxBytes(16<<20), kgo.ProducerBatchCompression(kgo.NoCompression()))
			expect(t, k, topic, value)
		})
		t.Run(name+"/default limits", func(t *testing.T) {
			k := start(t)
			topic := k.Topic(t, 1, nil)
			client := k.Client(t, kgo.ProducerBatchMaxBytes(16<<20), kgo.ProducerBatchCompression(kgo.NoCompression()))
			if err := client.ProduceSync(withDeadline(t), &kgo.Record{Topic: topic, Value: make([]byte, 2<<20)}).FirstErr(); !errors.Is(err, kerr.MessageTooLarge) {
				t.Errorf("a record of 2 MiB got %v, want it refused as too large", err)
			}
			described, err := k.Admin(t).DescribeTopicConfigs(withDeadline(t), topic)
			must(t, err)
			if !slices.ContainsFunc(described[0].Configs, func(c kadm.Config) bool { return c.Key == "retention.ms" && c.MaybeValue() == "604800000" }) {
				t.Error("the topic's retention is not seven days")
			}
		})
		t.Run(name+"/transaction", func(t *testing.T) {
			k := start(t)
			topic := k.Topic(t, 1, nil)
			client := k.Client(t, kgo.TransactionalID(topic))
			for _, commit := range []kgo.TransactionEndTry{kgo.TryAbort, kgo.TryCommit} {
				value := map[kgo.TransactionEndTry]string{kgo.TryAbort: "aborted", kgo.TryCommit: "committed"}[commit]
				must(t, client.BeginTransaction())
				must(t, client.ProduceSync(withDeadline(t), &kgo.Record{Topic: topic, Value: []byte(value)}).FirstErr())
				must(t, client.EndTransaction(withDeadline(t), commit))
			}
			expect(t, k, topic, "committed", kgo.FetchIsolationLevel(kgo.ReadCommitted()))
		})
	}
}

func TestToolSeesAGroupsLag(t *testing.T) {
	k := Kafka(t)
	topic := k.Topic(t, 1, nil)
	produce(t, k, topic, "first")
	produce(t, k, topic, "second")
	member := expect(t, k, topic, "first", kgo.ConsumerGroup(topic), kgo.DisableAutoCommit())
	must(t, member.CommitUncommittedOffsets(withDeadline(t)))

	out := k.Tool(t, "org.apache.kafka.tools.consumer.group.ConsumerGroupCommand",
		"--bootstrap-server", k.Addr, "--describe", "--group", topic)
	if !regexp.MustCompile(topic + ` +0 +1 +2 +1 `).MatchString(out) {
		t.Fatalf("want partition 0 at offset 1 of 2, with lag 1:\n%s", out)
	}
}

func TestKafkaRestartKeepsRecords(t *testing.T) {
	k := Kafka(t)
	topic := k.Topic(t, 1, nil)
	produce(t, k, topic, "kept")
	k.Restart(t)
	expect(t, k, topic, "kept")
}

func query(t *testing.T, url, sql string) (result string) {
	t.Helper()
	ctx := withDeadline(t)
	conn, err := pgx.Connect(ctx, url)
	must(t, err)
	defer conn.Close(ctx)
	results, err := conn.PgConn().Exec(ctx, sql).ReadAll()
	must(t, err)
	return string(results[len(results)-1].Rows[0][0])
}

func TestPostgresDatabasesAreSeparateAndDurable(t *testing.T) {
	for _, url := range []string{Postgres(t), Postgres(t)} {
		got := query(t, url, "CREATE TABLE t (); SELECT current_setting('fsync') || current_setting('synchronous_commit')")
		if got != "onon" {
			t.Errorf("fsync and synchronous_commit are %q, want both on", got)
		}
	}
}

func TestPostgresStopAndStartKeepRows(t *testing.T) {
	p := NewPostgres(t)
	query(t, p.URL, "CREATE TABLE t (v text); INSERT INTO t VALUES ('kept') RETURNING v")
	p.Stop(t)
	if p.exec(withDeadline(t), "SELECT 1") == nil {
		t.Fatal("a stopped server answered")
	}
	p.Start(t)
	if got := query(t, p.URL, "SELECT v FROM t"); got != "kept" {
		t.Fatalf("read %q after the restart", got)
	}
}
