package rabbitmq_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/test/brokertest"
	"github.com/spillway/spillway/internal/test/clitest"
	"github.com/spillway/spillway/internal/test/sourcetest"
	"github.com/spillway/spillway/internal/test/testserver"
)

// incident takes a backlog to a side queue, through a drain that is killed.
func (b *broker) incident(t *testing.T) {
	total := 3000
	if *full {
		total = 100_000
	}
	sh := clitest.New(t, b.plain.Password, "SPILLWAY_RABBITMQ_PASSWORD="+b.plain.Password, "SPILLWAY_RABBITMQ_MANAGEMENT="+b.Management)
	src, queue, side := open(t, b.managed), b.queue(t, nil), b.queue(t, nil)
	b.publish(t, queue, total, numbered)
	address := "amqp://" + b.plain.User + ":" + b.plain.Password + "@" + b.Addr
	require.Contains(t, sh.Run(0, "lag", "-b", address, "-t", queue, "--sample", "0s", "--json"), fmt.Sprint(total))
	require.Contains(t, sh.Run(0, "diagnose", "-b", address, "-t", queue, "--sample", "0s"), "spillway drain -b amqp://"+b.plain.User+"@"+b.Addr)
	require.Contains(t, sh.Run(0, "plan", "-b", address, "-t", queue, "--produce-rate", "1", "--consumer-rate", "5"), "no limit")
	require.Contains(t, sh.Run(0, "doctor", "-b", address, "-t", queue), "Management API")
	require.Contains(t, sh.Run(2, "drain", "-b", address, "-t", queue, "--copy-only"), "reading a message takes it")

	fleeting := b.queue(t, amqp.Table{"auto-delete": true})
	require.Contains(t, sh.Run(2, "drain", "-b", address, "-t", fleeting, "--stop-command", "true"), "is auto-delete")
	require.Contains(t, sh.Run(2, "relay", "-b", address, "-t", fleeting, "--stop-command", "true", "--to", "amqp://"+b.Addr+"/"+side), "is auto-delete")

	// Following keeps this drain from finishing before it is killed.
	sh.KillWhen(queue, func() bool { return sh.Staged(queue) > 100 }, "drain", "-b", address, "-t", queue, "--follow", "--write-batch", "20")
	sourcetest.Await(t, "the broker to take its batch back", func() bool {
		ledger, err := sh.Store.Ledger(t.Context(), queue)
		require.NoError(t, err)
		backlogs, err := src.Backlog(t.Context(), "", []string{queue})
		require.NoError(t, err)
		left := backlogs[spillway.Partition{Topic: queue}]
		return ledger.Staged+left.Ready >= int64(total) && *left.Consumers == 0 && left.InFlight != nil && *left.InFlight == 0
	})
	left, began := waiting(t, src, queue), time.Now()
	require.Contains(t, sh.Run(0, "drain"), "If the application starts before the replay ends")
	t.Logf("drained the %d left at %.0f a second", left, float64(left)/time.Since(began).Seconds())
	require.Contains(t, sh.Run(0, "status"), "messages taken out of "+queue)
	require.Contains(t, sh.Run(2, "undo"), "impossible")
	require.Contains(t, sh.Run(0, "verify"), "No record was compared")
	require.Contains(t, sh.Run(2, "replay", "--to", "amqp://"+b.Addr+"/"+queue), "own source queue")
	alias := strings.Replace(address, "127.0.0.1", "localhost", 1)
	require.Contains(t, sh.Run(2, "replay", "--to", alias+"/"+queue), "but so may two brokers")
	require.Contains(t, sh.Run(2, "replay", "-b", alias, "--to", address+"/"+queue), "--force")
	require.Contains(t, sh.Run(2, "replay", "--to", "amqp://"+b.Addr+"?exchange="+queue), "own source queue "+queue)
	require.Contains(t, sh.Run(2, "replay", "--to", alias+"?exchange="+side), "cannot be checked")
	require.Contains(t, sh.Run(2, "relay", "--to", "amqp://"+b.Addr+"/%2F?exchange="+queue), "own source queue "+queue)
	testserver.WriteFiles(t, sh.Dir, map[string]string{"ca.pem": b.CA.PEM()})
	sh.Run(0, "replay", "-b", "amqps://"+b.plain.User+"@"+b.Secure, "--tls-ca", "ca.pem", "--to", "amqps://"+b.Secure+"/"+side, "--workers", "256")

	copies, deliveries := waiting(t, src, side), b.consume(t, side, 0)
	inOrder, seen := brokertest.KeyOrder(t)
	for range copies {
		d := <-deliveries
		inOrder(fmt.Sprint(d.Headers["spillway.key"]), string(d.Body))
	}
	require.Equal(t, total, len(seen))
	require.LessOrEqual(t, copies, total+20, "only the batch at the kill may come twice")
	t.Logf("%d came twice", copies-total)
	sh.RequireNotStored(b.plain.Password)
	if *full {
		require.Regexp(t, queue+`\s+0\s+0\s`, b.Control(t, "list_queues", "name", "messages_ready", "messages_unacknowledged"))
	}
	b.publish(t, queue, 1, numbered)
	require.Regexp(t, `(?s)delivered 1 in.*Handed back`, sh.Run(0, "relay", "--hand-back", "--to", "amqp://"+b.Addr+"?exchange="+side))
	b.publish(t, queue, 1, func(int) (string, amqp.Publishing) { return "", amqp.Publishing{Body: []byte("new")} })
	require.Equal(t, "new", string((<-b.consume(t, queue, 0)).Body))
	require.Zero(t, waiting(t, src, queue))
}
