package rabbitmq_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/test/sourcetest"
)

// incident takes a backlog to a side queue, through a drain that is killed.
func (b *broker) incident(t *testing.T) {
	total, dir := 3000, t.TempDir()
	if *full {
		total = 100_000
	}
	program := b.program(t)
	src, queue, side := open(t, b.managed), b.queue(t, nil), b.queue(t, nil)
	b.publish(t, queue, total, numbered)
	st, path := newStore(t)
	command := func(args ...string) *exec.Cmd {
		cmd := exec.CommandContext(t.Context(), program, args...)
		cmd.Dir, cmd.Env = dir, append(os.Environ(), "SPILLWAY_STORE="+path, "SPILLWAY_RABBITMQ_PASSWORD="+b.plain.Password, "SPILLWAY_RABBITMQ_MANAGEMENT="+b.Management)
		return cmd
	}
	spill := func(succeeds bool, args ...string) string {
		t.Helper()
		out, err := command(args...).CombinedOutput()
		require.Equal(t, succeeds, err == nil, "%v: %s", args, out)
		require.NotContains(t, string(out), b.plain.Password)
		t.Logf("spillway %s\n%s", args[0], out)
		return string(out)
	}
	address := "amqp://" + b.plain.User + ":" + b.plain.Password + "@" + b.Addr
	require.Contains(t, spill(true, "lag", "-b", address, "-t", queue, "--sample", "0s", "--json"), fmt.Sprint(total))
	require.Contains(t, spill(true, "diagnose", "-b", address, "-t", queue, "--sample", "0s"), "spillway drain -b amqp://"+b.plain.User+"@"+b.Addr)
	require.Contains(t, spill(true, "plan", "-b", address, "-t", queue, "--produce-rate", "1", "--consumer-rate", "5"), "no limit")
	require.Contains(t, spill(true, "doctor", "-b", address, "-t", queue), "Management API")
	require.Contains(t, spill(false, "drain", "-b", address, "-t", queue, "--copy-only"), "reading a message takes it")

	fleeting := b.queue(t, amqp.Table{"auto-delete": true})
	require.Contains(t, spill(false, "drain", "-b", address, "-t", fleeting, "--stop-command", "true"), "is auto-delete")
	require.Contains(t, spill(false, "relay", "-b", address, "-t", fleeting, "--stop-command", "true", "--to", "amqp://"+b.Addr+"/"+side), "is auto-delete")

	// Following keeps this drain from finishing before it is killed.
	doomed := command("drain", "-b", address, "-t", queue, "--follow", "--write-batch", "20")
	require.NoError(t, doomed.Start())
	sourcetest.Await(t, "the drain to stage some", func() bool {
		ledger, _ := st.Ledger(t.Context(), queue) // At first there is no spill.
		return ledger.Staged > 100
	})
	require.NoError(t, doomed.Process.Kill())
	require.Error(t, doomed.Wait())
	sourcetest.Await(t, "the broker to take its batch back", func() bool {
		ledger, err := st.Ledger(t.Context(), queue)
		require.NoError(t, err)
		backlogs, err := src.Backlog(t.Context(), "", []string{queue})
		require.NoError(t, err)
		left := backlogs[spillway.Partition{Topic: queue}]
		return ledger.Staged+left.Ready >= int64(total) && *left.Consumers == 0 && left.InFlight != nil && *left.InFlight == 0
	})
	left, began := waiting(t, src, queue), time.Now()
	require.Contains(t, spill(true, "drain"), "If the application starts before the replay ends")
	t.Logf("drained the %d left at %.0f a second", left, float64(left)/time.Since(began).Seconds())
	require.Contains(t, spill(true, "status"), "messages taken out of "+queue)
	require.Contains(t, spill(false, "undo"), "impossible")
	require.Contains(t, spill(true, "verify"), "No record was compared")
	require.Contains(t, spill(false, "replay", "--to", "amqp://"+b.Addr+"/"+queue), "own source queue")
	alias := strings.Replace(address, "127.0.0.1", "localhost", 1)
	require.Contains(t, spill(false, "replay", "--to", alias+"/"+queue), "but so may two brokers")
	require.Contains(t, spill(false, "replay", "-b", alias, "--to", address+"/"+queue), "--force")
	require.Contains(t, spill(false, "replay", "--to", "amqp://"+b.Addr+"?exchange="+queue), "own source queue "+queue)
	require.Contains(t, spill(false, "replay", "--to", alias+"?exchange="+side), "cannot be checked")
	require.Contains(t, spill(false, "relay", "--to", "amqp://"+b.Addr+"/%2F?exchange="+queue), "own source queue "+queue)
	ca := filepath.Join(dir, "ca.pem")
	require.NoError(t, os.WriteFile(ca, []byte(b.CA.PEM()), 0o600))
	spill(true, "replay", "-b", "amqps://"+b.plain.User+"@"+b.Secure, "--tls-ca", ca, "--to", "amqps://"+b.Secure+"/"+side, "--workers", "256")

	copies, deliveries := waiting(t, src, side), b.consume(t, side, 0)
	last, seen := map[any]string{}, map[string]bool{}
	for range copies {
		d := <-deliveries
		if key, body := d.Headers["spillway.key"], string(d.Body); !seen[body] {
			require.Less(t, last[key], body, "the order of key %s", key)
			last[key], seen[body] = body, true
		}
	}
	require.Equal(t, total, len(seen))
	require.LessOrEqual(t, copies, total+20, "only the batch at the kill may come twice")
	t.Logf("%d came twice", copies-total)
	for _, file := range []string{path, path + "-wal"} {
		stored, err := os.ReadFile(file)
		require.NoError(t, err)
		require.NotContains(t, string(stored), b.plain.Password)
	}
	if *full {
		require.Regexp(t, queue+`\s+0\s+0\s`, b.Control(t, "list_queues", "name", "messages_ready", "messages_unacknowledged"))
	}
	b.publish(t, queue, 1, numbered)
	require.Regexp(t, `(?s)delivered 1 in.*Handed back`, spill(true, "relay", "--hand-back", "--to", "amqp://"+b.Addr+"?exchange="+side))
	b.publish(t, queue, 1, func(int) (string, amqp.Publishing) { return "", amqp.Publishing{Body: []byte("new")} })
	require.Equal(t, "new", string((<-b.consume(t, queue, 0)).Body))
	require.Zero(t, waiting(t, src, queue))
}
