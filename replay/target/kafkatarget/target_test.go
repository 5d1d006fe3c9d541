package kafkatarget_test

import (
	"encoding/hex"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/test/brokertest"
	"github.com/spillway/spillway/internal/test/sourcetest"
	"github.com/spillway/spillway/internal/test/testserver"
	"github.com/spillway/spillway/replay/target"
	"github.com/spillway/spillway/replay/target/kafkatarget"
	"github.com/spillway/spillway/source/kafka"
)

func TestMain(m *testing.M) { os.Exit(testserver.Main(m)) }

// One broker serves all of these, since it takes longer to start than they take to run.
func TestRealKafka(t *testing.T) {
	t.Parallel()
	secured := fmt.Sprint("127.0.0.1:", testserver.FreePort(t))
	b := broker{testserver.NewKafka(t, testserver.KafkaOptions{Listeners: []string{"SASL_PLAINTEXT://" + secured}, Properties: map[string]string{
		"listener.security.protocol.map":                      "CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT,SASL_PLAINTEXT:SASL_PLAINTEXT",
		"sasl.enabled.mechanisms":                             "PLAIN",
		"listener.name.sasl_plaintext.plain.sasl.jaas.config": `org.apache.kafka.common.security.plain.PlainLoginModule required user_app="hunter2";`,

		"authorizer.class.name":          "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
		"allow.everyone.if.no.acl.found": "true",
	}})}
	b.runShared(t)
	t.Run("partitions as Java does", b.testJavaPartitions)
	t.Run("refused records", b.testRefusedRecords)
	t.Run("compression", b.testCompression)
	t.Run("old records", b.testOldRecords)
	t.Run("limits on timestamps", b.testTimestampLimits)
	t.Run("only the right to write", b.testOnlyTheRightToWrite)
	t.Run("rights", b.testRights)
	t.Run("login", func(t *testing.T) { b.testLogin(t, secured) })
	t.Run("broker killed", func(t *testing.T) {
		to := b.target(t, b.Topic(t, 1, nil))
		require.NoError(t, to.Deliver(t.Context(), new(target.Delivery)))
		b.Kill(t, 0)
		for range 2 {
			brokertest.RequireClass(t, spillway.Unavailable, to.Deliver(t.Context(), new(target.Delivery)), b.Addr)
		}
	})
}

func TestEmbeddedBroker(t *testing.T) { broker{testserver.Embedded(t)}.runShared(t) }

func (b broker) runShared(t *testing.T) {
	t.Run("exact records", b.testExactRecords)
	t.Run("headers never pile up", b.testHeaders)
	t.Run("order", b.testOrder)
	t.Run("unknown topic", b.testUnknownTopic)
}

type broker struct{ *testserver.KafkaServer }

func (b broker) target(t *testing.T, topic string) *kafkatarget.Target {
	return newTarget(t, kafka.Connection{Brokers: b.Addrs}, topic)
}

func newTarget(t *testing.T, conn kafka.Connection, topic string) *kafkatarget.Target {
	t.Helper()
	to, err := kafkatarget.New(conn, topic)
	return brokertest.Closing(t, to, err)
}

func (b broker) read(t *testing.T, topic string) []spillway.Record {
	return read(t, kafka.Connection{Brokers: b.Addrs}, topic)
}

func read(t *testing.T, conn kafka.Connection, topic string) (all []spillway.Record) {
	t.Helper()
	s, err := kafka.Open(t.Context(), kafka.Config{Connection: conn})
	require.NoError(t, err)
	defer s.Close()
	partitions, err := s.Partitions(t.Context(), []string{topic})
	require.NoError(t, err)
	for _, p := range partitions {
		records, _ := sourcetest.Read(t, s, p, sourcetest.Whole(p))
		all = append(all, records...)
	}
	return all
}

func deliveries(records []spillway.Record) (batch []*target.Delivery) {
	for _, r := range records {
		batch = append(batch, &target.Delivery{Record: r})
	}
	return batch
}

