//go:build unix

package recovery

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/samber/lo"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/spillway/spillway/internal/test/testserver"
)

const partitions = 8

// catchUpPartitions is also the number of catch-up consumers.
func catchUpPartitions() int { return sized(16, 64) }

// setting is what one incident has that another has not.
type setting struct {
	librdkafka bool
	spring     []string
	// topics and catchUpReplicas are 1 unless set.
	topics, catchUpReplicas int
}

// incident is an application that runs, and a producer that goes on until the recovery has been checked.
type incident struct {
	t                    *testing.T
	kafka                *testserver.KafkaServer
	admin                *kadm.Client
	table                testserver.OrderTable
	dir, group           string
	application, catchUp *deployment
	producer             *producer
	stopProducer         func()
	// backlog is how many records the test is to write at once.
	backlog int
	// alone is when the application worked on the backlog by itself.
	alone span
	// recovery is nil unless recover runs.
	recovery *process
}

func newIncident(t *testing.T, s setting) *incident {
	if !*full {
		t.Parallel()
	}
	k := testserver.Kafka(t)
	testserver.Spillway(t) // The application would clear its backlog during the build.
	in := &incident{t: t, kafka: k, admin: k.Admin(t), table: testserver.NewOrderTable(t), dir: t.TempDir(), backlog: sized(1200, 30_000)}
	topics := lo.Times(max(s.topics, 1), func(int) string { return k.Topic(t, partitions, nil) })
	in.group = topics[0] + "-service"
	var start kadm.Offsets
	for _, topic := range topics {
		for partition := range int32(partitions) {
			start.AddOffset(topic, partition, 0, -1)
		}
	}
	require.NoError(t, in.admin.CommitAllOffsets(t.Context(), in.group, start))

	replicas := max(s.catchUpReplicas, 1)
	options := testserver.OrderServiceOptions{Table: in.table, Librdkafka: s.librdkafka, Spring: s.spring, Consumers: catchUpPartitions() / replicas}
	in.catchUp = newDeployment(t, "catch-up", replicas, options)
	// With few consumers, a small backlog outlasts the catch-up consumers' start on a busy machine.
	options.Group, options.Topics, options.Consumers = in.group, topics, sized(2, partitions)
	in.application = newDeployment(t, "application", 1, options)
	require.NoError(t, in.application.start(nil))
	in.awaitMembers(in.group, options.Consumers)
	if !*full { // What arrives while it starts again is then soon handled.
		in.application.options.PerRecord = time.Millisecond
	}

	// Half of what the application can handle.
	in.producer = &producer{t: t, client: k.Client(t, kgo.ProducerLinger(0)), topics: topics, last: map[string]int{}}
	in.stopProducer = in.producer.stream(2.5 * float64(options.Consumers))
	return in
}

func (in *incident) produce(n int) { require.NoError(in.t, in.producer.produce(n)) }

// until waits for something, and fails at once if an application or recover ends that should not.
func (in *incident) until(what string, done func() bool) {
	in.t.Helper()
	for deadline := time.Now().Add(patience()); !done(); time.Sleep(sized(time.Second, 2*time.Second)) {
		require.NoError(in.t, in.application.crashed())
		require.NoError(in.t, in.catchUp.crashed())
		require.False(in.t, in.recovery != nil && in.recovery.hasEnded(), "recover ended before %s", what)
		require.True(in.t, time.Now().Before(deadline), "gave up waiting for %s", what)
	}
}

// awaitMembers waits until a group of either protocol is stable with n members.
func (in *incident) awaitMembers(group string, n int) {
	in.t.Helper()
	in.until(fmt.Sprintf("%s had %d members", group, n), func() bool {
		if groups, err := in.admin.DescribeConsumerGroups(in.t.Context(), group); err == nil && len(groups[group].Members) > 0 {
			return groups[group].State == "Stable" && len(groups[group].Members) == n
		}
		groups, err := in.admin.DescribeGroups(in.t.Context(), group)
		return err == nil && groups[group].State == "Stable" && len(groups[group].Members) == n
	})
}

func (in *incident) catchUpRows() []row {
	return lo.Filter(in.table.Rows(in.t), func(r row, _ int) bool { return fromCatchUp(r) })
}

// startRecovery lets the application work on the backlog for a while, and then starts recover.
func (in *incident) startRecovery() {
	in.alone.from = time.Now().Add(time.Second)
	time.Sleep(sized(2*time.Second, 11*time.Second))
	in.alone.to = time.Now()
	in.recovery = in.start("recover", "-b", in.kafka.Addr, "-g", in.group, "--catchup-partitions", fmt.Sprint(catchUpPartitions()),
		"--yes", "--json", "--sample", "3s", "--stop-command", in.application.stopCommand, "--start-command", in.application.startCommand,
		"--catchup-start-command", in.catchUp.startCommand, "--catchup-stop-command", in.catchUp.stopCommand)
}

