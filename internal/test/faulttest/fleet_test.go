//go:build unix

package faulttest

import (
	"context"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

// fleet is the members of a group, as a deployment that is scaled up and down. They start at the end where the group
// has no offset, and commit each poll once they have handled it.
type fleet struct {
	kafka        *kafka
	topic, group string
	size         int
	// handle takes each record, and failed hears of a commit that did.
	handle func(*kgo.Record)
	failed func([]*kgo.Record)

	mu sync.Mutex
	// leave is nil unless they run.
	leave func()
}

// start calls first and starts the members, unless they run already.
func (f *fleet) start(first func()) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.leave != nil {
		return nil
	}
	first()
	ctx, stop := context.WithCancel(context.Background())
	var members sync.WaitGroup
	f.leave = func() {
		stop()
		members.Wait()
	}
	for range f.size {
		client, err := kgo.NewClient(kgo.SeedBrokers(f.kafka.Addrs...), kgo.ConsumerGroup(f.group), kgo.ConsumeTopics(f.topic),
			kgo.ConsumeResetOffset(kgo.NewOffset().AtEnd()), kgo.DisableAutoCommit(), kgo.BlockRebalanceOnPoll(), kgo.Balancers(kgo.RangeBalancer()),
			kgo.SessionTimeout(20*time.Second), kgo.HeartbeatInterval(time.Second/2), kgo.MetadataMinAge(time.Second/4), kgo.FetchMaxWait(time.Second/2))
		if err != nil {
			return err
		}
		members.Go(func() { f.consume(ctx, client) })
	}
	return nil
}

func (f *fleet) consume(ctx context.Context, client *kgo.Client) {
	defer client.CloseAllowingRebalance()
	for ctx.Err() == nil {
		records := client.PollRecords(ctx, 10).Records()
		for _, r := range records {
			f.handle(r)
		}
		if len(records) > 0 && !commit(client, records) {
			f.failed(records)
		}
		client.AllowRebalance()
	}
}

// commit rides out a broker's death, since a tail that is never committed rightly keeps a recovery from ending.
func commit(client *kgo.Client, records []*kgo.Record) bool {
	ctx, cancel := context.WithTimeout(context.Background(), 20*time.Second)
	defer cancel()
	for ; ctx.Err() == nil; time.Sleep(time.Second / 4) {
		if client.CommitRecords(ctx, records...) == nil {
			return true
		}
	}
	return false
}

// stop lets the members finish their polls and leave, and then calls last. It does neither unless they run.
func (f *fleet) stop(last func()) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.leave != nil {
		f.leave()
		f.leave = nil
		last()
	}
}

func (f *fleet) runs() bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.leave != nil
}
