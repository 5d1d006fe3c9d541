package cli

import (
	"context"
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/samber/lo"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/spillway/spillway/internal/test/brokertest"
	"github.com/spillway/spillway/internal/test/storetest"
	"github.com/spillway/spillway/internal/test/testserver"
)

// notice has the fields of both formats.
type notice struct {
	Event, Group, Spill, Text, Severity string
	Resolved                            bool
	Action                              string `json:"event_action"`
	DedupKey                            string `json:"dedup_key"`
}

// inbox is a hook. Its URL has "hush" in it.
type inbox struct {
	t         *testing.T
	base, url string
	mu        sync.Mutex
	notices   []notice
}

func newInbox(t *testing.T) *inbox {
	in := &inbox{t: t}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		var n notice
		if json.NewDecoder(req.Body).Decode(&n) != nil || strings.HasSuffix(req.URL.Path, "gone") {
			http.Error(w, req.URL.Path, http.StatusNotFound)
			return
		}
		in.mu.Lock()
		defer in.mu.Unlock()
		in.notices = append(in.notices, n)
	}))
	t.Cleanup(server.Close)
	in.base, in.url = server.URL, server.URL+"/hooks/hush"
	return in
}

// take returns the notices that have come since it was last called.
func (in *inbox) take() (notices []notice) {
	in.mu.Lock()
	defer in.mu.Unlock()
	notices, in.notices = in.notices, nil
	return notices
}

// await returns a notice once it has come. A problem's end is its event after a minus.
func (in *inbox) await(event string) (n notice) {
	in.t.Helper()
	require.Eventually(in.t, func() (found bool) {
		in.mu.Lock()
		defer in.mu.Unlock()
		n, found = lo.Find(in.notices, func(n notice) bool { return lo.Ternary(n.Resolved, "-", "")+n.Event == event })
		return found
	}, time.Minute, 10*time.Millisecond, "no notice %s", event)
	return n
}

func (in *inbox) only(event string) notice {
	in.t.Helper()
	notices := in.take()
	require.Len(in.t, notices, 1)
	require.Equal(in.t, event, notices[0].Event)
	return notices[0]
}

// start runs a command in the background, with short times for its notices. signal stops it, and wait checks its exit code.
func (r *storeRig) start(in *inbox, args ...string) (signal func(), wait func(code int)) {
	ctx, cancel := context.WithCancelCause(r.t.Context())
	var running sync.WaitGroup
	var code int
	running.Go(func() {
		code = run(ctx, append(args, "--store", r.path, "--notify", in.url, "--notify-after", "600ms"), strings.NewReader(""), r.t.Output(), r.t.Output())
	})
	r.t.Cleanup(running.Wait)
	return func() { cancel(interrupted{syscall.SIGTERM}) }, func(want int) {
		running.Wait()
		require.Equal(r.t, want, code, "the exit code")
	}
}

func TestAReplayTellsHowItEndedWithNoContentAndNoSecret(t *testing.T) {
	r, in := newStoreRig(t), newInbox(t)
	var status atomic.Int64
	target := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { http.Error(w, "card-4111", int(status.Load())) }))
	defer target.Close()
	var kept string
	for _, c := range []struct {
		status, code int
		flags        []string
		event, says  string
	}{
		{200, 2, []string{"--after-dead", "x"}, "error", "must be hold or continue"},
		{200, 3, []string{"--filter", "value.N == 3"}, "missing_field", "correct the expression"},
		{401, 1, nil, "error", "HTTP 401"},
		{503, 3, []string{"--max-outage", "100ms"}, "max_outage", "when the target is back"},
		{422, 3, []string{"--max-dead-streak", "2", "--workers", "1"}, "max_dead_streak", "spillway dlq summary --spill orders --store "},
		{200, 3, nil, "dead_letters", "a person must act"},
	} {
		status.Store(int64(c.status))
		kept += r.run(append([]string{"replay", "--to", target.URL, "--backoff", "10ms", "--notify", in.url}, c.flags...), c.code)
		n := in.only(c.event)
		require.Equal(t, "orders", n.Spill)
		require.Contains(t, n.Text, c.says)
		require.NotRegexp(t, `card-4111|hush|value\.n`, n.Text)
	}
	r.run([]string{"dlq", "redrive", "--all"}, 0)
	r.run([]string{"replay", "--to", r.to, "--notify", in.url, "--dry-run"}, 0, "A dry run sends no notice")
	kept += r.run([]string{"replay", "--to", r.to, "--notify-file", tempFile(t, "hook", "\uFEFF"+in.url+"\r\n")}, 0)
	require.Equal(t, "info", in.only("finished").Severity)
	kept += r.run([]string{"replay", "--to", r.to, "--notify", in.url + "/gone"}, 0, "1 notice (finished) was not delivered: the hook answered 404")
	kept += r.run([]string{"audit"}, 0, "--notify xxxxx") + r.run([]string{"report", "--out", "-"}, 0)
	require.NotContains(t, kept, "hush")
}

