//go:build unix

package e2e

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/samber/lo"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/spillway/spillway/internal/test/testserver"
)

// channel is a chat's hook, and what was posted to it.
type channel struct {
	url   string
	mu    sync.Mutex
	posts []post
}

type post struct {
	Event, Group, Spill, Text string
	Resolved                  bool
}

func newChannel(t *testing.T) *channel {
	c := &channel{}
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		var p post
		if err := json.NewDecoder(r.Body).Decode(&p); err != nil {
			t.Errorf("a notice is no JSON: %v", err)
		}
		c.mu.Lock()
		defer c.mu.Unlock()
		c.posts = append(c.posts, p)
	}))
	t.Cleanup(server.Close)
	c.url = server.URL + "/services/only-the-team-knows"
	return c
}

func (c *channel) all() []post {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Clone(c.posts)
}

func TestWatchersTellOfAStuckPartitionOnce(t *testing.T) {
	t.Parallel()
	s, hook := newScene(t, testserver.Kafka(t), 2, nil), newChannel(t)
	s.env = append(s.env, "SPILLWAY_STORE="+postgresStore(t).address, "SPILLWAY_NOTIFY="+hook.url)
	s.produce(200, aged(time.Hour))
	mended := make(chan struct{})
	s.kafka.Join(t, &testserver.Member{Handle: func(r *kgo.Record) bool {
		select {
		case <-mended:
			return true
		default:
			return r.Partition != 1 || r.Offset < 40
		}
	}}, s.group, s.topic)
	s.awaitMembers(1)

	address := fmt.Sprint("127.0.0.1:", testserver.FreePort(t))
	args := []string{"watch", "-b", s.kafka.Addr, "-g", s.topic + "-*", "--every", "500ms", "--behind", "2s", "--json"}
	first := s.start(append(args, "--metrics", address)...)
	first.until("the first round", func() bool { return strings.Contains(first.text(), "Watching 1 group with 2 partitions") })
	first.until("its groups", func() bool {
		_, page := fetchPage("http://" + address + "/metrics")
		return strings.Contains(page, "spillway_group_behind{")
	})
	second := s.start(args...)
	first.until("a notice", func() bool { return len(hook.all()) > 0 })
	told := hook.all()[0]
	if told.Event != "stuck_partition" || told.Group != s.group || told.Spill != s.group || told.Resolved {
		t.Errorf("the notice is %+v", told)
	}
	wantText(t, told.Text, "60 records wait", "stayed at offset 40", "spillway skip", "--store ")

	labels := fmt.Sprintf(`group="%s",partition="1",spill="%[1]s",topic="%s"} `, s.group, s.topic)
	_, page := fetchPage("http://" + address + "/metrics")
	wantText(t, page, "spillway_lag_records{"+labels+"60\n", "spillway_lag_age_seconds{"+labels+"36", `spillway_group_cause{cause="stuck_partition"`,
		fmt.Sprintf(`spillway_retention_used_ratio{group="%s",spill="%[1]s",topic="%s"} 0.00`, s.group, s.topic))
	manual, err := os.ReadFile(filepath.Join("..", "..", "..", "docs", "reference", "monitoring.md"))
	must(t, err)
	for _, match := range regexp.MustCompile(`# TYPE (spillway_\w+)`).FindAllStringSubmatch(page, -1) {
		wantText(t, string(manual), "`"+match[1]+"`")
	}

	second.until("its wait", func() bool { return strings.Contains(second.text(), "Another watcher") })
	time.Sleep(time.Second) // A crash just after the hook has taken a notice may repeat it.
	first.signal(syscall.SIGKILL)
	second.until("its turn", func() bool { return strings.Contains(second.text(), "has taken over") })
	close(mended)
	second.until("the end", func() bool { return slices.ContainsFunc(hook.all(), func(p post) bool { return p.Resolved }) })
	second.signal(syscall.SIGTERM)
	var printed post
	second.wait(143).decode(&printed)
	if all := hook.all(); len(all) != 2 || !printed.Resolved {
		t.Errorf("the hook had %+v, and the second watcher printed %+v", all, printed)
	}
	for _, secret := range []string{"key-", `"order"`, "only-the-team-knows"} {
		if said := fmt.Sprint(hook.all(), first.text(), second.text()); strings.Contains(said, secret) {
			t.Errorf("%s is in %s", secret, said)
		}
	}
}

