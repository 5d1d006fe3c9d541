//go:build unix

package e2e

import (
	"bytes"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/record/jsonl"
	"github.com/spillway/spillway/internal/test/testserver"
)

const awkwardText = "\x00\xff\x1b[31m\r\u202e\u009b../?'\"$(x) <script> =CMD()"

// copied is a plain copy of a topic of awkward records, each with a key of its own.
type copied struct {
	*shell
	kafka   *testserver.KafkaServer
	records []spillway.Record
}

func copyAwkwardRecords(t *testing.T, s store) *copied {
	k := testserver.Kafka(t)
	topic, awkward := k.Topic(t, 1, testserver.AnyRecords()), []byte(awkwardText)
	records := []*kgo.Record{
		{Key: awkward, Value: awkward, Headers: []kgo.RecordHeader{{Key: "h\x00\x1b[2J", Value: awkward}}},
		{Key: nil, Value: nil},
		{Key: []byte{}, Value: []byte{}},
		{Key: []byte("tombstone"), Headers: []kgo.RecordHeader{{Key: "h", Value: nil}, {Key: "h", Value: []byte{}}, {Key: "", Value: []byte("=")}}},
		{Key: []byte("ключ\n"), Value: []byte("{\"a\":\"\x1b]0;title\a\u202e\"}"), Timestamp: time.UnixMilli(0)},
		{Key: []byte("large"), Value: bytes.Repeat(awkward, 10<<20/len(awkward))},
	}
	producer := k.Client(t, kgo.DefaultProduceTopic(topic), kgo.ProducerBatchMaxBytes(16<<20))
	must(t, producer.ProduceSync(t.Context(), records...).FirstErr())

	c := &copied{shell: newShell(t), kafka: k, records: readTopic(t, k, topic)}
	c.env = append(c.env, "SPILLWAY_STORE="+s.address)
	c.run(0, "drain", "-b", k.Addr, "-t", topic, "--from", "earliest", "--json").measure().wantLedger(states{spillway.Pending: int64(len(records))})
	return c
}

// want fails unless got holds exactly the records, in any order.
func (c *copied) want(where string, got []spillway.Record) {
	c.t.Helper()
	if len(got) != len(c.records) {
		c.t.Errorf("%s has %d records, want %d", where, len(got), len(c.records))
	}
	for _, r := range c.records {
		if !slices.ContainsFunc(got, func(g spillway.Record) bool { return g.Equal(&r) }) {
			c.t.Errorf("%s lacks record %s as it was produced, with key %q", where, r.ID(), r.Key)
		}
	}
}

// inTopic reads a topic that Spillway wrote, and gives each record back its own ID and headers.
func (c *copied) inTopic(topic string) []spillway.Record {
	records := readTopic(c.t, c.kafka, topic)
	for i := range records {
		r := &records[i]
		for j, h := range slices.Backward(r.Headers) {
			if !strings.HasPrefix(h.Key, "spillway.") {
				break
			}
			if r.Headers = r.Headers[:j]; h.Key == "spillway.id" {
				id, err := spillway.ParseID(string(h.Value))
				must(c.t, err)
				r.Topic, r.Partition, r.Offset = id.Topic, id.Partition, id.Offset
			}
		}
	}
	return records
}

func TestFileTargetKeepsEveryByte(t *testing.T) {
	t.Parallel()
	onEachStore(t, func(t *testing.T, s store) {
		c := copyAwkwardRecords(t, s)
		c.run(0, "replay", "--to", "file:out.jsonl")
		file, err := os.ReadFile(filepath.Join(c.dir, "out.jsonl"))
		must(t, err)
		var got []spillway.Record
		for line := range bytes.Lines(file) {
			r, err := jsonl.ParseRecord(line)
			must(t, err)
			got = append(got, r)
		}
		c.want("the file", got)
	})
}

func TestDeadLettersKeepEveryByte(t *testing.T) {
	t.Parallel()
	onEachStore(t, func(t *testing.T, s store) {
		c := copyAwkwardRecords(t, s)
		var requests sync.Map
		rejecter := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			body, _ := io.ReadAll(r.Body)
			key, _ := url.PathUnescape(r.Header.Get("Spillway-Key"))
			requests.Store(r.Header.Get("Spillway-Id"), [2]string{key, string(body)})
			http.Error(w, awkwardText, http.StatusBadRequest)
		}))
		defer rejecter.Close()

		deadTopic := c.kafka.Topic(t, 1, testserver.AnyRecords())
		printed := []*process{c.run(3, "replay", "--to", rejecter.URL, "--dlq-topic", deadTopic), c.run(0, "status"), c.run(0, "dlq", "list")}
		var inTable []spillway.Record
		for _, r := range c.records {
			id := r.ID().String()
			if request, _ := requests.Load(id); request != [2]string{string(r.Key), string(r.Value)} {
				t.Errorf("the request for %s did not hold its key and value", id)
			}
			inTable, printed = append(inTable, c.shown(id)), append(printed, c.run(0, "dlq", "show", id))
		}
		c.want("the dead-letter table", inTable)
		c.want("the dead-letter topic", c.inTopic(deadTopic))
		wantText(t, printed[3].text(), `\x1b[31m`)
		for _, p := range printed {
			if !utf8.ValidString(p.text()) || strings.ContainsFunc(p.text(), steersTerminal) {
				t.Errorf("%v printed raw bytes: %.2000q", p.cmd.Args[1:], p.text())
			}
		}
	})
}

func TestKafkaTargetKeepsEveryByte(t *testing.T) {
	t.Parallel()
	onEachStore(t, func(t *testing.T, s store) {
		c := copyAwkwardRecords(t, s)
		topic := c.kafka.Topic(t, 3, testserver.AnyRecords())
		c.run(0, "replay", "--to", "kafka://"+c.kafka.Addr+"/"+topic).measure()
		c.want("the topic", c.inTopic(topic))
	})
}

func steersTerminal(r rune) bool {
	return r != '\n' && unicode.IsControl(r) || unicode.Is(unicode.Bidi_Control, r)
}
