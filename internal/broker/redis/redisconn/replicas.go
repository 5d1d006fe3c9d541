package redisconn

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/source"
)

const (
	replicaTimeout = 2 * time.Second
	withoutWait    = "To go on without that, and lose writes if the primary is replaced, set SPILLWAY_REDIS_WAIT=false"
)

// replication is what a primary's writes wait for. A primary answers before its replicas have a
// write, and goes on answering for some seconds after one of them has taken its place.
type replication struct {
	replicas atomic.Int64
	// checked means that the replicas have answered since they were counted.
	checked atomic.Bool
	// optional means that writes go on without WAIT if the server refuses that. A cluster's users need not have the right.
	optional bool
}

var errWaitRefused = fmt.Errorf("the server refuses WAIT, which shows that its replicas have a write: grant it with ACL SETUSER. %s", withoutWait)

// expectReplicas has the primary's writes wait for at least so many replicas.
func (s Settings) expectReplicas(primary *Client, replicas int64) {
	var r *replication
	if !s.NoWait && !primary.Unconfirmed() && (replicas > 0 || s.Master != "") {
		r = &replication{optional: s.Master == ""}
		r.replicas.Store(replicas)
	}
	primary.replication.Store(r)
}

// NeedsWait reports whether writes fail unless they may wait for the server's replicas.
func (c *Client) NeedsWait() bool {
	r := c.replication.Load()
	return r != nil && !r.optional
}

// Unconfirmed reports whether the server has replicas, and has refused to let writes wait for them.
func (c *Client) Unconfirmed() bool { return c.unconfirmed.Load() }

func isWrite(c Command) bool { return c[0] == "XADD" || c[0] == "XREADGROUP" || c[0] == "XACK" }

// write sends commands, and fails unless the replicas have them too.
func (c *Client) write(ctx context.Context, r *replication, commands []Command) ([]any, error) {
	// A write that is not confirmed is made again, so none is made while a replica is known to be missing.
	if !r.checked.Load() {
		_, connected, err := c.sendAndWait(ctx, r.replicas.Load(), nil)
		if r.optional && errors.Is(err, errWaitRefused) {
			c.unconfirmed.Store(true)
			c.replication.Store(nil)
			return c.send(ctx, commands)
		} else if err != nil {
			return nil, err
		}
		r.replicas.Store(connected) // A Sentinel learns of a new one up to ten seconds late.
		r.checked.Store(true)
	}
	replies, _, err := c.sendAndWait(ctx, r.replicas.Load(), commands)
	return replies, err
}

func (c *Client) sendAndWait(ctx context.Context, replicas int64, commands []Command) (replies []any, confirmed int64, err error) {
	replies, err = c.send(ctx, append(slices.Clip(commands), Command{"WAIT", replicas, replicaTimeout.Milliseconds()}))
	if len(replies) <= len(commands) {
		return nil, 0, err
	}
	replies, confirmed = replies[:len(commands)], Number(replies[len(commands)])
	switch {
	case firstError(replies) != nil:
	case Refused(err, "NOPERM"), Refused(err, "unknown command"):
		err = explained{errWaitRefused}
	case err == nil && confirmed < replicas:
		err = explained{fmt.Errorf("%w (%d of the %s of %s answered, as in a failover or when one is down). %s",
			source.ErrUnavailable, confirmed, text.Plural(replicas, "replica"), text.Safe(c.Server), withoutWait)}
	}
	return replies, confirmed, err
}