func TestARoundOfManyGroups(t *testing.T) {
	groups, k := sized(30, 500), testserver.Embedded(t)
	if *full {
		k = testserver.NewKafka(t, testserver.KafkaOptions{})
	} else {
		t.Parallel()
	}
	admin, producer := k.Admin(t), k.Client(t, kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ProducerBatchCompression(kgo.NoCompression()))
	const width, waiting = 10, 60
	for i := range groups {
		topic := fmt.Sprint("orders-", i)
		k.CreateTopic(t, topic, width, nil)
		records := lo.Times(width*waiting, func(n int) *kgo.Record {
			return &kgo.Record{Topic: topic, Partition: int32(n % width), Value: make([]byte, 300)}
		})
		must(t, producer.ProduceSync(t.Context(), records...).FirstErr())
		var offsets kadm.Offsets
		for p := range int32(width) {
			offsets.AddOffset(topic, p, 0, -1)
		}
		must(t, admin.CommitAllOffsets(t.Context(), fmt.Sprint("service-", i), offsets))
	}

	address := fmt.Sprint("127.0.0.1:", testserver.FreePort(t))
	p := newShell(t).start("watch", "-b", k.Addr, "--every", sized("1s", "6s"), "--behind", "1h", "--metrics", address, "--log-format", "json", "--log-level", "debug")
	var seconds []float64
	p.until("the rounds", func() bool {
		seconds = nil
		for line := range strings.Lines(p.stderr.String()) {
			var entry struct {
				Groups, Partitions int
				Seconds            float64
			}
			if json.Unmarshal([]byte(line), &entry) == nil && entry.Groups == groups && entry.Partitions == groups*width {
				seconds = append(seconds, entry.Seconds)
			}
		}
		return len(seconds) >= sized(1, 9)
	})
	_, page := fetchPage("http://" + address + "/metrics")
	for metric, want := range map[string]int{"lag_records": groups * width, "lag_age_seconds": groups * width, "retention_used_ratio": groups} {
		if got := strings.Count(page, "\nspillway_"+metric+"{"); got != want {
			t.Errorf("%d series of %s, want %d", got, metric, want)
		}
	}
	p.signal(syscall.SIGTERM)
	p.wait(143).measure()
	t.Logf("%d groups on %d partitions, all with lag: rounds of %.2f s", groups, groups*width, seconds)
	if *full && slices.Max(seconds) >= 5 {
		t.Errorf("a round took %.1f s, want under 5", slices.Max(seconds))
	}
}

func TestTheConsoleListsWatchedGroups(t *testing.T) {
	inConsole(t, hard, func(t *testing.T, c *consoleRig) {
		c.produce(300, aged(100*time.Hour))
		stopped := c.topic + "-<b>stopped"
		var offsets kadm.Offsets
		offsets.AddOffset(c.topic, 0, 0, -1)
		must(t, c.admin.CommitAllOffsets(t.Context(), stopped, offsets))
		if !c.live() {
			c.commit(300)
		}
		c.pending("shop", c.orders(0, 5)...) // With only this, the first page would lead straight to it.
		watcher := c.start("watch", "-b", c.kafka.Addr, "-g", c.topic+"-*", "--every", "1s")
		watcher.until("the first round", func() bool { return strings.Contains(watcher.text(), "Watching 2 groups") })

		b := c.tab("")
		b.see("Watched groups", "2 groups, the worst first. 1 has a problem.", "Behind: no_consumers", "Keeps up", "spillway drain -b", "Spills")
		b.until("the worst first", fmt.Sprintf(`document.querySelector('.watched tbody td').innerText.trim() === %q`, stopped))
		b.picture("watched")
		b.press("Less")
		b.lacks("spillway drain -b")

		watcher.signal(syscall.SIGTERM)
		b.see("No watcher is running for these groups.", "Was behind: no_consumers")
		b.lacks("Keeps up")
		b.picture("unwatched")
	})
}
