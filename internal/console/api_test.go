package console

import (
	"context"
	"errors"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/dlq"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/internal/test/storetest"
)

func TestAStoreThatDoesNotExistYet(t *testing.T) {
	r := newRig(t, Access{})
	r.want(r.do("/api/v1/spills", ""), 200, `"exists":false`, `"spills":[]`)
	r.want(r.do(api, ""), 404, `"no_spill"`)
	r.want(r.do(api+"/pause", `{"confirm":true}`), 404)
	if _, err := os.Stat(r.path); !errors.Is(err, os.ErrNotExist) {
		t.Fatalf("the console made the store: %v", err)
	}
	r.fill()
	r.want(r.do("/api/v1/spills", ""), 200, `"exists":true`, `"staged":10`, `"dead":4`)
}

func TestDeadLetters(t *testing.T) {
	r := newRig(t, Access{})
	sp := r.fill()
	var summary dlq.Summary
	r.get(api+"/causes", &summary)
	if len(summary.Causes) != 2 || summary.Causes[0].Count != 3 {
		t.Fatalf("causes: %+v", summary)
	}
	cause := summary.Causes[0].ID
	r.want(r.do(api+"/dead-letters?limit=2&cause="+cause, ""), 200, `"orders:0:0"`, `"next_after":"orders:0:1"`)
	var rest dlq.Page
	r.get(api+"/dead-letters?after=orders:0:1&cause="+cause, &rest)
	if len(rest.Letters) != 1 || rest.Letters[0].ID.Offset != 2 {
		t.Errorf("the second page: %+v", rest)
	}
	r.want(r.do(api+"/dead-letters/orders:0:3?exact=true", ""), 200, `"value":"{\"n\":3}"`, `"form":"json"`, "bad address")
	r.want(r.do(api+"/dead-letters/orders:0:9", ""), 409, "is pending")
	for _, query := range []string{"limit=-1", "limit=1001", "after=7", "cause=x", "where=%28", "couse=" + cause} {
		r.want(r.do(api+"/dead-letters?"+query, ""), 400, `"bad_request"`)
	}

	r.want(r.do(api+"/redrive", `{"confirm":true,"by":"on call","cause":"`+cause+`"}`), 200, `"letters":3`)
	r.want(r.do(api+"/discard", "\ufeff"+`{"confirm":true,"ids":["orders:0:3"],"reason":"a test order"}`+"\r\n"), 200, `"letters":1`)
	storetest.WantLedger(t, sp, storetest.Counts{spillway.Pending: 9, spillway.Discarded: 1})
	r.want(r.do(api+"/events", ""), 200, `Redrove 3 dead letters (cause \"no stock for order #\", `+cause+").", `"on call at 127.0.0.1, through the console of `,
		"Reason: a test order.", `"someone at 127.0.0.1`, `"command":"spillway serve"`)
}

func TestPauseResumeAndTune(t *testing.T) {
	r := newRig(t, Access{})
	sp := r.fill()
	storetest.Replayer(t, sp)
	r.want(r.do(api+"/pause", `{"confirm":true}`), 200, `"paused":true`)
	r.want(r.do(api+"/tune", `{"confirm":true,"rate":50,"slow_call_seconds":2.5}`), 200)
	r.want(r.do(api+"/tune", `{"confirm":true,"workers":8}`), 200)
	r.want(r.do(api+"/tune", `{"confirm":true,"slow_call_seconds":1e300}`), 400)
	r.want(r.do(api, ""), 200, `"tuning":{"rate":50,"workers":8,"slow_call_seconds":2.5}`)
	r.want(r.do(api+"/resume", `{"confirm":true}`), 200, `"paused":false`)
	r.want(r.do(api+"/events", ""), 200, "Paused replay.", "Tuned replay to 50/s, 8 workers, and a slow call of 2.5s.", "Resumed replay.")
}

