//go:build unix

package e2e

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/test/storetest"
	"github.com/spillway/spillway/internal/test/testserver"
)

func TestHandlerOfTheManual(t *testing.T) {
	t.Parallel()
	page, err := os.ReadFile("../../../docs/reference/targets.md")
	must(t, err)
	_, handler, _ := strings.Cut(string(page), "```python\n")
	handler, _, _ = strings.Cut(handler, "```")
	if lines := strings.Count(handler, "\n"); lines == 0 || lines > 10 {
		t.Fatalf("the handler has %d lines, want up to ten", lines)
	}
	records := storetest.Orders(0, 0, 20)
	for i := range records[2:] {
		records[i].Value = fmt.Appendf(nil, `{"orderId":"A%d"}`, i)
	}
	records[19].Value = nil
	sh := shellWithPending(t, sqliteStore(t), records...)
	sh.env = append(sh.env, "PATH="+os.Getenv("PATH"))
	must(t, os.WriteFile(filepath.Join(sh.dir, "handler.py"), []byte(handler), 0o600))

	run := sh.run(3, "replay", "--json", "--workers", "2", "--slow-call", "1m", "--to", "exec:python3 handler.py")
	run.wantLedger(states{spillway.Delivered: 18, spillway.Dead: 2})
	wantText(t, run.stderr.String(), "shipping A17")
	wantText(t, sh.run(0, "dlq", "list", "--json").text(), "KeyError('orderId')")
}

func TestProgramsEndWithAKilledReplay(t *testing.T) {
	t.Parallel()
	sh := shellWithPending(t, sqliteStore(t), storetest.Orders(0, 0, 1)...)
	sh.env = append(sh.env, "PATH="+os.Getenv("PATH"))
	// The pipe ends once both the hung handler and its child have.
	path := filepath.Join(sh.dir, "alive")
	must(t, syscall.Mkfifo(path, 0o600))
	alive, err := syscall.Open(path, syscall.O_RDONLY|syscall.O_NONBLOCK|syscall.O_CLOEXEC, 0)
	must(t, err)
	defer syscall.Close(alive)

	run := sh.start("replay", "--timeout", "10m", "--to", "exec:sh -c 'exec 3>alive; sleep 600 & echo hanging >&2; wait'")
	run.until("the handler", func() bool { return strings.Contains(run.stderr.String(), "hanging") })
	ended := func() bool {
		n, err := syscall.Read(alive, make([]byte, 1))
		return n == 0 && err == nil
	}
	if ended() {
		t.Fatal("the handler does not hold the pipe")
	}
	run.signal(syscall.SIGKILL)
	run.wait(-9)
	eventually(t, "the handler and its child to end", ended)
}

func TestHeaderSecretsReachOnlyTheTarget(t *testing.T) {
	t.Parallel()
	s := sqliteStore(t)
	sh := shellWithPending(t, s, storetest.Orders(0, 0, 2)...)
	sh.env = append(sh.env, "TOKEN=exported-s3cret")
	shop := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method != http.MethodPut || r.URL.Path != "/orders/k0" || r.Header.Get("Authorization") != "Bearer exported-s3cret" {
			http.Error(w, fmt.Sprint("unknown: ", r.Header["Authorization"], r.Header["X-Key"]), http.StatusBadRequest)
		}
	}))
	defer shop.Close()
	heard := make(chan string, 10)
	letters := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		heard <- fmt.Sprint(r.Method, r.Header, string(body))
	}))
	defer letters.Close()

	args := []string{
		"replay", "--to", shop.URL + "/orders/{key}", "--method", "PUT", "--dlq-topic", letters.URL,
		"--header", "Authorization: Bearer ${env:TOKEN}", "--header", "X-Key: typed-s3cret",
	}
	all := sh.run(0, append(args, "--dry-run")...).text()
	run := sh.run(3, append(args, "--json")...)
	run.wantLedger(states{spillway.Delivered: 1, spillway.Dead: 1})
	all += run.text() + <-heard
	wantText(t, all, "PUT "+shop.URL+"/orders/k0", "unknown: [xxxxx] [xxxxx]", "POST")
	files, err := filepath.Glob(s.address + "*")
	must(t, err)
	for _, file := range files {
		content, err := os.ReadFile(file)
		must(t, err)
		all += string(content)
	}
	if !strings.Contains(all, "--header xxxxx") || strings.Contains(all, "s3cret") {
		t.Error("a secret is in the output, in the store or at another host, or the audit trail is missing")
	}
}

