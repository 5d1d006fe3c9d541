package cli

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/record/jsonl"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/internal/test/storetest"
	"github.com/spillway/spillway/internal/test/testserver"
)

// deskRig is a store of ten records, where 0 is dead and holds 1 and 2, and 3 is dead; and a target.
type deskRig struct {
	*storeRig
	url     string
	records []spillway.Record

	mu     sync.Mutex
	status int
	sent   []string
}

var deskAtFirst = storetest.Counts{spillway.Dead: 2, spillway.Held: 2, spillway.Pending: 6}

func newDeskRig(t *testing.T) *deskRig {
	r := &deskRig{records: storetest.Orders(0, 0, 10), status: http.StatusOK}
	for i := range 3 {
		r.records[i].Key = []byte("\x1b[2Jkey")
	}
	r.records[0].Value = []byte("\x00\xff\x1b]0;title\a\n")
	r.records[0].Headers = []spillway.Header{{Key: "null\x1b"}, {Key: "empty", Value: []byte{}}}
	r.storeRig = rigOf(t, r.records...)
	at := store.Refs(storetest.Partitions(t, r.spill)[0].ID, []int64{0, 1, 2, 3})
	w := storetest.Replayer(t, r.spill)
	defer w.Leave()
	require.NoError(t, w.Settle(t.Context(), []store.Outcome{
		storetest.DeadOutcome(at[0], "HTTP 422: \x1b[31mbad"), {Ref: at[1], State: spillway.Held}, {Ref: at[2], State: spillway.Held}, storetest.DeadOutcome(at[3], "HTTP 410"),
	}, 0))
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.sent = append(r.sent, req.Header.Get("Spillway-Id"))
		w.WriteHeader(r.status)
	}))
	t.Cleanup(server.Close)
	r.url = server.URL
	return r
}

// dlq runs a dlq command, which must print no control characters, and returns its standard output.
func (r *deskRig) dlq(args []string, code int, words ...string) string {
	r.t.Helper()
	stdout, all := r.streams(append([]string{"dlq"}, args...), code, words...)
	require.NotRegexp(r.t, "[\x00\x1b\a]", all)
	return stdout
}

func (r *deskRig) answer(status int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.status = status
}

func (r *deskRig) wantSent(want string) {
	r.t.Helper()
	r.mu.Lock()
	defer r.mu.Unlock()
	require.Equal(r.t, want, strings.Join(r.sent, " "), "what the target got")
}

func TestDLQListAndShow(t *testing.T) {
	r := newDeskRig(t)
	r.dlq([]string{"list", "--limit", "1"}, 0, "has 2 dead letters", `\x1b[31mbad`, "dlq list --after orders:0:0 --limit 1")
	r.dlq([]string{"list", "--json", "--after", "orders:0:0"}, 0, `{"dead_letters":[{"id":"orders:0:3","class":"rejected","error":"HTTP 410",`, `"attempts":1`)
	r.dlq([]string{"list", "--json", "--where", "offset > 5"}, 0, `{"dead_letters":[],"total":2}`)
	r.dlq([]string{"list", "--where", "value.n == 3"}, 0, "Left out 1 dead letter", "dlq redrive --where 'value.n == 3'")
	r.dlq([]string{"show", "orders:0:0"}, 0, "00 ff 1b 5d 30 3b", `null\x1b: (null)`, "empty: (empty)", "2 later records", "dlq discard orders:0:0")
	r.dlq([]string{"show", "orders:0:0", "--json"}, 0, `"held":["orders:0:1","orders:0:2"]`, `"record":`+string(jsonl.AppendRecord(nil, &r.records[0])))
}

func TestDLQAddDiscardAndRedrive(t *testing.T) {
	r := newDeskRig(t)
	r.dlq([]string{"add", "orders:0:5, orders:0:6\r\n", "--reason", "hangs"}, 0, "Added 2 dead letters.")
	r.dlq([]string{"discard", "--where", `error contains "hangs"`, "--reason", "test orders", "--json"}, 0, `"discarded":2`, `"letters":2`)
	r.dlq([]string{"show", "orders:0:5"}, 0, "discarded", "test orders")
	r.dlq([]string{"redrive", "--all"}, 0, "Redrove 2 dead letters, which frees 2 held records.", "spillway replay --to URL")
	r.dlq([]string{"list"}, 0, "has no dead letters")
	storetest.WantLedger(t, r.spill, storetest.Counts{spillway.Discarded: 2, spillway.Pending: 8})
}

func TestDLQRedriveDeliversOnlyItsKeys(t *testing.T) {
	r := newDeskRig(t)
	redrive := []string{"redrive", "orders:0:0", "--to", r.url, "--json"}
	r.answer(http.StatusUnprocessableEntity)
	r.dlq(redrive, 3, `"died":1`)
	storetest.WantLedger(t, r.spill, deskAtFirst)
	r.dlq([]string{"show", "orders:0:0", "--json"}, 0, `"attempts":2`)

	r.answer(http.StatusOK)
	r.dlq(redrive, 0, `"letters":1,"freed":2`)
	r.wantSent("orders:0:0 orders:0:0 orders:0:1 orders:0:2")
	storetest.WantLedger(t, r.spill, storetest.Counts{spillway.Delivered: 3, spillway.Dead: 1, spillway.Pending: 6})
}

