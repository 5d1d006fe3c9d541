package cli

import (
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/dlq"
	"github.com/spillway/spillway/internal/test/storetest"
)

func TestMistypedFilterExits3AndTheCorrectedOneWorks(t *testing.T) {
	r := newStoreRig(t)
	mistyped := []string{"replay", "--to", r.to, "--filter", "value.N == 3", "--limit", "10"}
	r.says(r.run(append(mistyped, "--dry-run"), 3), "reads value.N", "Did you mean value.n?")
	r.says(r.run(mistyped, 3), "reads value.N", "Did you mean value.n?")
	r.run(append(mistyped, "--json"), 3, `"stopped":"missing_field"`)
	storetest.WantLedger(t, r.spill, storetest.Counts{spillway.Pending: 10})
	r.says(r.run([]string{"status"}, 0), "Did you mean value.n?")
	r.run([]string{"replay", "--to", r.to, "--filter", "value.n == 3"}, 0, "Delivered 1 record ")
}

func TestFilterThatPassesNothingSaysHowToUndoIt(t *testing.T) {
	r := newStoreRig(t)
	r.says(r.run([]string{"replay", "--to", r.to, "--filter", "value.n > 99"}, 0), "The filter has passed no record", "--include filtered")
}

func TestReplayBesideARedriveExits0WhenAllIsDelivered(t *testing.T) {
	r := newStoreRig(t)
	desk, err := dlq.Open(t.Context(), r.store, "")
	require.NoError(t, err)
	var fixed atomic.Bool
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		switch body, _ := io.ReadAll(req.Body); {
		case string(body) == `{"n":3}` && !fixed.Swap(true):
			w.WriteHeader(http.StatusUnprocessableEntity)
		case string(body) == `{"n":9}`: // This call keeps the replay running until the redrive.
			for ; req.Context().Err() == nil; time.Sleep(20 * time.Millisecond) {
				if result, err := desk.Redrive(req.Context(), dlq.Selection{All: true}); err != nil || result.Letters > 0 {
					return
				}
			}
		}
	}))
	defer server.Close()
	r.says(r.run([]string{"replay", "--to", server.URL}, 0),
		"Delivered 10 records", "1 became a dead letter, and has since been redriven or discarded", "Every staged record is settled", "10 of 10")
}

func TestStatusAndReportSayWhyTheLastReplayStopped(t *testing.T) {
	r := newStoreRig(t)
	var status atomic.Int64
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		http.Error(w, req.Header.Get("Authorization")+" "+req.URL.String(), int(status.Load()))
	}))
	defer server.Close()
	replay := []string{"replay", "--to", server.URL + "/?token=hush-in-the-query", "--header", "Authorization: Bearer hush-in-a-header", "--backoff", "10ms"}
	shown := func(phrases ...string) (all string) {
		t.Helper()
		for _, args := range [][]string{{"status"}, {"status", "--json"}, {"report", "--out", "-"}} {
			output := strings.ReplaceAll(r.run(args, 0), `\`, "") // Markdown escapes punctuation.
			r.says(output, phrases...)
			all += output
		}
		return all
	}

	status.Store(http.StatusUnauthorized)
	r.run(replay, 1)
	if all := shown("stopped on an error", "HTTP 401", "check the credentials", "Fix that") + r.run([]string{"audit", "--json"}, 0); strings.Contains(all, "hush") {
		t.Fatal("a secret has reached the store")
	}
	r.run([]string{"status", "--json"}, 0, `"last_replay":{"reason":"error"`)

	status.Store(http.StatusServiceUnavailable)
	r.run(append(replay, "--max-outage", "100ms"), 3)
	shown("--max-outage", "HTTP 503", "when the target is back")

	status.Store(http.StatusOK)
	r.run(append(replay, "--limit", "2"), 0)
	shown("stopped at --limit", "without --limit")

	r.run(replay, 0)
	if strings.Contains(shown("Every staged record is settled"), "The last replay") {
		t.Fatal("an old stop is still shown")
	}
}

func TestReportDoesNotWriteThroughALinkWithoutForce(t *testing.T) {
	r := newStoreRig(t)
	out := filepath.Join(t.TempDir(), "report.md")
	require.NoError(t, os.Symlink(filepath.Join(t.TempDir(), "elsewhere.md"), out))
	r.run([]string{"report", "--out", out}, 2, "exists")
	r.run([]string{"report", "--out", out, "--force"}, 0)
}

func TestReportDoesNotCallDegradedRecordsSettled(t *testing.T) {
	r := newStoreRig(t)
	r.degrade(4)
	r.run([]string{"replay", "--to", r.to}, 0)
	if output := r.run([]string{"report", "--out", "-"}, 0, "1 degraded"); strings.Contains(output, "Every staged record is settled") {
		t.Fatal("a record that the target has not seen is called settled")
	}
}

func TestRecordsThatDieUnsentAreNotBlamedOnTheTarget(t *testing.T) {
	r := newStoreRig(t)
	replay := r.run([]string{"replay", "--to", r.to, "--unique-key", `int("x" + string(value.n))`, "--max-dead-streak", "3"}, 3)
	for _, output := range []string{replay, r.run([]string{"status"}, 0)} {
		r.says(output, "Check --decode, the schemas and the expressions")
	}
}
