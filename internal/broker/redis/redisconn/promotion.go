package redisconn

import (
	"context"
	"fmt"
	"time"
)

// promotion is what a server last said of its past as a replica.
type promotion struct {
	undercounts bool
	at          time.Time
}

// UndercountsReads reports whether the server's entries-read may be too low. Before Redis 7.4 a replica
// does not count what groups read, and its counts stay short by that much once it is the primary.
func (n *Nodes) UndercountsReads(ctx context.Context, c *Client) (bool, error) {
	if last := c.promotion.Load(); last != nil && time.Since(last.at) < time.Second {
		return last.undercounts, nil
	}
	info, err := c.Info(ctx, "default")
	if err != nil && !Refused(err, "") {
		return false, err
	}
	undercounts := n.failsOver() // A server that will not say may have been promoted, if any can be.
	var major, minor int
	if _, err := fmt.Sscanf(info["redis_version"], "%d.%d", &major, &minor); err == nil && info["second_repl_offset"] != "" {
		undercounts = major == 7 && minor < 4 && info["second_repl_offset"] != "-1"
	}
	c.promotion.Store(&promotion{undercounts, time.Now()})
	return undercounts, nil
}
