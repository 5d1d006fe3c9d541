package testserver

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

// Member is a member of a group that notes what it handles. Without an offset it starts at the end.
type Member struct {
	// Handle, if set, is called for each record first. While it returns false, the record's partition is stuck.
	Handle func(*kgo.Record) bool
	// CommitEvery is how many records it handles between commits. With 0 it commits each poll.
	CommitEvery int

	mu      sync.Mutex
	handled []*kgo.Record
	stop    func()
}

// Join starts the member, which may have been stopped before. It is stopped when the test ends.
func (k *KafkaServer) Join(t testing.TB, m *Member, group string, topics ...string) *Member {
	client, err := k.newClient(kgo.ConsumerGroup(group), kgo.ConsumeTopics(topics...), kgo.ConsumeResetOffset(kgo.NewOffset().AtEnd()),
		kgo.DisableAutoCommit(), kgo.FetchMaxWait(100*time.Millisecond), kgo.HeartbeatInterval(200*time.Millisecond))
	must(t, err)
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { m.consume(ctx, client) })
	m.mu.Lock()
	defer m.mu.Unlock()
	m.stop = sync.OnceFunc(func() {
		cancel()
		running.Wait()
		client.Close()
	})
	t.Cleanup(m.stop)
	return m
}

func (m *Member) consume(ctx context.Context, client *kgo.Client) {
	var left, uncommitted []*kgo.Record
	commit := func() {
		if client.CommitRecords(context.Background(), uncommitted...) == nil {
			uncommitted = nil
		}
	}
	defer commit()
	for ctx.Err() == nil {
		polling, cancel := context.WithTimeout(ctx, 100*time.Millisecond)
		records, stuck := append(left, client.PollFetches(polling).Records()...), map[string]bool{}
		cancel()
		left = nil
		for _, r := range records {
			partition := fmt.Sprint(r.Topic, r.Partition)
			if stuck[partition] = stuck[partition] || ctx.Err() != nil || m.Handle != nil && !m.Handle(r); stuck[partition] {
				left = append(left, r)
				continue
			}
			m.mu.Lock()
			m.handled = append(m.handled, r)
			m.mu.Unlock()
			if uncommitted = append(uncommitted, r); m.CommitEvery > 0 && len(uncommitted) >= m.CommitEvery {
				commit()
			}
		}
		if m.CommitEvery == 0 {
			commit()
		}
	}
}

// Stop has the member commit what it has handled, and leave.
func (m *Member) Stop() {
	m.mu.Lock()
	stop := m.stop
	m.mu.Unlock()
	stop()
}

// Handled returns the records handled so far, in order, with any repeats.
func (m *Member) Handled() []*kgo.Record {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.Clip(m.handled)
}