func deliver(t *testing.T, to target.Batcher, batch []*target.Delivery) {
	t.Helper()
	if errs := to.DeliverBatch(t.Context(), batch); errs != nil {
		t.Fatal(slices.Compact(errs))
	}
}

func noise(n int) []byte {
	b := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{byte(n)}).Read(b)
	return b
}

func (b broker) testExactRecords(t *testing.T) {
	topic := b.Topic(t, 1, testserver.AnyRecords())
	records := append(sourcetest.Awkward(), spillway.Record{Value: noise(10 << 20)})
	for i, millis := range []int64{0, -1, 1, 1_700_000_000_123, 1_700_000_000_123_456, 5, 0} {
		records[i].Timestamp = time.UnixMilli(millis)
	}
	to := b.target(t, topic)
	require.NoError(t, to.Check(t.Context()))
	batch := deliveries(records)
	deliver(t, to, batch)
	for _, d := range batch[:6] {
		require.NoError(t, to.Deliver(t.Context(), d))
	}
	before := time.Now().Truncate(time.Millisecond)
	require.NoError(t, to.Deliver(t.Context(), new(target.Delivery)))

	got := b.read(t, topic)
	sourcetest.Same(t, got, slices.Concat(records, records[:6], []spillway.Record{{}}))
	if at := got[len(got)-1].Timestamp; at.Before(before) || at.After(time.Now()) {
		t.Errorf("a record without a timestamp got %s, want now", at)
	}
}

func (b broker) testHeaders(t *testing.T) {
	topic := b.Topic(t, 1, nil)
	to := b.target(t, topic)
	own := spillway.Header{Key: "trace", Value: []byte("t")}
	record := spillway.Record{Topic: "orders", Partition: 3, Offset: 1042, Headers: []spillway.Header{{Key: "spillway.id"}, own, {Key: "spillway.id"}}}
	for hop := range 3 {
		d := &target.Delivery{Record: record, IdempotencyKey: fmt.Sprint("key-", hop)}
		d.Headers = slices.Clone(record.Headers)
		require.NoError(t, to.Deliver(t.Context(), d))
		sourcetest.Same(t, []spillway.Record{d.Record}, []spillway.Record{record})

		got := b.read(t, topic)[hop:]
		sourcetest.Same(t, got, []spillway.Record{{Headers: []spillway.Header{
			own,
			{Key: "spillway.id", Value: []byte(record.ID().String())},
			{Key: "spillway.idempotency-key", Value: []byte(d.IdempotencyKey)},
		}}})
		record = got[0]
	}
}

func (b broker) testOrder(t *testing.T) {
	topic := b.Topic(t, 12, nil)
	records := make([]spillway.Record, 3000) // several chunks for each partition, and several requests for each round
	value := noise(8 << 10)
	for i := range records {
		records[i] = spillway.Record{Key: fmt.Append(nil, i%200), Value: fmt.Appendf(nil, "%05d%s", i, rotate(value, i))}
	}
	deliver(t, b.target(t, topic), deliveries(records))
	byKey := func(a, b spillway.Record) int { return slices.Compare(a.Key, b.Key) }
	sourcetest.Same(t, slices.SortedStableFunc(slices.Values(b.read(t, topic)), byKey), slices.SortedStableFunc(slices.Values(records), byKey))
}

// rotate returns other bytes for each n, so that they do not compress.
func rotate(b []byte, n int) []byte {
	b = slices.Clone(b)
	for i := range b {
		b[i] += byte(n)
	}
	return b
}

func (b broker) testUnknownTopic(t *testing.T) {
	topic := b.Topic(t, 1, nil)
	to := b.target(t, topic+"s")
	brokertest.RequireClass(t, spillway.Misconfigured, to.Check(t.Context()), "no topic "+topic+"s (it has "+topic)
	brokertest.RequireClass(t, spillway.Misconfigured, to.Deliver(t.Context(), new(target.Delivery)), "no topic")

	// This would fail if the target had created it.
	_, err := b.Admin(t).CreateTopic(t.Context(), 1, 1, nil, topic+"s")
	require.NoError(t, err)
	sourcetest.Await(t, "the new topic to take a record", func() bool { return to.Deliver(t.Context(), new(target.Delivery)) == nil })

	_, err = b.Admin(t).DeleteTopic(t.Context(), topic+"s")
	require.NoError(t, err)
	sourcetest.Await(t, "the deleted topic to stop deliveries", func() bool {
		return spillway.ClassOf(to.Deliver(t.Context(), new(target.Delivery))) == spillway.Misconfigured
	})
}