func TestAnOutageIsToldWhileItLastsAndWhenItEnds(t *testing.T) {
	r, in := rigOf(t, storetest.Orders(0, 0, 100)...), newInbox(t)
	var up atomic.Bool
	target := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(lo.Ternary(up.Load(), 200, 503)) }))
	defer target.Close()
	_, wait := r.start(in, "replay", "--to", target.URL, "--order", "none", "--backoff", "10ms", "--breaker-wait", "50ms")
	in.await("breaker_open")
	up.Store(true)
	wait(0)
	in.await("-breaker_open")
	in.await("finished")
}

// backlog returns a topic with so many records, which no group has read.
func backlog(t *testing.T, k *testserver.KafkaServer, records int) string {
	topic := k.Topic(t, 1, nil)
	require.NoError(t, k.Client(t).ProduceSync(t.Context(), lo.Times(records, func(int) *kgo.Record {
		return &kgo.Record{Topic: topic, Value: []byte(strings.Repeat("x", 1000))}
	})...).FirstErr())
	return topic
}

// joined returns a member of the group that handles nothing, once it is in the group.
func joined(t *testing.T, k *testserver.KafkaServer, group, topic string) *testserver.Member {
	member, admin := k.Join(t, &testserver.Member{Handle: func(*kgo.Record) bool { return false }}, group, topic), k.Admin(t)
	require.Eventually(t, func() bool {
		groups, _ := admin.DescribeGroups(t.Context(), group)
		return groups[group].State == "Stable"
	}, time.Minute, 20*time.Millisecond)
	return member
}

func TestADrainTellsThatItWaitsForTheApplicationToStop(t *testing.T) {
	r, in, k := rigOf(t), newInbox(t), testserver.Embedded(t)
	topic := backlog(t, k, 5)
	application := joined(t, k, "shop", topic)
	args := []string{"drain", "-b", k.Addr, "-g", "shop", "-t", topic, "--from", "earliest"}
	r.run(append(args, "--notify", in.url), 3)
	require.Contains(t, in.only("live_members").Text, "--wait 5m --spill shop")

	_, wait := r.start(in, append(args, "--wait", "1m")...)
	require.Equal(t, "shop", in.await("live_members").Group)
	application.Stop()
	wait(0)
	in.await("-live_members")
	require.Contains(t, in.await("finished").Text, "claimed 5")
}

func TestARelayTellsOfItsLimitsAndOfASignal(t *testing.T) {
	r, in, k := rigOf(t), newInbox(t), testserver.Embedded(t)
	topic := backlog(t, k, 5)
	target := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusUnprocessableEntity) }))
	defer target.Close()
	require.NoError(t, k.Admin(t).CommitAllOffsets(t.Context(), "shop", kadm.Offsets{topic: {0: {Topic: topic, LeaderEpoch: -1}}}))
	signal, wait := r.start(in, "relay", "-b", k.Addr, "-g", "shop", "--to", target.URL, "--max-dead", "2", "--max-store", "2KB")
	in.await("dead_letters")
	in.await("max_dead")
	require.NoError(t, k.Client(t).ProduceSync(t.Context(), &kgo.Record{Topic: topic}).FirstErr())
	in.await("max_store")
	signal()
	wait(143)
	require.Equal(t, "info", in.await("interrupted").Severity)
}