// finish waits for the hand-back and for the application to go on from it, and returns the table once it has been checked.
func (in *incident) finish(exit int) []row {
	t := in.t
	var result struct {
		HandedBack bool `json:"handed_back"`
		States     struct{ Delivered, Forwarded int }
	}
	in.until("its end", in.recovery.hasEnded)
	in.recovery.decode(exit, &result)
	in.recovery = nil
	require.True(t, result.HandedBack)
	require.Zero(t, in.catchUp.live(), "catch-up consumers still run")
	require.Equal(t, 1, in.application.live(), "the application has not been started")

	in.until("the application handled a record again", func() bool { return !fromCatchUp(lo.LastOrEmpty(in.table.Rows(t))) })
	in.stopProducer()
	in.until("the application had no lag", func() bool {
		committed, err := in.admin.FetchOffsets(t.Context(), in.group)
		require.NoError(t, err)
		ends, err := in.admin.ListEndOffsets(t.Context(), in.producer.topics...)
		require.NoError(t, err)
		return lo.EveryBy(committed.Sorted(), func(o kadm.OffsetResponse) bool { return o.At == ends[o.Topic][o.Partition].Offset })
	})
	require.NoError(t, in.application.stop())

	rows := in.table.Rows(t)
	found := faults(rows, in.producer.last)
	require.Empty(t, lo.Subset(found, 0, 20), "the first of %d faults", len(found))
	caughtUp := len(lo.UniqBy(in.catchUpRows(), eventOf))
	t.Logf("%d events of %d orders, %d of them through the catch-up consumers; none lost or out of order, and %d repeats",
		in.producer.sent, len(in.producer.last), caughtUp, len(rows)-in.producer.sent)
	assert.Greater(t, caughtUp, in.backlog/3, "the application cleared the backlog by itself, so the test shows little")
	assert.Equal(t, caughtUp, result.States.Delivered, "the ledger disagrees with the table")
	assert.Zero(t, result.States.Forwarded)
	return rows
}

// measure holds a full run to its goals. The catch-up rate is taken from the consumers' first record until they have
// handled nine tenths of the backlog, since in the end they wait for the producer, or until the test disturbed them.
func (in *incident) measure(rows []row, disturbed time.Time, pauseLimit time.Duration) {
	if !*full {
		return
	}
	caughtUp := lo.UniqBy(in.catchUpRows(), eventOf)
	whole := span{caughtUp[0].At, lo.LastOrEmpty(caughtUp).At}
	busy := span{whole.from, caughtUp[min(in.backlog, len(caughtUp))*9/10].At}
	if !disturbed.IsZero() {
		busy.to = disturbed
	}
	own, wide := rate(rows, in.alone), rate(caughtUp, busy)

	var startUps []span
	for _, instance := range slices.Concat(in.application.instances(), in.catchUp.instances()) {
		launched, ready := instance.StartUp()
		startUps = append(startUps, span{launched, ready})
	}
	pause, endedBy := longestPause(rows, startUps)
	gross, _ := longestPause(rows, nil)

	in.t.Logf("the application handled %.0f/s, and the catch-up consumers %.0f/s for %.0f s: %.1f times as many (%.1f over all their %.0f s)",
		own, wide, busy.length().Seconds(), wide/own, rate(caughtUp, whole)/own, whole.length().Seconds())
	in.t.Logf("the longest pause was %.1f s, until %s went on (%.1f s with start-ups)", pause.Seconds(), endedBy.Instance, gross.Seconds())
	assert.Greater(in.t, own, 30.0, "the application fell far short of its 40/s, which flatters the catch-up; measure on a quiet machine")
	assert.GreaterOrEqual(in.t, wide/own, 6.0, "the catch-up rate, in times the application's")
	assert.Less(in.t, pause, pauseLimit, "the longest pause")
}

// process is a run of spillway.
type process struct {
	t      *testing.T
	cmd    *exec.Cmd
	stdout strings.Builder
	ended  chan struct{}
}

// start runs spillway with none of the developer's settings. What it said is shown if the test fails, or under -full.
func (in *incident) start(args ...string) *process {
	t := in.t
	stderr, err := os.CreateTemp(in.dir, "stderr")
	require.NoError(t, err)
	defer stderr.Close()
	ctx, cancel := context.WithCancel(context.Background())
	p := &process{t: t, ended: make(chan struct{})}
	p.cmd = exec.CommandContext(ctx, testserver.Spillway(t), append(args, "--store", filepath.Join(in.dir, "spillway.db"))...)
	p.cmd.Dir, p.cmd.Env, p.cmd.Stdout, p.cmd.Stderr = in.dir, []string{"HOME=" + in.dir, "TMPDIR=" + in.dir}, &p.stdout, stderr
	p.cmd.WaitDelay = 10 * time.Second
	t.Cleanup(cancel)
	require.NoError(t, testserver.StartChild(p.cmd))
	go func() {
		defer close(p.ended)
		_ = p.cmd.Wait() // ProcessState tells how it ended.
	}()
	t.Cleanup(func() {
		cancel()
		<-p.ended
		if said, _ := os.ReadFile(stderr.Name()); args[0] != "status" && (t.Failed() || *full) {
			t.Logf("spillway %s\n%s%s", args[0], said, &p.stdout)
		}
	})
	return p
}

func (p *process) hasEnded() bool {
	select {
	case <-p.ended:
		return true
	default:
		return false
	}
}

// wait fails the test unless the process ends with this exit code.
func (p *process) wait(exit int) {
	p.t.Helper()
	select {
	case <-p.ended:
	case <-time.After(patience()):
		p.t.Fatalf("spillway %s does not end", p.cmd.Args[1])
	}
	require.Equal(p.t, exit, p.cmd.ProcessState.ExitCode(), "the exit code of spillway %s", p.cmd.Args[1])
}

// decode is wait for a process that prints one JSON document.
func (p *process) decode(exit int, into any) {
	p.t.Helper()
	p.wait(exit)
	require.NoError(p.t, json.Unmarshal([]byte(p.stdout.String()), into), p.stdout.String())
}
