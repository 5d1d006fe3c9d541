//go:build unix

package e2e

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/dlq"
	"github.com/spillway/spillway/internal/test/testserver"
)

// foreignDesk is a topic of orders, an application that writes the bad ones to topic-dlt, and a shell.
type foreignDesk struct {
	*shell
	kafka      *testserver.KafkaServer
	topic, dlt string
	client     *kgo.Client
	// bad holds the orders that the application cannot take.
	bad  []*kgo.Record
	sent int
}

func newForeignDesk(t *testing.T, s store) *foreignDesk {
	k := testserver.Kafka(t)
	d := &foreignDesk{shell: newShell(t), kafka: k, topic: k.Topic(t, 3, nil), client: k.Client(t, kgo.RecordPartitioner(keyOrGiven{}))}
	d.env, d.dlt = append(d.env, "SPILLWAY_STORE="+s.address), d.topic+"-dlt"
	k.CreateTopic(t, d.dlt, 3, nil)
	return d
}

// keyOrGiven puts a key where Java would, and a record without one in the partition that it names.
type keyOrGiven struct{}

func (keyOrGiven) ForTopic(string) kgo.TopicPartitioner { return keyOrGiven{} }
func (keyOrGiven) RequiresConsistency(*kgo.Record) bool { return true }
func (keyOrGiven) Partition(r *kgo.Record, n int) int {
	if r.Key == nil {
		return int(r.Partition)
	}
	return kgo.StickyKeyPartitioner(nil).ForTopic(r.Topic).Partition(r, n)
}

// produce writes orders. Of each four, two have no quantity and one is not JSON; every fifth has no key.
func (d *foreignDesk) produce(n int) {
	for range n {
		i := d.sent
		d.sent++
		r := &kgo.Record{Topic: d.topic, Partition: int32(i % 3), Headers: []kgo.RecordHeader{{Key: "trace", Value: fmt.Append(nil, i)}}}
		if i%5 != 0 {
			r.Key = fmt.Append(nil, "customer-", i%7)
		}
		r.Value = fmt.Appendf(nil, []string{`{"n":%d,"qty":1}`, `{"n":%d,"qty":0}`, `{"n":%d,"qty":0}`, `<order n="%d"/>`}[i%4], i)
		must(d.t, d.client.ProduceSync(d.t.Context(), r).FirstErr())
		if i%4 != 0 {
			d.bad = append(d.bad, r)
		}
	}
}

func (d *foreignDesk) ends(topic string) (ends map[int32]kgo.Offset, total int) {
	listed, err := d.kafka.Admin(d.t).ListEndOffsets(d.t.Context(), topic)
	must(d.t, err)
	ends = map[int32]kgo.Offset{}
	for partition, end := range listed[topic] {
		ends[partition], total = kgo.NewOffset().At(max(0, end.Offset)), total+int(end.Offset)
	}
	return ends, total
}

// java compiles and starts a class of testdata/java. It ends when its standard input does.
func (d *foreignDesk) java(classpath, class string, args ...string) (awaitLetters, stop func()) {
	classpath += string(os.PathListSeparator) + d.dir
	if out, err := exec.Command("javac", "-J-XX:TieredStopAtLevel=1", "-J-XX:+UseSerialGC", "-proc:none", "-cp", classpath, "-d", d.dir, "testdata/java/"+class+".java").CombinedOutput(); err != nil {
		d.t.Fatalf("compile %s: %v\n%s", class, err, out)
	}
	var log output
	cmd := exec.Command("java", append([]string{"-Xmx256m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-XX:-UsePerfData", "-cp", classpath, class}, args...)...)
	cmd.Stdout, cmd.Stderr = &log, &log
	input, err := cmd.StdinPipe()
	must(d.t, err)
	must(d.t, cmd.Start())
	ended := make(chan struct{})
	go func() {
		_ = cmd.Wait() // An early end fails awaitLetters.
		close(ended)
	}()
	stop = func() {
		input.Close()
		<-ended
	}
	d.t.Cleanup(func() {
		if stop(); d.t.Failed() {
			d.t.Log(log.String()[max(0, len(log.String())-6000):])
		}
	})
	admin := d.kafka.Admin(d.t)
	return func() {
		eventually(d.t, class+"'s dead letters", func() bool {
			select {
			case <-ended:
				d.t.Fatalf("%s has ended", class)
			default:
			}
			var total int64
			listed, _ := admin.ListEndOffsets(d.t.Context(), d.dlt) // A new topic has no leader at first.
			for _, end := range listed[d.dlt] {
				total += end.Offset
			}
			return total >= int64(len(d.bad))
		})
	}, stop
}

func (d *foreignDesk) wantImported(letters int64, args ...string) {
	d.t.Helper()
	var out struct{ Import dlq.Imported }
	if d.run(0, append([]string{"dlq", "import", "--json"}, args...)...).decode(&out); out.Import.Letters != letters || out.Import.Unexplained != 0 {
		d.t.Fatalf("imported %+v, want %d letters, each with its error", out.Import, letters)
	}
}

