//go:build unix

package e2e

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/test/testserver"
	"github.com/spillway/spillway/staging"
	"github.com/spillway/spillway/staging/sqlite"
)

// protectedKeys is a multiple of the partitions, so that each key stays in one.
const protectedKeys = 30

// protectedScene is a backlog near expiry, with the orders that its consumer and a target have seen.
type protectedScene struct {
	*scene
	target *httptest.Server
	store  *staging.Store

	mu                  sync.Mutex
	consumed, delivered []int
	// notices are the texts that the hook has got.
	notices []string
	hook    *httptest.Server
}

func newProtectedScene(t *testing.T) *protectedScene {
	s := &protectedScene{scene: newScene(t, testserver.Kafka(t), 3, map[string]string{"retention.ms": "3600000"})}
	s.env = append(s.env, "SPILLWAY_STORE="+filepath.Join(s.dir, "spillway.db"))
	s.target = httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		s.saw(&s.delivered, body)
	}))
	s.hook = httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		var n struct{ Text string }
		_ = json.NewDecoder(r.Body).Decode(&n)
		s.mu.Lock()
		defer s.mu.Unlock()
		s.notices = append(s.notices, n.Text)
	}))
	t.Cleanup(s.target.Close)
	t.Cleanup(s.hook.Close)
	return s
}

func (s *protectedScene) saw(into *[]int, value []byte) {
	var v struct{ Order int }
	if json.Unmarshal(value, &v) == nil {
		s.mu.Lock()
		defer s.mu.Unlock()
		*into = append(*into, v.Order)
	}
}

func (s *protectedScene) order(n int, age time.Duration) {
	first := int(s.sent.Load())
	s.produce(n, func(i int, r *kgo.Record) {
		r.Key, r.Timestamp = fmt.Appendf(nil, "key-%d", (first+i)%protectedKeys), time.Now().Add(-age)
	})
}

// application joins the group. Like Kafka's own client, it goes to the end when its offset is gone.
func (s *protectedScene) application() *kgo.Client {
	return s.kafka.Client(s.t, s.member(kgo.DisableAutoCommit(), kgo.ConsumeResetOffset(kgo.NewOffset().AtEnd()))...)
}

// poll handles and commits up to n records.
func (s *protectedScene) poll(app *kgo.Client, n int) int {
	ctx, cancel := context.WithTimeout(s.t.Context(), 300*time.Millisecond)
	defer cancel()
	records := app.PollRecords(ctx, n).Records()
	for _, r := range records {
		s.saw(&s.consumed, r.Value)
	}
	must(s.t, app.CommitRecords(s.t.Context(), records...))
	return len(records)
}

func (s *protectedScene) watch() *process {
	watch := s.start(s.args("watch", "--every", "300ms", "--protect-at", "60%", "--notify", s.hook.URL)...)
	s.t.Cleanup(func() { s.t.Log(watch) })
	return watch
}

func (s *protectedScene) ledger() (ledger staging.Ledger) {
	if s.store == nil {
		st, err := sqlite.Open(s.t.Context(), filepath.Join(s.dir, "spillway.db"))
		must(s.t, err)
		s.t.Cleanup(func() { st.Close() })
		s.store = st
	}
	ledger, _ = s.store.Ledger(s.t.Context(), s.group) // There is none at first.
	return ledger
}

// expire has the broker's own retention delete all that has been written.
func (s *protectedScene) expire() {
	retain := func(ms string) {
		_, err := s.admin.AlterTopicConfigs(s.t.Context(), []kadm.AlterConfig{{Name: "retention.ms", Value: &ms}}, s.topic)
		must(s.t, err)
	}
	retain("600000")
	eventually(s.t, "the broker to delete the backlog", func() bool {
		time.Sleep(100 * time.Millisecond)
		starts, err := s.admin.ListStartOffsets(s.t.Context(), s.topic)
		var deleted int64
		starts.Each(func(o kadm.ListedOffset) { deleted += o.Offset })
		return err == nil && deleted == s.sent.Load()
	})
}

// awaitNotice returns the commands of the first notice that has all the phrases, with the target filled in.
func (s *protectedScene) awaitNotice(watch *process, phrases ...string) (commands [][]string) {
	var notice string
	watch.until(fmt.Sprintf("a notice with %q", phrases), func() bool {
		s.mu.Lock()
		defer s.mu.Unlock()
		i := slices.IndexFunc(s.notices, func(n string) bool {
			return !slices.ContainsFunc(phrases, func(p string) bool { return !strings.Contains(n, p) })
		})
		if i >= 0 {
			notice = s.notices[i]
		}
		return i >= 0
	})
	for line := range strings.SplitSeq(notice, "\n") {
		if command, ok := strings.CutPrefix(line, "spillway "); ok {
			commands = append(commands, strings.Fields(strings.Replace(command, "--to URL", "--to "+s.target.URL, 1)))
		}
	}
	return commands
}