func TestDLQRedriveBehindAnEarlierLetterIsNotDone(t *testing.T) {
	r := newDeskRig(t)
	r.dlq([]string{"add", "orders:0:1"}, 0)
	r.dlq([]string{"redrive", "orders:0:1", "--to", r.url}, 3, "holds 1 record")
	r.wantSent("")
	storetest.WantLedger(t, r.spill, deskAtFirst)
}

func TestDLQRedriveWorksWithTheBudgetSpent(t *testing.T) {
	r := newDeskRig(t)
	r.dlq([]string{"redrive", "orders:0:0", "--to", r.url, "--max-dead", "1"}, 0)
	r.wantSent("orders:0:0 orders:0:1 orders:0:2")
}

func TestDLQRedriveThatStopsPointsToReplay(t *testing.T) {
	r := newDeskRig(t)
	r.answer(http.StatusUnauthorized)
	r.dlq([]string{"redrive", "orders:0:3", "--to", r.url}, 1, "401", "spillway replay --to URL")
	storetest.WantLedger(t, r.spill, storetest.Counts{spillway.Dead: 1, spillway.Held: 2, spillway.Pending: 7})
}

func TestDLQBadInputChangesNothing(t *testing.T) {
	r := newDeskRig(t)
	closed := fmt.Sprintf("http://127.0.0.1:%d/", testserver.FreePort(t))
	r.dlq([]string{"lsit"}, 2, "Did you mean list?")
	r.dlq([]string{"list", "--where", "eror"}, 2, "--where")
	r.dlq([]string{"list", "--limit", "1M"}, 2, "10,000")
	r.dlq([]string{"show"}, 2, "give the ID")
	r.dlq([]string{"show", "1042"}, 2, "topic:partition:offset")
	r.dlq([]string{"add", "orders:0:5", "orders:0:0"}, 1, "orders:0:0 is dead")
	r.dlq([]string{"discard"}, 2, "--all")
	r.dlq([]string{"discard", "--where", ""}, 2, "--all")
	r.dlq([]string{"discard", "orders:0:0", "--all"}, 2, "only one")
	r.dlq([]string{"redrive", "orders:0:0", "orders:0:1", "--to", r.url}, 1, "orders:0:1 is held")
	r.dlq([]string{"redrive", "--all", "--workers", "5"}, 2, "--workers needs --to")
	r.dlq([]string{"redrive", "--all", "--to", ""}, 2, "say where to deliver")
	r.dlq([]string{"redrive", "--all", "--to", closed}, 1, "127.0.0.1")
	r.dlq([]string{"redrive", "--where", "offset > 5", "--to", r.url}, 0, "changed nothing")
	storetest.Replayer(t, r.spill)
	r.dlq([]string{"redrive", "--all", "--to", r.url}, 2, "is running", "Leave out --to")
	r.wantSent("")
	storetest.WantLedger(t, r.spill, deskAtFirst)
}

func TestDLQDiscardsWhatItsDryRunCounted(t *testing.T) {
	r := newDeskRig(t)
	counted := r.dlq([]string{"discard", "--all", "--dry-run"}, 0, "Would discard 2 dead letters", "--as-of")
	mark := regexp.MustCompile(`--as-of\s+(\S+)`).FindStringSubmatch(counted)[1]
	storetest.Kill(t, r.spill, "HTTP 410", 5, 6, 7)
	r.dlq([]string{"discard", "--all", "--as-of", ""}, 2, "--as-of is empty")
	r.dlq([]string{"discard", "--all", "--as-of", mark[:8]}, 2, "Copy the whole word")
	r.dlq([]string{"discard", "--all", "--as-of", mark}, 0, "Discarded 2 dead letters", "Left out 3 dead letters")
	storetest.WantLedger(t, r.spill, storetest.Counts{spillway.Discarded: 2, spillway.Dead: 3, spillway.Pending: 5})
}

func TestARedriveSaysWhatWillNotBeDelivered(t *testing.T) {
	r := newDeskRig(t)
	r.dlq([]string{"add", "orders:0:1"}, 0)
	const held = "1 redriven letter will stay held behind an earlier dead letter of the same key"
	r.dlq([]string{"redrive", "orders:0:1", "--dry-run"}, 0, "No replay is running", held, "orders:0:1 behind orders:0:0 (HTTP 422")
	require.NotContains(t, r.dlq([]string{"redrive", "orders:0:1", "--dry-run", "--to", r.url, "--max-dead", "2"}, 0,
		held, "--max-dead will stop the replay as soon as another record dies: its limit is 2"), "No replay")
	r.dlq([]string{"redrive", "--where", "offset == 1"}, 0, "No replay is running", held)
	r.dlq([]string{"discard", "--where", "offset == 1"}, 0, "changed nothing", "1 has already been redriven", "The latest change was at")
}