// check imports what the application writes, groups it, and redrives it to the topic that it came from.
func (d *foreignDesk) check(writer, notJSON string, awaitLetters, stop func()) {
	t := d.t
	d.produce(40)
	awaitLetters()
	d.wantImported(30, "-b", d.kafka.Addr, "-t", d.dlt)
	d.wantImported(0, "-b", d.kafka.Addr, "-t", d.dlt)
	d.produce(20)
	awaitLetters()
	stop()
	d.wantImported(15, "--spill", d.dlt)

	var sum dlq.Summary
	d.run(0, "dlq", "summary", "--json").decode(&sum)
	if len(sum.Causes) != 2 || sum.Causes[0].Count != 30 || sum.Causes[1].Count != 15 {
		t.Fatalf("want causes of 30 and 15 letters, got %+v", sum)
	}
	wantText(t, sum.Causes[0].Text, "java.lang.IllegalStateException: no quantity at offset #")
	wantText(t, sum.Causes[1].Text, notJSON)
	shown := d.run(0, "dlq", "show", sum.Causes[0].Example.ID.String()).text()
	t.Log(d.run(0, "dlq", "summary").text(), shown)
	wantText(t, shown, "origin     "+d.topic+":", "("+writer+")", `"qty": 0`, "--to origin")

	ends, before := d.ends(d.topic)
	d.run(0, "dlq", "redrive", "--all", "--to", "origin", "--dry-run")
	d.run(0, "dlq", "redrive", "--all", "--to", "origin")
	d.wantImported(0, "--spill", d.dlt)
	if _, after := d.ends(d.topic); after-before != len(d.bad) {
		t.Fatalf("the topic grew by %d records, want %d", after-before, len(d.bad))
	}
	ctx, cancel := context.WithTimeout(t.Context(), patience())
	defer cancel()
	var back []*kgo.Record
	for reader := d.kafka.Client(t, kgo.ConsumePartitions(map[string]map[int32]kgo.Offset{d.topic: ends})); len(back) < len(d.bad); {
		fetches := reader.PollFetches(ctx)
		must(t, fetches.Err())
		back = append(back, fetches.Records()...)
	}
	// The order to keep is the dead-letter topic's: Connect writes a batch's unreadable records before those that its sink reports.
	place := map[string]int64{}
	for _, r := range readTopic(t, d.kafka, d.dlt) {
		place[string(r.Value)] = r.Offset
	}
	slices.SortStableFunc(d.bad, func(a, b *kgo.Record) int { return int(place[string(a.Value)] - place[string(b.Value)]) })
	if got, want := byKey(back), byKey(d.bad); !slices.Equal(got, want) {
		t.Fatalf("came back:\n%s\nwant:\n%s", strings.Join(got, "\n"), strings.Join(want, "\n"))
	}
}

// byKey describes records, in their order within each key. Records without a key have no order.
func byKey(records []*kgo.Record) (lines []string) {
	group := func(r *kgo.Record) string {
		if r.Key == nil {
			return string(r.Value)
		}
		return string(r.Key)
	}
	for _, r := range slices.SortedStableFunc(slices.Values(records), func(a, b *kgo.Record) int { return strings.Compare(group(a), group(b)) }) {
		own := slices.DeleteFunc(slices.Clone(r.Headers), func(h kgo.RecordHeader) bool { return h.Key == "spillway.id" || h.Key == "spillway.idempotency-key" })
		lines = append(lines, fmt.Sprintf("partition %d key %q value %s headers %s", r.Partition, r.Key, r.Value, own))
	}
	return lines
}

func TestSpringsDeadLettersAreImportedGroupedAndRedriven(t *testing.T) {
	t.Parallel()
	jars := testserver.Jars(t, "spring", "org.springframework.kafka:spring-kafka:4.2.0", "org.apache.kafka:kafka-clients:4.4.0")
	d := newForeignDesk(t, sqliteStore(t))
	await, stop := d.java(jars, "SpringOrders", d.kafka.Addr, d.topic)
	d.check("spring", "java.lang.IllegalArgumentException: order at # is not JSON", await, stop)
}

func TestStreamsDeadLettersAreImportedGroupedAndRedriven(t *testing.T) {
	t.Parallel()
	d := newForeignDesk(t, sqliteStore(t))
	await, stop := d.java(testserver.Jars(t, "streams", "org.apache.kafka:kafka-streams:4.4.0"), "StreamsOrders", d.kafka.Addr, d.topic, d.dir)
	d.check("streams", "java.lang.IllegalArgumentException: order at # is not JSON", await, stop)
}