func (b broker) testJavaPartitions(t *testing.T) {
	topic := b.Topic(t, 13, nil)
	var keys []string
	var records []spillway.Record
	for n := range 200 { // the first key is empty
		keys = append(keys, hex.EncodeToString(noise(n)))
		records = append(records, spillway.Record{Key: noise(n), Value: []byte("go")})
	}
	java := exec.CommandContext(t.Context(), "java", "-XX:TieredStopAtLevel=1", "-cp", b.Classpath(t), "testdata/Produce.java", b.Addr, topic, strings.Join(keys, ","))
	if out, err := java.CombinedOutput(); err != nil {
		t.Fatalf("the Java producer: %v\n%s", err, out)
	}
	to := b.target(t, topic)
	deliver(t, to, deliveries(records))
	for range 40 {
		deliver(t, to, deliveries([]spillway.Record{{}, {Key: []byte{}}}))
	}

	chosen, keyless := map[string]int32{}, map[int32]bool{}
	got := b.read(t, topic)
	for _, r := range got {
		if string(r.Value) == "java" {
			chosen[string(r.Key)] = r.Partition
		}
	}
	for _, r := range got {
		if r.Key == nil {
			keyless[r.Partition] = true
		} else if want := chosen[string(r.Key)]; r.Partition != want {
			t.Errorf("key %x is in partition %d, and Java's in %d", r.Key, r.Partition, want)
		}
	}
	if len(got) != 480 || len(chosen) != 200 || len(keyless) < 2 {
		t.Errorf("%d records, %d of Java's keys, and keyless records in %d partitions", len(got), len(chosen), len(keyless))
	}
}

func (b broker) testRefusedRecords(t *testing.T) {
	topic := b.Topic(t, 1, map[string]string{"max.message.bytes": "10000", "cleanup.policy": "compact"})
	records := sourcetest.Numbered("a", 40)
	for i := range records {
		records[i].Key, records[i].Value = fmt.Append(nil, i), noise(900+i) // together they are too large, too
	}
	records[3].Value = noise(20_000)
	records[4].Value = noise(101 << 20)
	records[17].Key = nil
	records[39].Timestamp = time.Now().AddDate(1, 0, 0)
	refused := map[int]string{3: "max.message.bytes", 4: "too large", 17: "without key", 39: "timestamp"}

	errs := b.target(t, topic).DeliverBatch(t.Context(), deliveries(records))
	var taken []spillway.Record
	for i, r := range records {
		if words, ok := refused[i]; ok {
			brokertest.RequireClass(t, spillway.Rejected, errs[i], words)
		} else {
			require.NoError(t, errs[i])
			taken = append(taken, r)
		}
	}
	sourcetest.Same(t, b.read(t, topic), taken)
}

func (b broker) testRights(t *testing.T) {
	for _, granted := range []kadm.ACLOperation{kadm.OpRead, kadm.OpDescribeConfigs} { // one ACL allows nothing else
		topic := b.Topic(t, 1, nil)
		_, err := b.Admin(t).CreateACLs(t.Context(), kadm.NewACLs().ResourcePatternType(kadm.ACLPatternLiteral).Topics(topic).Allow("User:ANONYMOUS").Operations(granted))
		require.NoError(t, err)
		sourcetest.Await(t, "the ACL to apply", func() bool {
			err = b.target(t, topic).Deliver(t.Context(), new(target.Delivery))
			return err != nil
		})
		brokertest.RequireClass(t, spillway.Misconfigured, err, "lacks the Write right on topic "+topic)
	}
	brokertest.RequireClass(t, spillway.Misconfigured, b.target(t, "__consumer_offsets").Check(t.Context()), "Kafka's own")
}