// wantEachOrderOnce judges by what the consumer and the target saw.
func (s *protectedScene) wantEachOrderOnce() {
	s.mu.Lock()
	defer s.mu.Unlock()
	all := slices.Sorted(slices.Values(slices.Concat(s.consumed, s.delivered)))
	require.Len(s.t, all, int(s.sent.Load()))
	for want, got := range all {
		require.Equal(s.t, want, got)
	}
	last := map[int]int{}
	for _, order := range s.delivered {
		require.GreaterOrEqual(s.t, order, last[order%protectedKeys], "the order of a key")
		last[order%protectedKeys] = order
	}
	for _, n := range s.notices {
		require.NotContains(s.t, n, "Only their producer", "a notice calls safe records lost")
	}
}

func TestWatchSavesABacklogThatExpiresUnderAConsumerThatResets(t *testing.T) {
	t.Parallel()
	s, backlog := newProtectedScene(t), sized(900, 300_000)
	s.order(backlog, 50*time.Minute)
	app := s.application()
	eventually(t, "the consumer to take some, and stall", func() bool { return s.poll(app, 20) > 0 })
	watch := s.watch()
	watch.until("the copy", func() bool { return s.ledger().Staged == int64(backlog-len(s.consumed)) })

	s.expire()
	s.awaitNotice(watch, "safe")
	s.order(60, 0) // These never expire, and the reset jumps over them all the same.
	app.Close()
	app = s.application()
	eventually(t, "the restarted consumer to commit in each partition", func() bool {
		s.order(3, 0)
		for s.poll(app, 100) > 0 {
		}
		lags, err := s.admin.Lag(t.Context(), s.group)
		return err == nil && lags[s.group].Lag.Total() == 0
	})
	missed := s.sent.Load() - int64(len(s.consumed))
	require.GreaterOrEqual(t, missed, int64(backlog+40))
	watch.until("the jump to be kept", func() bool { l := s.ledger(); return l.Protected.Missed >= missed && l.Protected.Spare == 0 })
	wantText(t, s.run(0, "status").text(), "MISSED", "drain --missed claim")
	s.run(3, "purge", "--yes")

	commands := s.awaitNotice(watch, "may have skipped records", "safe", "\nspillway drain --missed claim")
	require.Len(t, commands, 2)
	for _, command := range commands {
		s.run(0, command...)
	}
	// The consumer's first commit after its reset also covers a few records that it did handle.
	s.consumed = slices.DeleteFunc(s.consumed, func(order int) bool { return order >= backlog+60 && slices.Contains(s.delivered, order) })
	s.wantEachOrderOnce()
	s.awaitNotice(watch, "waits in its spill any more")
	s.run(0, "verify")
	s.run(0, "purge", "--yes")
	watch.signal(syscall.SIGINT)
	watch.wait(130).measure()
}

func TestWatchThatIsKilledDuringItsCopyGoesOn(t *testing.T) {
	t.Parallel()
	s, backlog := newProtectedScene(t), sized(1500, 30_000)
	padding := strings.Repeat(" ", 16<<10) // So that the copy takes several transactions.
	s.produce(backlog, func(i int, r *kgo.Record) {
		r.Key, r.Value, r.Timestamp = fmt.Appendf(nil, "key-%d", i%protectedKeys), append(r.Value, padding...), time.Now().Add(-50*time.Minute)
	})
	watch := s.watch()
	watch.until("the copy to begin", func() bool { return s.ledger().Staged > 0 })
	watch.signal(syscall.SIGKILL)
	watch.wait(-int(syscall.SIGKILL))
	t.Logf("killed with %d of %d copied", s.ledger().Staged, backlog)

	watch = s.watch()
	watch.until("the copy", func() bool { return s.ledger().States[spillway.Unclaimed] == int64(backlog) })
	s.expire()
	commands := s.awaitNotice(watch, "safe") // Its count may be of the first partition that expired.
	require.Len(t, commands, 3)              // The second is for an application that has to run, and finds nothing left.
	for _, command := range commands {
		s.run(0, command...)
	}
	s.wantEachOrderOnce()
	watch.signal(syscall.SIGINT)
	watch.wait(130).measure()
}
