//go:build unix

package e2e

import (
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"slices"
	"strconv"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/test/testserver"
)

func TestAThousandHeadersOnEachRecordStayWithinTheMemoryLimit(t *testing.T) {
	t.Parallel()
	n := sized[int64](6000, 60_000)
	k := testserver.Kafka(t)
	topic := k.Topic(t, 6, nil)
	headers := slices.Repeat([]kgo.RecordHeader{{Key: "h", Value: []byte("v")}}, 1000)
	var records []*kgo.Record
	for i := range n {
		records = append(records, &kgo.Record{Topic: topic, Key: strconv.AppendInt(nil, i, 10), Headers: headers})
	}
	must(t, k.Client(t).ProduceSync(t.Context(), records...).FirstErr())
	rejecter := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(http.StatusUnprocessableEntity)
	}))
	t.Cleanup(rejecter.Close)

	s := newShell(t)
	s.env = append(s.env, "SPILLWAY_STORE="+sqliteStore(t).address)
	s.run(0, "drain", "-b", k.Addr, "-t", topic, "--from", "earliest").measure()
	s.run(0, "verify").measure()
	s.run(3, "replay", "--to", rejecter.URL, "--max-dead", "0", "--max-dead-streak", "0", "--json").measure().wantLedger(states{spillway.Dead: n})
	s.run(0, "dlq", "export", "--out", filepath.Join(t.TempDir(), "letters.jsonl")).measure()
}