func TestPrioritiesAreSetWithoutAReplay(t *testing.T) {
	r := newRig(t, Access{})
	r.fill()
	r.want(r.do(api+"/tune", `{"confirm":true,"priorities":{"first":["offset == 1"],"fresh_first":true,"max_age":"1h","retry_dead":"5m, 1h"}}`), 200,
		`"priorities":"--first 'offset == 1' --fresh-first --max-age 1h --retry-dead 5m,1h"`)
	for _, wrong := range []string{`{}`, `{"first":["offset +"]}`, `{"max_age":"1"}`, `{"retry_dead":"0"}`, `{"tenants":"key"}`} {
		r.want(r.do(api+"/tune", `{"confirm":true,"priorities":`+wrong+`}`), 400)
	}
	r.want(r.do(api+"/tune", `{"confirm":true,"priorities":{"first":[],"tenant":"key","max_age":""}}`), 200)
	r.want(r.do(api, ""), 200, `"priorities":{"first":[],"fresh_first":true,"tenant":"key","max_age":"","retry_dead":"5m,1h"}`, `"retry_dead_seconds":[300,3600]`)
	r.want(r.do(api+"/events", ""), 200, "with --fresh-first --tenant key --retry-dead 5m,1h.")
}

func TestABrokerThatIsAwayGivesNoLag(t *testing.T) {
	r := newRig(t, Access{})
	_, err := store.Of(r.store).Create(t.Context(), spillName, "orders", "127.0.0.1:1")
	require.NoError(t, err)
	for deadline := time.Now().Add(time.Minute); strings.Contains(r.do(api+"/lag", "").Body.String(), "measuring") && time.Now().Before(deadline); {
		time.Sleep(10 * time.Millisecond)
	}
	r.want(r.do(api+"/lag", ""), 200, `"state":"unavailable"`, "no broker answers", `"report":null`, `"lag":null`)
}

func TestTheHistoryOfLagKeepsItsSpan(t *testing.T) {
	var history []lagPoint
	for i := range int64(3 * lagPoints) {
		history = append(downsample(history), lagPoint{At: time.Unix(i, 0)})
	}
	if len(history) != lagPoints || history[0].At.Unix() != 0 || history[lagPoints-100].At.Unix() != 3*lagPoints-100 {
		t.Errorf("%d points, from %v", len(history), history[0].At)
	}
}

type decoder func() (any, bool, error)

func (d decoder) Decode(context.Context, *spillway.Record) (any, bool, error) { return d() }

func TestHowValuesAreShown(t *testing.T) {
	deep := strings.Repeat("[", 5000) + strings.Repeat("]", 5000)
	for value, want := range map[string]shown{
		"":                              {Form: "text"},
		"a\u202eb\n\x1b":                {Form: "text", Text: `a\u202eb` + "\n" + `\x1b`},
		`{"z":9007199254740993,"a":1}`:  {Form: "json", Text: "{\n  \"z\": 9007199254740993,\n  \"a\": 1\n}"},
		"\xff":                          {Form: "binary", Text: "00000000  ff" + strings.Repeat(" ", 48) + "|.|\n"},
		deep:                            {Form: "json", Text: deep},
		"a\n\tat b\tc":                  {Form: "text", Text: "a\n\tat b" + `\tc`},
		strings.Repeat("€", shownValue): {Form: "text", Text: strings.Repeat("€", shownValue/3), Cut: true},
		strings.Repeat("x", 1<<20):      {Form: "text", Text: strings.Repeat("x", shownValue), Cut: true},
	} {
		want.Size = len(value)
		if got := showValue(t.Context(), &spillway.Record{Value: []byte(value)}, nil); got != want {
			t.Errorf("%.40q is shown as %s %.100q", value, got.Form, got.Text)
		}
	}
	framed := &spillway.Record{Value: []byte{0, 0, 0, 0, 1, 2}}
	if got := showValue(t.Context(), framed, decoder(func() (any, bool, error) { return []string{"<b>"}, true, nil })); got.Form != "decoded" || got.Text != "[\n  \"<b>\"\n]" {
		t.Errorf("decoded: %+v", got)
	}
	if got := showValue(t.Context(), framed, decoder(func() (any, bool, error) { return nil, false, errors.New("no registry") })); got.Form != "binary" || got.Note != "not decoded: no registry" {
		t.Errorf("not decoded: %+v", got)
	}
}
