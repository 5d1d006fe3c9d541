package cli

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/test/storetest"
	"github.com/spillway/spillway/internal/test/testserver"
)

// avroRig is a store with one pending Avro order of quantity 0, a registry, and a target that refuses that quantity.
type avroRig struct {
	*deskRig
	registry string
	// outage is how many more calls the registry fails.
	outage atomic.Int32
}

const avroOrder = "\x00\x00\x00\x00\x07\x04A1\x00"

func newAvroRig(t *testing.T) *avroRig {
	r := &avroRig{deskRig: &deskRig{records: storetest.Orders(0, 0, 1)}}
	r.records[0].Value, r.records[0].Headers = []byte(avroOrder), []spillway.Header{{Key: "trace", Value: []byte("1")}}
	r.storeRig = rigOf(t, r.records...)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		_, password, _ := req.BasicAuth()
		switch body, _ := io.ReadAll(req.Body); {
		case req.Method == http.MethodPost:
			r.mu.Lock()
			defer r.mu.Unlock()
			r.sent = append(r.sent, fmt.Sprintf("%q%s", body, req.Header.Values("Spillway-Header")))
			if string(body) == avroOrder {
				http.Error(w, "no quantity", http.StatusUnprocessableEntity)
			}
		case password != "s3cret":
			w.WriteHeader(http.StatusUnauthorized)
		case r.outage.Add(-1) >= 0:
			w.WriteHeader(http.StatusServiceUnavailable)
		default:
			fmt.Fprintf(w, `{"schema":%q}`, `{"type":"record","name":"O","fields":[{"name":"sku","type":"string"},{"name":"qty","type":"int"}]}`)
		}
	}))
	t.Cleanup(server.Close)
	r.url, r.registry = server.URL, "--schema-registry="+strings.Replace(server.URL, "//", "//desk:s3cret@", 1)
	return r
}

func (r *avroRig) replay(code int, args ...string) {
	r.t.Helper()
	require.NotContains(r.t, r.run(append([]string{"replay", "--to", r.url, "--backoff", "5ms"}, args...), code), "s3cret")
}

func TestARegistrysFaultMakesNoDeadLetter(t *testing.T) {
	r := newAvroRig(t)
	r.replay(2, "--decode")
	const filter = `--filter=value.sku == "A1"`
	r.replay(1, "--decode", filter, strings.Replace(r.registry, "s3cret", "s3cret2", 1))
	storetest.WantLedger(t, r.spill, storetest.Counts{spillway.Pending: 1})
	r.outage.Store(10)
	r.replay(0, "--decode", filter, r.registry)
	r.wantSent(`"{\"qty\":0,\"sku\":\"A1\"}"[trace=1]`)
}

func TestDLQReadsAndCorrectsAvro(t *testing.T) {
	r := newAvroRig(t)
	r.replay(3)
	r.dlq([]string{"show", "orders:0:0"}, 0, "00 00 00 00 07 04 41 31", "add --schema-registry")
	said := r.dlq([]string{"show", "orders:0:0", r.registry}, 0, "Avro schema 7", `"sku": "A1"`)
	said += r.dlq([]string{"summary", r.registry, "--where", "value.qty == 0"}, 0, "1 dead letter, with 1 cause", "HTTP 422")
	said += r.dlq([]string{"export", "--format", "csv", r.registry}, 0, `""sku"":""A1""`)
	r.outage.Store(2)
	r.dlq([]string{"show", "orders:0:0", r.registry}, 0, "not decoded", "HTTP 503")
	r.dlq([]string{"discard", r.registry, "--where", "value.qty == 0"}, 1, "HTTP 503")
	r.dlq([]string{"redrive", "--all", "--set", "qty=2"}, 3, "--schema-registry")
	r.dlq([]string{"redrive", "--all", "--set", "qyt=2", r.registry}, 3, "no field qyt")
	r.dlq([]string{"redrive", "--all", "--set", "qty=2", r.registry, "--dry-run", "--to", r.url}, 0, "Would redrive 1", `after   {"qty":2,"sku":"A1"}`)
	r.dlq([]string{"redrive", "--all", "--set", "qty=2", r.registry, "--to", r.url}, 0, "1 with a corrected value")
	r.wantSent(`"\x00\x00\x00\x00\a\x04A1\x00"[trace=1] "\x00\x00\x00\x00\a\x04A1\x04"[trace=1]`)
	r.dlq([]string{"show", "orders:0:0", "--json", r.registry}, 0, `"decoded":{"schema":"Avro schema 7","value":{"qty":0,`, `"decoded_correction":{"schema":"Avro schema 7","value":{"qty":2,`)
	events, err := r.spill.Events(t.Context(), 0, 100)
	said += fmt.Sprint(events)
	if err != nil || strings.Contains(said, "s3cret") {
		t.Fatalf("the secret is out (%v): %s", err, said)
	}
}

func TestDLQImportsItsOwnTopic(t *testing.T) {
	r, k := newAvroRig(t), testserver.Embedded(t)
	topic := k.Topic(t, 1, testserver.AnyRecords())
	r.replay(3, "--dlq-topic", "kafka://"+k.Addr+"/"+topic)
	r.dlq([]string{"redrive", "--all", "--to", "origin"}, 2, "was drained")
	r.dlq([]string{"import", "-b", k.Addr, "-t", topic, "--spill", "orders"}, 2, "must not mix")
	r.dlq([]string{"import", "-b", k.Addr, "-t", topic}, 0, "Imported 1 new dead letter", "dlq summary --spill "+topic)
	r.dlq([]string{"show", topic + ":0:0", "--spill", topic}, 0, "rejected", "HTTP 422", "orders:0:0, read by orders (spillway)")

	mended := tempFile(t, "mended.json", "\uFEFF{\"sku\":\"B\",\r\n\"qty\":1}\r\n")
	r.dlq([]string{"redrive", topic + ":0:0", "--spill", topic, "--value-file", mended, r.registry, "--to", r.url}, 0)
	r.wantSent(`"\x00\x00\x00\x00\a\x04A1\x00"[trace=1] "\x00\x00\x00\x00\a\x02B\x02"[trace=1]`)
}
