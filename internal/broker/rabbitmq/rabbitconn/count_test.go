package rabbitconn

import (
	"testing"
	"testing/synctest"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway/source"
)

// busyQueue answers so many counts as the broker does when a quorum queue is too slow for it.
type busyQueue struct {
	timeouts int
	network  time.Duration
	count    amqp.Queue
}

func (b *busyQueue) QueueDeclarePassive(string, bool, bool, bool, bool, amqp.Table) (amqp.Queue, error) {
	time.Sleep(b.network)
	if b.timeouts == 0 {
		return b.count, nil
	}
	b.timeouts--
	time.Sleep(countTimeout)
	return amqp.Queue{}, nil
}

func (b *busyQueue) Qos(int, int, bool) error {
	time.Sleep(b.network)
	return nil
}

func TestATimeOutIsNotAnEmptyQueue(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for _, b := range []*busyQueue{{timeouts: 3, count: amqp.Queue{Messages: 9, Consumers: 2}}, {network: time.Second}} {
			q, err := CountOn(b, "q")
			require.NoError(t, err)
			require.Equal(t, b.count, q)
		}
		_, err := CountOn(&busyQueue{timeouts: 100, network: time.Second}, "q")
		require.ErrorIs(t, err, source.ErrUnavailable)
	})
}
