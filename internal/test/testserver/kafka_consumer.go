package testserver

import (
	"bytes"
	"cmp"
	"context"
	_ "embed"
	"fmt"
	"io"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"
)

//go:embed java/Application.java
var applicationSource string

// JavaOptions describes a [JavaConsumer]. Group and Topic are needed.
type JavaOptions struct {
	Group, Topic string
	// Protocol is group.protocol: "classic", the default, or "consumer" (KIP-848).
	Protocol string
	// InstanceID makes it a static member, which stays in the group after it
	// has stopped, until its session ends.
	InstanceID string
	// Assign makes it take every partition by hand. It commits, but is no member.
	Assign bool
	// PerRecord is how long a record takes to handle.
	PerRecord time.Duration
	// CommitEvery is the least time between commits. With 0, each poll of up to 20 records is committed.
	CommitEvery time.Duration
	// Properties are added to the consumer's settings, and override ours. A
	// classic session lasts 45 s unless session.timeout.ms is among them.
	Properties map[string]string
}

// Handled names a record that a [JavaConsumer] has finished with.
type Handled struct {
	Partition int32
	Offset    int64
}

// Rebalance is one call of a [JavaConsumer]'s rebalance listener.
type Rebalance struct {
	// Callback is "assigned", "revoked" or "lost".
	Callback   string
	Partitions []int32
}

// JavaConsumer is an application built on Kafka's own Java client. It starts
// at the earliest record where the group has no offset, reads only committed
// transactions, and commits only what it has handled.
type JavaConsumer struct {
	cmd     *exec.Cmd
	input   io.Closer
	process *process
	events  javaEvents
}

// JavaConsumer starts a consumer, and does not wait for it to join. It is
// killed when the test ends.
func (k *KafkaServer) JavaConsumer(t testing.TB, opts JavaOptions) *JavaConsumer {
	t.Helper()
	skipIfShort(t, "Java and Maven")
	java, err := kafkaJVM(t.Context(), k.version)
	must(t, err)
	java, err = java.compile(t.Context(), "Application", applicationSource)
	must(t, err)

	args := []string{
		opts.Topic, strconv.FormatBool(opts.Assign), fmt.Sprint(opts.PerRecord.Microseconds()), fmt.Sprint(opts.CommitEvery.Milliseconds()),
		"bootstrap.servers=" + strings.Join(k.Addrs, ","), "group.id=" + opts.Group, "group.protocol=" + cmp.Or(opts.Protocol, "classic"),
		"enable.auto.commit=false", "auto.offset.reset=earliest", "isolation.level=read_committed", "max.poll.records=20",
		"enable.metrics.push=false",
	}
	if opts.Protocol != "consumer" { // There the broker decides.
		args = append(args, "heartbeat.interval.ms=300")
	}
	if opts.InstanceID != "" {
		args = append(args, "group.instance.id="+opts.InstanceID)
	}
	for name, value := range opts.Properties {
		args = append(args, name+"="+value)
	}
	c := &JavaConsumer{cmd: java.with("-Xms32m", "-Xmx128m").command(context.Background(), "warn", "Application", args...)}
	c.cmd.Stdout = &c.events
	c.input, err = c.cmd.StdinPipe()
	must(t, err)
	c.process = &process{command: func() *exec.Cmd { return c.cmd }, log: filepath.Join(t.TempDir(), "consumer.log"), fatal: syscall.SIGKILL}
	must(t, c.process.start(t.Context()))
	t.Cleanup(c.Kill)
	return c
}

// Handled returns the records handled so far, in order, with any repeats.
func (c *JavaConsumer) Handled() []Handled {
	c.events.mu.Lock()
	defer c.events.mu.Unlock()
	return slices.Clip(c.events.handled)
}

// Rebalances returns the calls of the rebalance listener so far.
func (c *JavaConsumer) Rebalances() []Rebalance {
	c.events.mu.Lock()
	defer c.events.mu.Unlock()
	return slices.Clip(c.events.rebalances)
}

// Generation returns the member's generation, or under KIP-848 its epoch, as
// of its last poll. It is below 1 until the consumer has joined.
func (c *JavaConsumer) Generation() int {
	c.events.mu.Lock()
	defer c.events.mu.Unlock()
	return c.events.generation
}

// Await waits until done is true. The test fails if the consumer ends first.
func (c *JavaConsumer) Await(t testing.TB, what string, done func() bool) {
	t.Helper()
	for deadline := time.After(waitLimit); !done(); {
		select {
		case <-c.process.exited:
			t.Fatalf("testserver: the Java consumer ended with %s before %s\n%s", c.cmd.ProcessState, what, c.process.logTail())
		case <-deadline:
			t.Fatalf("testserver: gave up waiting for %s\n%s", what, c.process.logTail())
		case <-time.After(20 * time.Millisecond):
		}
	}
}

// Stop has the consumer commit and close, and waits until it has.
func (c *JavaConsumer) Stop(t testing.TB) {
	t.Helper()
	c.input.Close()
	select {
	case <-c.process.exited:
	case <-time.After(waitLimit):
		t.Fatalf("testserver: the Java consumer does not stop\n%s", c.process.logTail())
	}
	if !c.cmd.ProcessState.Success() {
		t.Fatalf("testserver: the Java consumer ended with %s\n%s", c.cmd.ProcessState, c.process.logTail())
	}
}

// Kill ends the consumer as kill -9 does. It stays a member until its session ends.
func (c *JavaConsumer) Kill() { _ = c.process.kill() }

// javaEvents reads the consumer's output as it is written.
type javaEvents struct {
	mu         sync.Mutex
	rest       []byte
	handled    []Handled
	rebalances []Rebalance
	generation int
}

func (e *javaEvents) Write(b []byte) (int, error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.rest = append(e.rest, b...)
	for bytes.ContainsRune(e.rest, '\n') {
		var line []byte
		line, e.rest, _ = bytes.Cut(e.rest, []byte("\n"))
		kind, rest, _ := strings.Cut(strings.TrimSpace(string(line)), " ")
		switch kind { // The JVM may print warnings of its own among these.
		case "handled":
			var h Handled
			if _, err := fmt.Sscan(rest, &h.Partition, &h.Offset); err != nil {
				return 0, err
			}
			e.handled = append(e.handled, h)
		case "generation":
			if _, err := fmt.Sscan(rest, &e.generation); err != nil {
				return 0, err
			}
		case "assigned", "revoked", "lost":
			call := Rebalance{Callback: kind}
			for field := range strings.FieldsSeq(rest) {
				partition, err := strconv.ParseInt(field, 10, 32)
				if err != nil {
					return 0, err
				}
				call.Partitions = append(call.Partitions, int32(partition))
			}
			e.rebalances = append(e.rebalances, call)
		}
	}
	return len(b), nil
}
