package notify

import (
	"context"
	"encoding/json"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"
	"unicode/utf8"

	"github.com/samber/lo"
	"github.com/stretchr/testify/require"
)

const (
	secretPath = "/services/hush_in_the_path"
	routingKey = "hush0123456789abcdef0123456789ab"
)

// posted returns what a server is sent for n.
func posted(t *testing.T, path string, n Notice) (body map[string]any) {
	t.Helper()
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		if req.Method != http.MethodPost || req.Header.Get("Content-Type") != "application/json" || json.NewDecoder(req.Body).Decode(&body) != nil {
			w.WriteHeader(http.StatusBadRequest)
		}
	}))
	defer server.Close()
	hook, err := New(Config{URL: server.URL + path, RoutingKey: routingKey})
	require.NoError(t, err)
	require.NoError(t, hook.Post(t.Context(), n))
	return body
}

func TestJSONHasItsFieldsAndNoRoutingKey(t *testing.T) {
	body := posted(t, secretPath, Notice{Event: "stalled", Group: "a<b", Spill: "s", Text: "It has stalled.\n  spillway status"})
	require.NotEmpty(t, body["time"])
	delete(body, "time")
	require.Equal(t, map[string]any{
		"event": "stalled", "group": "a<b", "spill": "s", "text": "It has stalled.\n```\nspillway status\n```",
		"key": "spillway/a<b/s/stalled", "resolved": false, "severity": "warning", "parse": "none",
	}, body)
}

func TestPagerDutyIsTriggeredOnlyForProblemsAndWithinItsLimits(t *testing.T) {
	long := strings.Repeat("é", 2000)
	problem := Notice{Event: "stalled", Group: long, Text: long + "\nNext.", Severity: Error}
	trigger := posted(t, "/v2/enqueue", problem)
	require.Equal(t, []any{"trigger", routingKey}, []any{trigger["event_action"], trigger["routing_key"]})
	payload := trigger["payload"].(map[string]any)
	require.Equal(t, "error", payload["severity"])
	require.NotEmpty(t, payload["source"])
	for text, limit := range map[string]int{payload["summary"].(string): 1024, trigger["dedup_key"].(string): 255} {
		require.LessOrEqual(t, len(text), limit)
		require.NotContains(t, text, string(utf8.RuneError))
	}

	problem.Resolved = true
	require.Equal(t, map[string]any{"event_action": "resolve", "routing_key": routingKey, "dedup_key": trigger["dedup_key"]}, posted(t, "/v2/enqueue", problem))
	problem.Event = "paused"
	require.NotEqual(t, trigger["dedup_key"], posted(t, "/v2/enqueue", problem)["dedup_key"], "keys that differ only past the limit")
	require.Equal(t, "resolve", posted(t, "/v2/enqueue", Notice{Event: "finished", Severity: Info})["event_action"])
}

func TestFailuresAreClassedAndHoldNoSecret(t *testing.T) {
	answer := func(status int, body string, header ...string) string {
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			if header != nil {
				w.Header().Set(header[0], header[1])
			}
			http.Error(w, body, status)
		}))
		t.Cleanup(server.Close)
		return server.URL
	}
	closed, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	closed.Close()
	untrusted := httptest.NewTLSServer(http.NotFoundHandler())
	defer untrusted.Close()
	for _, c := range []struct {
		address, says string
		refused       bool
		wait          time.Duration
	}{
		{answer(410, "channel_is_archived"), "410 Gone (channel_is_archived)", true, 0},
		{answer(404, "Cannot POST "+secretPath), "404 Not Found. Check the URL", true, 0},
		{answer(400, "hush_in_the_path"), "400 Bad Request. Check", true, 0},
		{answer(307, "", "Location", answer(200, "")+secretPath), "redirect is not followed", true, 0},
		{answer(429, "", "Retry-After", "30"), "429", false, 30 * time.Second},
		{answer(503, "", "Retry-After", "99999999"), "503", false, 10 * time.Minute},
		{"http://user:hush@" + closed.Addr().String(), "could not be reached", false, 0},
		{untrusted.URL, "certificate", false, 0},
		{strings.Replace(answer(200, ""), "http:", "https:", 1), "plain HTTP", false, 0},
	} {
		hook, err := New(Config{URL: c.address + secretPath + "?token=hush"})
		require.NoError(t, err)
		err = hook.Post(t.Context(), Notice{})
		require.ErrorContains(t, err, c.says)
		require.NotRegexp(t, `hush|127\.0`, err.Error())
		require.Equal(t, []any{c.refused, c.wait}, []any{Refused(err), RetryAfter(err)}, c.says)
	}
}

