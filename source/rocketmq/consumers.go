package rocketmq

import (
	"cmp"
	"context"
	"maps"
	"net"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/broker/rocketmq/rocketconn"
	"github.com/spillway/spillway/internal/concurrent"
)

const (
	// Asking a consumer for its report costs the application work, and a stuck one never answers.
	reportTTL     = 3 * time.Second
	reportTimeout = 3 * time.Second
)

// consumer is a client of the group, as one broker knows it.
type consumer struct {
	ClientID, ClientAddr string

	via        string
	broadcasts bool
	filters    map[string]struct{ SubString string }
}

func (c consumer) host() string {
	host, _, _ := net.SplitHostPort(c.ClientAddr) // Without a port, it is all host.
	return cmp.Or(host, c.ClientAddr)
}

// consumers returns the clients that any broker has in the group.
func (s *Source) consumers(ctx context.Context, group string) ([]consumer, error) {
	var mu sync.Mutex
	found := map[string]consumer{}
	err := s.eachMaster(ctx, "list the consumers of group "+group, func(b rocketconn.Broker) error {
		var list struct {
			ConnectionSet     []consumer
			MessageModel      string
			SubscriptionTable map[string]struct{ SubString string }
		}
		err := s.client.Ask(ctx, b.Master, getConnections, fields{"consumerGroup": group}, &list, consumerOffline)
		mu.Lock()
		defer mu.Unlock()
		for _, c := range list.ConnectionSet {
			c.via, c.broadcasts, c.filters = b.Master, list.MessageModel == "BROADCASTING", list.SubscriptionTable
			found[c.ClientID] = c
		}
		return err
	})
	return slices.SortedFunc(maps.Values(found), func(a, b consumer) int { return strings.Compare(a.ClientID, b.ClientID) }), err
}

// report is what a consumer says of itself. It is empty if the consumer did not answer.
type report struct {
	Properties map[string]any
	MqTable    map[string]struct{}
	// StatusTable holds each topic's figures of the last minute.
	StatusTable map[string]struct{ ConsumeRT, ConsumeOKTPS, ConsumeFailedTPS float64 }

	at time.Time
}

func (r report) assigned() (all []spillway.Partition) {
	for key := range r.MqTable {
		if p, err := partitionOf(key); err == nil && !strings.HasPrefix(p.Topic, retryPrefix) {
			all = append(all, p)
		}
	}
	slices.SortFunc(all, spillway.Partition.Compare)
	return all
}

func (s *Source) reportsOf(ctx context.Context, group string, consumers []consumer) []report {
	s.mu.Lock()
	maps.DeleteFunc(s.reports, func(_ [2]string, r report) bool { return time.Since(r.at) > reportTTL })
	s.mu.Unlock()
	ctx, cancel := context.WithTimeout(ctx, reportTimeout)
	defer cancel()
	reports := make([]report, len(consumers))
	_ = concurrent.Each(concurrency, consumers, func(i int, c consumer) error { // A consumer that is silent is a member all the same.
		key := [2]string{group, c.ClientID}
		s.mu.Lock()
		r, known := s.reports[key]
		s.mu.Unlock()
		var err error
		if !known {
			err = s.client.Ask(ctx, c.via, getRunningInfo, fields{"consumerGroup": group, "clientId": c.ClientID, "jstackEnable": "false"}, &r)
			r.at = time.Now()
			s.mu.Lock()
			s.reports[key] = r
			s.mu.Unlock()
		}
		reports[i] = r
		return err
	})
	return reports
}
