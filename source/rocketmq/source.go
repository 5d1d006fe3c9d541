// Package rocketmq reads Apache RocketMQ as a [source.Log]. It pulls by offset,
// and never joins the application's group.
package rocketmq

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/avast/retry-go/v4"

	"github.com/spillway/spillway/internal/broker/adapter"
	"github.com/spillway/spillway/internal/broker/rocketmq/rocketconn"
	"github.com/spillway/spillway/source"
)

// The codes of requests.
const (
	pullMessage       = 11
	queryOffset       = 14
	updateOffset      = 15
	searchOffset      = 29
	getMaxOffset      = 30
	getMinOffset      = 31
	getConsumerIDs    = 38
	getAllOffsets     = 43
	getGroups         = 201
	getConnections    = 203
	getTopics         = 206
	getConsumeStats   = 208
	getRunningInfo    = 307
	querySubscription = 345
)

// The codes of answers.
const (
	systemError     = 1
	unknownRequest  = 3
	nothingNew      = 19
	pullAgain       = 20
	offsetMoved     = 21
	noOffset        = 22
	consumerOffline = 206
)

const (
	concurrency = 16
	attempts    = 8
)

type fields = rocketconn.Fields

// Source is a connection to a RocketMQ cluster.
type Source struct {
	client *rocketconn.Client
	// listed are the brokers that the name servers knew at the start.
	listed []rocketconn.Broker
	// hasProxy means that the cluster had a proxy then.
	hasProxy bool
	// pollGap is how long after its last request an unlisted consumer counts as live.
	pollGap time.Duration

	mu     sync.Mutex
	routes map[string]route
	// seen holds when each broker of each topic was last in its route.
	seen    map[string]map[string]time.Time
	reports map[[2]string]report
}

var _ source.Log = (*Source)(nil)

// Open connects to a name server.
func Open(ctx context.Context, c Connection) (*Source, error) {
	s := &Source{
		client: rocketconn.New(rocketconn.Settings(c)), pollGap: defaultPollGap,
		routes: map[string]route{}, seen: map[string]map[string]time.Time{}, reports: map[[2]string]report{},
	}
	s.client.PreferFullest(ctx)
	var err error
	if s.listed, err = s.client.Brokers(ctx); err != nil {
		return nil, errors.Join(fmt.Errorf("cannot reach a name server at %s: %w", s.Address(), err), s.Close())
	}
	s.hasProxy, _ = s.proxied(ctx) // This is only for a notice. A claim asks again.
	return s, nil
}

// Address returns the URL of the name servers, without the login.
func (s *Source) Address() string { return s.client.Address() }

// Close ends the connections.
func (s *Source) Close() error { return s.client.Close() }

// Topics returns the names of all topics.
func (s *Source) Topics(ctx context.Context) ([]string, error) {
	var all struct{ TopicList []string }
	err := s.retry(ctx, "list the topics", func() error {
		_, err := s.client.AskNames(ctx, getTopics, nil, &all)
		return err
	})
	slices.Sort(all.TopicList)
	return all.TopicList, err
}

// retry tries again for a few seconds while the cluster is unavailable. what completes "cannot ...".
func (s *Source) retry(ctx context.Context, what string, attempt func() error) error {
	err := retry.Do(attempt, retry.Context(ctx), retry.Attempts(attempts), retry.LastErrorOnly(true), retry.MaxDelay(time.Second),
		retry.RetryIf(func(err error) bool { return errors.Is(err, source.ErrUnavailable) }),
		retry.OnRetry(func(uint, error) {
			s.mu.Lock()
			defer s.mu.Unlock()
			clear(s.routes)
		}))
	if adapter.IsUnknownTopic(err) {
		return err
	}
	return adapter.Cannot(what, s.Address(), err)
}

func numberIn(answer *rocketconn.Frame, field string) (int64, error) {
	n, err := strconv.ParseInt(answer.Fields[field], 10, 64)
	if err != nil {
		return 0, fmt.Errorf("the broker's answer has no %s", field)
	}
	return n, nil
}
