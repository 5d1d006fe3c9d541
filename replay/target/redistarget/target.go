// Package redistarget delivers records to a Redis stream.
package redistarget

import (
	"context"
	"errors"

	"github.com/spillway/spillway/internal/broker/adapter"
	"github.com/spillway/spillway/internal/broker/redis/redisconn"
	"github.com/spillway/spillway/replay/target"
	"github.com/spillway/spillway/source/redis"
)

// Target adds to one stream, which must exist. In a cluster, any node leads to it.
type Target struct {
	nodes  *redisconn.Nodes
	stream string
	// warnings is a pointer, since Target is comparable.
	warnings *adapter.Notices
}

var _ target.Checker = (*Target)(nil)

var errNoStream = errors.New("there is no such stream: check the name, or create it with XGROUP CREATE and MKSTREAM")

// New returns a target for the stream. It does not connect yet.
func New(c redis.Connection, stream string) (*Target, error) {
	if stream == "" {
		return nil, errors.New("name the stream too, as in redis://host:6379/0/stream")
	}
	return &Target{redisconn.Settings(c).Nodes(), stream, new(adapter.Notices)}, nil
}

// Close ends the connections.
func (t *Target) Close() error { return t.nodes.Close() }

// Check fails unless the stream exists.
func (t *Target) Check(ctx context.Context) error {
	client, err := t.nodes.For(ctx, t.stream)
	if err != nil {
		return t.failure(err)
	}
	kind, err := client.Do(ctx, "TYPE", t.stream)
	if err == nil && redisconn.Text(kind) != "stream" {
		err = errNoStream
	}
	return t.failure(err)
}

// Warnings says whether entries could be lost in a failover.
func (t *Target) Warnings() []string { return t.warnings.All() }

// Deliver adds one entry, under a new ID.
func (t *Target) Deliver(ctx context.Context, d *target.Delivery) error {
	client, err := t.nodes.For(ctx, t.stream)
	if err != nil {
		return t.failure(err)
	}
	id, err := client.Do(ctx, append([]any{"XADD", t.stream, "NOMKSTREAM", "*"}, redisconn.Fields(&d.Record)...)...)
	if client.Unconfirmed() {
		t.warnings.Add("The server refuses WAIT, so an entry counts as delivered before the replicas have it, and a failover can lose it. Grant the user +wait with ACL SETUSER.")
	}
	if err == nil && id == nil {
		err = errNoStream
	}
	return t.failure(err)
}

func (t *Target) failure(err error) error {
	err = t.nodes.Explain(err)
	return adapter.ClassOf(err).Wrap(adapter.Cannot("write to stream "+t.stream, t.nodes.Address(), err))
}
