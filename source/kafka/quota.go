package kafka

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/spillway/spillway/internal/concurrent"
	"github.com/spillway/spillway/internal/errkind"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/source"
)

const (
	// minFetchBytes is as far as a quota shrinks a fetch. The first batch comes whole in any case.
	minFetchBytes = 16 << 10
	// minQuotaPause keeps small fetches, which are refused for only a few milliseconds, from spinning.
	minQuotaPause = 100 * time.Millisecond
	// quotaTimeout is several of the windows of 11 s over which a broker measures by default.
	quotaTimeout = time.Minute
)

// quota is what the brokers' answers have shown of their read quotas, which each enforces by itself.
//
// A broker drops an answer that would pass the quota, and sends an empty one
// with a time to wait. Waiting is not enough: as large a fetch is refused
// again until nearly all that was read has left the broker's window.
type quota struct {
	timeout  time.Duration
	notified sync.Once

	mu      sync.Mutex
	brokers map[int32]*throttle
}

// throttle is how one broker with a quota is read.
type throttle struct {
	bytes  int
	resume time.Time
	// refused is when the broker first sent nothing since it last sent something.
	refused time.Time
}

// errQuotaExhausted is the kind of error of a fetch that a quota has kept from getting anything.
var errQuotaExhausted = errors.Join(source.ErrThrottled, source.ErrUnavailable)

// send makes a fetch within the broker's quota, for which it waits, and lowers req.MaxBytes.
func (s *Source) send(ctx context.Context, node int32, req *kmsg.FetchRequest) (*kmsg.FetchResponse, error) {
	for {
		// The client would wait as well, but would hold up every other request to that broker meanwhile.
		if err := s.quota.await(ctx, node, req); err != nil {
			return nil, err
		}
		resp, err := req.RequestWith(ctx, s.client.Broker(int(node)))
		if err != nil {
			return nil, err
		}
		pause := time.Duration(resp.ThrottleMillis) * time.Millisecond
		if pause > 0 && s.config.Notify != nil {
			s.quota.notified.Do(func() {
				s.config.Notify(fmt.Sprintf("The broker's quota limits how fast this reads, so it waits and fetches less. For more speed, %s. To see the clients' quotas: %s", raiseQuota, s.quotaCommand()))
			})
		}
		refused := pause > 0 && resp.ErrorCode == 0 && len(resp.Topics) == 0
		refusedFor := s.quota.record(node, int(req.MaxBytes), pause, refused)
		if !refused {
			return resp, nil
		}
		if refusedFor >= s.quota.timeout {
			return nil, permanent{errkind.Errorf(errQuotaExhausted, "the quota of broker %d has let nothing be read for %s. Other clients use it up, or one batch is larger than it allows in about ten seconds: %s (see %s)",
				node, text.Duration(refusedFor), raiseQuota, s.quotaCommand())}
		}
	}
}

var _ source.Throttler = (*Source)(nil)

// Throttled reports whether a pause that a broker asked for still lasts, or has ended within the last second.
func (s *Source) Throttled() bool {
	s.quota.mu.Lock()
	defer s.quota.mu.Unlock()
	for _, p := range s.quota.brokers {
		if time.Since(p.resume) < time.Second {
			return true
		}
	}
	return false
}

const raiseQuota = "raise consumer_byte_rate or request_percentage for this user or for the client ID spillway"

func (s *Source) quotaCommand() string {
	return s.settings().ToolCommand("kafka-configs.sh", "--describe", "--entity-type", "clients")
}

// await returns when the broker takes a fetch again, and makes req no larger than it is likely to answer.
func (q *quota) await(ctx context.Context, node int32, req *kmsg.FetchRequest) error {
	for {
		var wait time.Duration
		q.mu.Lock()
		if p := q.brokers[node]; p != nil {
			wait, req.MaxBytes = time.Until(p.resume), min(req.MaxBytes, int32(p.bytes))
			req.MinBytes = min(req.MinBytes, req.MaxBytes)
		}
		q.mu.Unlock()
		if wait <= 0 {
			return nil
		}
		if err := concurrent.Sleep(ctx, wait); err != nil {
			return permanent{fmt.Errorf("%w: %w", source.ErrThrottled, err)}
		}
	}
}

// record notes the answer to a fetch of so many bytes, and returns for how long the broker has refused every one.
func (q *quota) record(node int32, asked int, pause time.Duration, refused bool) time.Duration {
	q.mu.Lock()
	defer q.mu.Unlock()
	p := q.brokers[node]
	if p == nil && pause == 0 {
		return 0
	}
	if p == nil {
		p = &throttle{bytes: maxFetchBytes}
		q.brokers[node] = p
	}
	if time.Since(p.resume) > askTimeout { // Nobody has been trying meanwhile.
		p.refused = time.Time{}
	}
	if resume := time.Now().Add(max(pause, minQuotaPause)); pause > 0 && resume.After(p.resume) {
		p.resume = resume
	}
	if !refused { // Fetches grow again, since the quota may have been raised.
		p.bytes, p.refused = min(p.bytes+p.bytes/4, maxFetchBytes), time.Time{}
		return 0
	}
	p.bytes = max(minFetchBytes, min(p.bytes, asked/4))
	if p.refused.IsZero() {
		p.refused = time.Now()
	}
	return time.Since(p.refused)
}