func TestHomeMadeDeadLettersNeedOnlyExpressions(t *testing.T) {
	t.Parallel()
	d := newForeignDesk(t, sqliteStore(t))
	for i, from := range []string{d.topic + ":2", d.topic + ":2", d.topic + ":2", "gone", "", d.topic} {
		r := &kgo.Record{Topic: d.dlt, Key: fmt.Append(nil, "k", i), Value: fmt.Appendf(nil, `{"why":"no sku %d"}`, i), Headers: []kgo.RecordHeader{{Key: "from", Value: []byte(from)}}}
		if from == d.topic {
			r.Value = fmt.Appendf(nil, `{"why":"too long","pad":%q}`, strings.Repeat("x", 5000))
			r.Headers[0].Value = []byte(d.kafka.Topic(t, 1, map[string]string{"max.message.bytes": "100"}))
		}
		must(t, d.client.ProduceSync(t.Context(), r).FirstErr())
	}
	wantText(t, d.run(0, "dlq", "import", "-b", d.kafka.Addr, "-t", d.dlt).text(), "--error", "--origin")
	wantText(t, d.run(0, "dlq", "summary").text(), "--to URL")
	d.run(2, "dlq", "import", "--spill", d.dlt, "--origin", "orders")
	wantText(t, d.run(0, "dlq", "import", "--spill", d.dlt, "--error", "value.why", "--origin", "headers.from").text(), "6 earlier ones")
	causes := func() (all []string) {
		var sum dlq.Summary
		d.run(0, "dlq", "summary", "--json").decode(&sum)
		for _, c := range sum.Causes {
			all = append(all, fmt.Sprint(c.Count, " ", c.Text))
		}
		return all
	}
	if got := causes(); !slices.Equal(got, []string{"5 no sku #", "1 too long"}) {
		t.Fatalf("the causes are %q", got)
	}
	wantText(t, d.run(3, "dlq", "redrive", "--all", "--to", "origin").text(), "Left out 2 dead letters")
	if got := causes(); !slices.Equal(got, []string{"2 no sku #", "1 too long"}) {
		t.Fatalf("the letters that could not be sent have the causes %q, and not their own", got)
	}
	back := readTopic(t, d.kafka, d.topic)
	if len(back) != 3 || slices.ContainsFunc(back, func(r spillway.Record) bool { return r.Partition != 2 || len(r.Headers) != 3 }) {
		t.Fatalf("want 3 records in partition 2, with their own header and Spillway's two, got %+v", back)
	}
}

func TestAWrappedLetterGoesBackToTheOriginThatItsWrapperNames(t *testing.T) {
	t.Parallel()
	d := newForeignDesk(t, sqliteStore(t))
	line := fmt.Sprintf(`{"topic":"failed","partition":0,"offset":0,"ts":%d,"key":"2","payload":%q,`+
		`"headers":["original_consumer_group","app","original_offset","9","original_key","customer-7"]}`,
		time.Now().UnixMilli(), `{"topic":"`+d.topic+`","payload":{"topic":"`+d.dlt+`"}}`)
	must(t, os.WriteFile(filepath.Join(d.dir, "dump.json"), []byte(line), 0o644))
	d.run(0, "dlq", "import", "dump.json", "--spill", "copy")
	d.run(0, "dlq", "redrive", "--spill", "copy", "--all", "--to", "file:out.jsonl")
	out, err := os.ReadFile(filepath.Join(d.dir, "out.jsonl"))
	must(t, err)
	wantText(t, string(out), `"key":"customer-7"`)

	d.run(0, "dlq", "import", "dump.json")
	wantText(t, d.run(0, "dlq", "import", "--spill", "imported", "--origin", "value.topik").text(), "--origin failed on 1 dead letter")
	d.run(0, "dlq", "import", "--spill", "imported", "--origin", "value.topic")
	d.run(0, "dlq", "redrive", "--spill", "imported", "--all", "--value", "value.payload", "--to", "origin", "-b", d.kafka.Addr)
	if back := readTopic(t, d.kafka, d.topic); len(back) != 1 || string(back[0].Key)+string(back[0].Value) != `customer-7{"topic":"`+d.dlt+`"}` {
		t.Fatalf("want the payload under its original key, got %+v", back)
	}
}

func TestConnectsDeadLettersAreImportedGroupedAndRedriven(t *testing.T) {
	t.Parallel()
	d := newForeignDesk(t, postgresStore(t))
	write := func(name string, lines ...string) string {
		path := filepath.Join(d.dir, name)
		must(t, os.MkdirAll(filepath.Dir(path), 0o755))
		must(t, os.WriteFile(path, []byte(strings.Join(lines, "\n")), 0o644))
		return path
	}
	write("META-INF/services/org.apache.kafka.connect.sink.SinkConnector", "OrderSink")
	// Kafka's tools bring Connect's runtime with them.
	await, stop := d.java(d.kafka.Classpath(t), "OrderSink",
		write("worker.properties", "bootstrap.servers="+d.kafka.Addr, "plugin.discovery=service_load", "offset.storage.file.filename="+filepath.Join(d.dir, "offsets"),
			fmt.Sprint("listeners=http://127.0.0.1:", testserver.FreePort(t)), "key.converter=org.apache.kafka.connect.storage.StringConverter",
			"value.converter=org.apache.kafka.connect.json.JsonConverter", "value.converter.schemas.enable=false"),
		write("sink.properties", "name="+d.topic, "connector.class=OrderSink", "topics="+d.topic, "errors.tolerance=all", "errors.deadletterqueue.topic.name="+d.dlt,
			"errors.deadletterqueue.topic.replication.factor=1", "errors.deadletterqueue.context.headers.enable=true"))
	d.check("connect", "JsonParseException: Unexpected character", await, stop)
}
