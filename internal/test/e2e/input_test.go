//go:build unix

package e2e

import (
	"context"
	"fmt"
	"maps"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/demo/orders"
	"github.com/spillway/spillway/internal/test/testserver"
)

const password = "s3cret-pw"

// wantRefusal fails unless the command gives one message that holds want, soon.
func (s *shell) wantRefusal(want string, args ...string) {
	s.t.Helper()
	p := s.start(args...)
	<-p.ended
	message := p.stderr.String()
	if p.exit != 1 && p.exit != 2 || p.stdout.String() != "" || strings.Count(message, "\n") > 5 || strings.Contains(message, password) {
		s.t.Errorf("exit %d; want 1 or 2, and one message on standard error with no secret: %s", p.exit, p)
	}
	if p.took > 15*time.Second {
		s.t.Errorf("it took %v: %s", p.took, p)
	}
	if strings.Contains(message, `\n`) {
		s.t.Errorf("the message holds an escaped line break: %s", p)
	}
	wantText(s.t, message, want)
	s.t.Logf("exit %d: %s", p.exit, message)
}

// deadAddresses returns an address where nothing listens, and one that takes connections and never answers.
func deadAddresses(t *testing.T) (closed, silent string) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	t.Cleanup(func() { listener.Close() })
	return fmt.Sprintf("127.0.0.1:%d", testserver.FreePort(t)), listener.Addr().String()
}

func TestBadInputToDrainCreatesNothing(t *testing.T) {
	t.Parallel()
	const n = 100
	in := newIncident(t, sqliteStore(t), n, orders.Spec{})
	closed, silent := deadAddresses(t)
	broker, topic, group := in.kafka.Addr, in.topic.Name, in.group
	web := strings.Split(in.service.URL, "/")[2]
	notes := filepath.Join(t.TempDir(), "notes.txt")
	must(t, os.WriteFile(notes, []byte("not a database\n"), 0o600))
	noDatabase := strings.Replace(testserver.Postgres(t), "/testbad", "/no_testbad", 1)

	t.Cleanup(func() { // After the parallel cases.
		admin := in.kafka.Admin(t)
		topics, err := admin.ListTopics(context.Background())
		must(t, err)
		groups, err := admin.ListGroups(context.Background())
		must(t, err)
		_, madeGroup := groups[group+"x"]
		kept, _ := os.ReadFile(notes)
		if lag := in.lag(); lag != n || topics.Has(topic+"x") || madeGroup || string(kept) != "not a database\n" {
			t.Errorf("lag %d; made a topic: %v; made a group: %v; the file holds %q", lag, topics.Has(topic+"x"), madeGroup, kept)
		}
	})
	drain := "drain --store x.db -b " + broker + " -g " + group
	for name, c := range map[string]struct{ command, want string }{
		"no broker":           {"drain -g " + group, "-b"},
		"malformed address":   {"drain -b 127.0.0.1:99999 -g " + group, "127.0.0.1:99999"},
		"closed port":         {"drain -b " + closed + " -g " + group, closed},
		"silent port":         {"drain -b " + silent + " -g " + group, silent},
		"not a broker":        {"drain -b " + web + " -g " + group, web},
		"mistyped group":      {drain + "x", group + "x"},
		"mistyped topic":      {drain + " -t " + topic + "x", topic + "x"},
		"copy without from":   {"drain -b " + broker + " -t " + topic, "--from"},
		"not a count":         {drain + " --max-records lots", "lots"},
		"store in no folder":  {drain + " --store none/x.db", "none"},
		"store is a text":     {drain + " --store " + notes, "notes.txt"},
		"store of no kind":    {drain + " --store oracle://app:" + password + "@" + closed + "/db", "oracle"},
		"store closed":        {drain + " --store postgres://app:" + password + "@" + closed + "/db", closed},
		"store silent":        {drain + " --store postgres://app:" + password + "@" + silent + "/db", silent},
		"no such database":    {drain + " --store " + noDatabase, "no_testbad"},
		"status of no store":  {"status", "spillway.db"},
		"replay of no store":  {"replay --to " + in.service.URL, "spillway.db"},
		"letters of no store": {"dlq list", "spillway.db"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newShell(t)
			s.wantRefusal(c.want, strings.Fields(c.command)...)
			s.wantEmpty()
		})
	}
}

func TestBadInputToReplayChangesNothing(t *testing.T) {
	t.Parallel()
	const n = 100
	s := sqliteStore(t)
	in := newIncident(t, s, n, orders.Spec{})
	in.run(0, in.drain()...)
	closed, _ := deadAddresses(t)
	replay, missing := "replay --to "+in.service.URL, in.topic.Name+"x"

	for _, c := range []struct{ command, want string }{
		{"replay", "--to"},
		{"replay --to ftp://" + closed + "/x", "http, https"},
		{"replay --to http://", "http://"},
		{"replay --to http://app:" + password + "@" + closed + "/x", closed},
		{"replay --to kafka://" + in.kafka.Addr + "/" + missing, missing},
		{"replay --to kafka://" + closed + "/x", closed},
		{"replay --to file:none/out.jsonl", "none"},
		{replay + " --dlq-topic " + missing, missing},
		{replay + " --unique-key value.orderId+", "--unique-key"},
		{replay + " --unique-key vaule.orderId", "vaule"},
		{replay + " --order sideways", "sideways"},
		{replay + " --workers 0", "--workers"},
		{replay + " --spill " + in.group + "x", in.group + "x"},
		{"dlq show 17", "topic:partition:offset"},
		{"dlq redrive", "--all"},
	} {
		in.wantRefusal(c.want, strings.Fields(c.command)...)
	}
	in.wantEmpty()
	if got, applied := in.run(0, "status", "--json").ledger(), in.service.Counts().Orders; !maps.Equal(got, states{spillway.Pending: n}) || applied != consumed {
		t.Fatalf("the ledger became %v, and %d orders were sent", got, applied-consumed)
	}
	// No refused setting was remembered.
	in.run(0, in.replay()...).wantLedger(states{spillway.Delivered: n})
}