func TestARecoveryByHandTellsEachStep(t *testing.T) {
	r, in, k := rigOf(t), newInbox(t), testserver.Embedded(t)
	topic := backlog(t, k, 5)
	application := joined(t, k, "shop", topic)
	_, wait := r.start(in, "recover", "-b", k.Addr, "-g", "shop", "-t", topic, "--from", "earliest", "--yes", "--sample", "0", "--catchup-partitions", "1")
	in.await("start_catchup")
	k.Join(t, &testserver.Member{}, "shop-catchup", topic+"-catchup")
	in.await("live_members")
	application.Stop()
	in.await("start_application")
	k.Join(t, application, "shop", topic)
	wait(0)
	for _, event := range []string{"-start_catchup", "-live_members", "-start_application", "finished"} {
		in.await(event)
	}
}

func TestOneSettingServesEveryCommandAndOnlyAskingSendsATest(t *testing.T) {
	in := newInbox(t)
	_, path := brokertest.StoreFile(t)
	command := func(code int, args ...string) string {
		var out strings.Builder
		require.Equal(t, code, run(t.Context(), append(args, "--store", path), nil, &out, &out), out.String())
		return unwrapped(out.String())
	}
	config := "--config=" + tempFile(t, "config.yaml", "notify: "+in.url+"\nrelay:\n  notify: none\n")
	command(2, "drain", config)
	in.only("error")
	command(2, "relay", config)
	command(2, "drain", config, "--notify", "none")
	require.Contains(t, command(0, "doctor", config), "add --test-notice")
	require.Empty(t, in.take())
	command(0, "doctor", config, "--test-notice")
	in.only("test")
	require.NotContains(t, command(1, "doctor", "--notify", in.url+"/gone"), "hush")

	t.Setenv("SPILLWAY_NOTIFY", in.base+"/v2/enqueue")
	require.Contains(t, command(2, "doctor"), routingKeyVariable)
	t.Setenv(routingKeyVariable, strings.Repeat("k", 32))
	command(0, "doctor", config, "--test-notice")
	test := in.take()
	require.Equal(t, []notice{{Action: "trigger", DedupKey: test[0].DedupKey}, {Action: "resolve", DedupKey: test[0].DedupKey}}, test)
}

func TestWrongNotifyFlagsAreRefusedWithoutShowingThem(t *testing.T) {
	r := newStoreRig(t)
	const url = "http://127.0.0.1:1/hush"
	for says, flags := range map[string][]string{
		"--notify is empty":        {"--notify", ""},
		"begins with https://":     {"--notify", "127.0.0.1:1/hush"},
		"json or pagerduty":        {"--notify", url, "--notify-format", "hush"},
		"cannot be read":           {"--notify-file", url},
		"must hold one line":       {"--notify-file", tempFile(t, "hook", url+"\n"+url)},
		"keep one":                 {"--notify", url, "--notify-file", url},
		"there is none":            {"--notify-after", "5m"},
		"from 100ms to 24h":        {"--notify", url, "--notify-after", "0"},
		"is for PagerDuty":         {"--notify", url, "--notify-key-file", "hush"},
		"key has 32 characters, a": {"--notify", url, "--notify-format", "pagerduty", "--notify-key-file", tempFile(t, "key", "hush")},
	} {
		require.NotContains(t, r.run(append([]string{"replay", "--to", r.to}, flags...), 2, says), "hush")
	}
}

func TestAHookThatHangsHoldsUpNoDelivery(t *testing.T) {
	r := newStoreRig(t)
	hook := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, req *http.Request) {
		_, _ = io.Copy(io.Discard, req.Body) // Only then does the server see the client leave.
		<-req.Context().Done()
	}))
	defer hook.Close()
	r.run([]string{"replay", "--to", r.to, "--notify", hook.URL}, 0, "Delivered 10 records", "did not answer within 3s")
}