// fakeHook is a hook without a network, for a test on a fake clock. answer gives a status, or 0 to hang, or -1 to be down.
type fakeHook struct {
	*Hook
	answer func(call int) int

	mu               sync.Mutex
	calls            []time.Duration
	began            time.Time
	accepted, logged []string
}

func newFakeHook(t *testing.T, answer func(call int) int) *fakeHook {
	f := &fakeHook{answer: answer, began: time.Now()}
	var err error
	f.Hook, err = New(Config{URL: "http://127.0.0.1" + secretPath, Log: func(message string) { f.logged = append(f.logged, message) }})
	require.NoError(t, err)
	f.client.Transport = f
	return f
}

func (f *fakeHook) RoundTrip(req *http.Request) (*http.Response, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.calls = append(f.calls, time.Since(f.began))
	status := f.answer(len(f.calls))
	var m message
	switch err := json.NewDecoder(req.Body).Decode(&m); {
	case status == 0:
		<-req.Context().Done()
		return nil, context.Cause(req.Context())
	case status < 0 || err != nil:
		return nil, io.EOF
	case status == http.StatusOK:
		f.accepted = append(f.accepted, m.Event)
	}
	return &http.Response{StatusCode: status, Body: http.NoBody, Header: http.Header{"Retry-After": {lo.Ternary(status == 429, "30", "")}}}, nil
}

func (f *fakeHook) send(events ...string) {
	for _, event := range events {
		f.Send(Notice{Event: event})
	}
}

func TestSendKeepsOrderThroughAnOutageAndRetriesNoRefusal(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFakeHook(t, func(call int) int { return []int{-1, 500, 429, 200, 400, 200}[call-1] })
		f.send("a", "b", "c")
		time.Sleep(time.Minute)
		f.Close()
		require.Equal(t, []string{"a", "c"}, f.accepted)
		require.Equal(t, "[0s 1s 3s 33s 33s 33s]", "["+strings.Join(lo.Map(f.calls, func(d time.Duration, _ int) string { return d.String() }), " ")+"]")
		require.Len(t, f.logged, 3)
		require.Contains(t, f.logged[2], "1 notice (b) was not delivered: the hook answered 400")
	})
}

func TestCloseWaitsBrieflyAndSaysWhatIsLost(t *testing.T) {
	for status, limit := range map[int]time.Duration{0: closeWait, -1: 0, 429: 0, 503: closeWait} {
		synctest.Test(t, func(t *testing.T) {
			f := newFakeHook(t, func(int) int { return status })
			f.send("stalled", "finished")
			require.Zero(t, time.Since(f.began))
			f.Close()
			require.LessOrEqual(t, time.Since(f.began), limit)
			require.Contains(t, lo.LastOrEmpty(f.logged), "2 notices (stalled and finished) were not delivered")
		})
	}
}

func TestCloseTriesOnceMoreInTheMiddleOfABackoff(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		back := time.Now().Add(10 * time.Minute)
		f := newFakeHook(t, func(int) int { return lo.Ternary(time.Now().Before(back), -1, 200) })
		f.send("stalled", "finished")
		time.Sleep(time.Until(back))
		f.Close()
		require.Equal(t, []string{"stalled", "finished"}, f.accepted)
	})
}

func TestAFullQueueKeepsTheNewest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFakeHook(t, func(call int) int { return lo.Ternary(call == 1, 0, 200) })
		f.send("first")
		synctest.Wait()
		f.send(append(lo.Times(500, func(int) string { return "old" }), "newest")...)
		time.Sleep(time.Minute)
		f.Close()
		require.Len(t, f.accepted, 1+mostQueued)
		require.Equal(t, "newest", lo.LastOrEmpty(f.accepted))
		require.Contains(t, lo.LastOrEmpty(f.logged), "401 notices (old) were not delivered")
	})
}
