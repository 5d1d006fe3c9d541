//go:build unix

package recovery

import (
	"context"
	"fmt"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"
)

const eventsPerOrder = 5

// producer writes the events of orders. Each order keeps to one topic.
type producer struct {
	t      *testing.T
	client *kgo.Client
	topics []string

	mu   sync.Mutex
	sent int
	// last is the number of each order's last event, counted from 1.
	last map[string]int
}

// next spaces an order's events from a few records to hundreds apart. Near ones would be handled at the same time if they
// reached two consumers. Far ones lie on both sides of the claim and of the hand-back.
func (p *producer) next() *kgo.Record {
	spacings := []int{1, 8, 30, 80}
	lane, n := p.sent%len(spacings), p.sent/len(spacings)
	p.sent++
	spacing := spacings[lane]
	number := n/(spacing*eventsPerOrder)*spacing + n%spacing
	order := fmt.Sprintf("order-%d-%d", lane, number)
	p.last[order]++
	return &kgo.Record{Topic: p.topics[number%len(p.topics)], Key: []byte(order), Value: []byte(strconv.Itoa(p.last[order]))}
}

func (p *producer) produce(n int) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	records := make([]*kgo.Record, n)
	for i := range records {
		records[i] = p.next()
	}
	// Not the test's context: a record that is counted must be written.
	ctx, cancel := context.WithTimeout(context.Background(), patience())
	defer cancel()
	return p.client.ProduceSync(ctx, records...).FirstErr()
}

// poison writes a record on which the listener fails, and returns it as topic:partition:offset.
func (p *producer) poison() string {
	r, err := p.client.ProduceSync(p.t.Context(), &kgo.Record{Topic: p.topics[0], Key: []byte("poison"), Value: []byte("not a number")}).First()
	require.NoError(p.t, err)
	return fmt.Sprintf("%s:%d:%d", r.Topic, r.Partition, r.Offset)
}

// stream produces so many records a second, by the clock, until stop is called or the test ends.
func (p *producer) stream(rate float64) (stop func()) {
	ctx, cancel := context.WithCancel(p.t.Context())
	var running sync.WaitGroup
	running.Go(func() {
		for start, sent := time.Now(), 0; ctx.Err() == nil; time.Sleep(100 * time.Millisecond) {
			due := int(time.Since(start).Seconds()*rate) - sent
			if !assert.NoError(p.t, p.produce(due)) {
				return
			}
			sent += due
		}
	})
	stop = func() {
		cancel()
		running.Wait()
	}
	p.t.Cleanup(stop)
	return stop
}