func TestFlagThatDoesNotFitTheTarget(t *testing.T) {
	t.Parallel()
	sh := shellWithPending(t, sqliteStore(t), storetest.Orders(0, 0, 1)...)
	for want, args := range map[string][]string{
		"--header is for an HTTP":   {"--to", "file:out", "--header", "A: b"},
		"--sql is for a database":   {"--to", "http://127.0.0.1:1", "--sql", "SELECT 1"},
		"--to-batch is for":         {"--to", "exec:cat", "--to-batch", "5"},
		"--sql: give the statement": {"--to", "sqlite:shop.db"},
		"only --to can be":          {"--to", "file:out", "--fallback", "sqlite:shop.db"},
	} {
		wantText(t, sh.run(2, append([]string{"replay"}, args...)...).text(), want)
	}
	sh.wantEmpty()
}

func TestOwnTopicIsRefused(t *testing.T) {
	t.Parallel()
	k, sh := testserver.Kafka(t), newShell(t)
	topic := k.Topic(t, 1, nil)
	sh.env = append(sh.env, "SPILLWAY_STORE="+sqliteStore(t).address)
	for range 3 {
		must(t, k.Client(t).ProduceSync(t.Context(), &kgo.Record{Topic: topic, Value: []byte("{}")}).FirstErr())
	}
	alias := "kafka://" + testserver.Proxy(t, k.Addr).Addr + "/" + topic

	// A relay has no spill yet, and would feed itself for ever.
	var start kadm.Offsets
	start.AddOffset(topic, 0, 0, -1)
	must(t, k.Admin(t).CommitAllOffsets(t.Context(), topic+"-group", start))
	wantText(t, sh.run(2, "relay", "-b", k.Addr, "-g", topic+"-group", "--to", alias).text(), "own source topic")
	wantText(t, sh.run(2, "relay", "-b", k.Addr, "-t", topic, "--from", "earliest", "--to", alias).text(), "own source topic")

	sh.run(0, "drain", "-b", k.Addr, "-t", topic, "--from", "earliest")
	wantText(t, sh.run(2, "replay", "--to", alias).text(), "--to is the spill's own source topic", "--force")
	wantText(t, sh.run(2, "replay", "--to", "file:out", "--dlq-topic", topic).text(), "--dlq-topic is the spill's own")
	wantText(t, sh.run(2, "replay", "--to", "file:out", "--fallback", alias).text(), "--fallback is the spill's own")
	wantText(t, sh.run(0, "replay", "--to", alias, "--force", "--dry-run").text(), "Write to topic "+topic, "header spillway.id: "+topic+":0:0")
	wantText(t, sh.run(0, "replay", "--to", "file:out", "--dry-run").text(), "Append to out", `"value":"{}"`)
	sh.wantEmpty()

	namesake := testserver.Embedded(t, kfake.SeedTopics(1, topic))
	sh.run(0, "replay", "--to", "kafka://"+namesake.Addr+"/"+topic, "--limit", "1")
	sh.run(0, "replay", "--to", "kafka://"+k.Addr+"/"+k.Topic(t, 1, nil), "--limit", "1")
	sh.run(0, "replay", "--to", alias, "--force", "--json").wantLedger(states{spillway.Delivered: 3})
	if n := len(readTopic(t, k, topic)); n != 4 {
		t.Errorf("the source topic has %d records, want its 3 and the one that was forced", n)
	}

	// Without a topic ID to go by, the cluster's ID decides.
	old := shellWithPending(t, sqliteStore(t), spillway.Record{Topic: topic})
	wantText(t, old.run(2, "replay", "-b", k.Addr, "--to", alias).text(), "own source topic")
	old.run(0, "replay", "-b", k.Addr, "--to", "kafka://"+namesake.Addr+"/"+topic)

	imported := shellWithPending(t, sqliteStore(t), spillway.Record{Topic: topic})
	line := fmt.Sprintf(`{"topic":%q,"partition":0,"offset":1,"timestamp":%q,"value":"{}"}`, topic, time.Now().Format(time.RFC3339))
	must(t, os.WriteFile(filepath.Join(imported.dir, "letters.jsonl"), []byte(line), 0o600))
	imported.run(0, "dlq", "import", "letters.jsonl", "--spill", "letters")
	imported.run(0, "dlq", "redrive", "--all", "--spill", "letters", "-b", k.Addr, "--to", alias)
}
