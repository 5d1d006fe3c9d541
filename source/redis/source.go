// Package redis drains the consumer groups of Redis Streams, from Redis 7.0 on.
package redis

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/broker/adapter"
	"github.com/spillway/spillway/internal/broker/redis/redisconn"
	"github.com/spillway/spillway/internal/concurrent"
	"github.com/spillway/spillway/source"
)

// Config is a connection, and how to judge consumers.
type Config struct {
	Connection
	// Idle is how long a consumer must have been silent to count as stopped. Zero is 30 seconds.
	Idle time.Duration
}

// Source is a [source.Grouped] whose topics are streams.
type Source struct {
	nodes *redisconn.Nodes
	idle  time.Duration
	// advised has the streams that Advice was asked about.
	advised *sync.Map
}

// node is the source on the server that has one stream.
type node struct {
	*Source
	client *redisconn.Client
}

func (s *Source) node(ctx context.Context, topic string) (node, error) {
	client, err := s.nodes.For(ctx, topic)
	return node{s, client}, s.failed("find the server of stream "+topic, err)
}

var _ interface {
	source.Subscriber
	source.Browser
	source.Inspector
	source.Examiner
	source.Warner
} = (*Source)(nil)

// Open connects and logs in.
func Open(ctx context.Context, c Config) (*Source, error) {
	s := &Source{nodes: redisconn.Settings(c.Connection).Nodes(), idle: cmp.Or(c.Idle, 30*time.Second), advised: new(sync.Map)}
	if _, err := s.nodes.Connect(ctx); err != nil {
		return nil, errors.Join(s.failed("connect", err), s.Close())
	}
	return s, nil
}

// Address returns the URL without the password.
func (s *Source) Address() string { return s.nodes.Address() }

// Close ends the connections.
func (s *Source) Close() error { return s.nodes.Close() }

func (s *Source) failed(action string, err error) error {
	return adapter.Cannot(action, s.Address(), s.nodes.Explain(err))
}

// Topics returns the streams. It scans the whole database for them, on every primary of a cluster, and fails if one does not answer.
func (s *Source) Topics(ctx context.Context) ([]string, error) {
	primaries, err := s.nodes.Primaries(ctx)
	var streams [][]string
	if err == nil {
		streams, err = concurrent.Map(ctx, len(primaries), primaries, scanStreams)
	}
	if err != nil {
		return nil, s.failed("list the streams", err)
	}
	return slices.Compact(slices.Sorted(slices.Values(slices.Concat(streams...)))), nil
}

func scanStreams(ctx context.Context, _ int, client *redisconn.Client) (streams []string, _ error) {
	for cursor := "0"; ; {
		page, err := client.Do(ctx, "SCAN", cursor, "COUNT", 5000, "TYPE", "stream")
		for _, key := range redisconn.List(redisconn.At(page, 1)) {
			streams = append(streams, redisconn.Text(key))
		}
		cursor = redisconn.Text(redisconn.At(page, 0))
		if err != nil || cursor == "0" {
			return streams, err
		}
	}
}

// Waiting returns the length of the stream, whichever groups have read it.
func (s *Source) Waiting(ctx context.Context, topic string) (int64, error) {
	_, p, err := s.locate(ctx, "", topic)
	return p.length, err
}

// Subscriptions returns the stream's groups.
func (s *Source) Subscriptions(ctx context.Context, topic string) ([]string, error) {
	_, p, err := s.locate(ctx, "", topic)
	return p.groups, err
}

// Subscribe creates a group at the stream's first entry, unless it exists.
func (s *Source) Subscribe(ctx context.Context, group, topic string) error {
	n, p, err := s.locate(ctx, group, topic)
	if err != nil || p.found {
		return err
	}
	_, err = n.client.Do(ctx, "XGROUP", "CREATE", topic, group, "0")
	return s.failed("create group "+group+" on stream "+topic, err)
}

// Receive fails: only a group has a backlog. See [Source.Take].
func (s *Source) Receive(context.Context, string, int) ([]spillway.Record, func(context.Context) error, error) {
	return nil, nil, errors.New("a stream is drained for a group: name one with --group")
}
