package redisconn

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/mna/redisc"

	"github.com/spillway/spillway/source"
)

// Nodes is the server at an address, or the primaries of the cluster that it belongs to.
type Nodes struct {
	Settings
	clustered atomic.Bool
	// stale means that layout must be read again.
	stale atomic.Bool

	mu      sync.Mutex
	clients map[string]*Client
	// layout is nil until the server has been asked. One that is in no cluster has every slot.
	layout []slotRange
	// known are the addresses to ask for the cluster's layout, in order.
	known []string
}

type slotRange struct {
	first, last int64
	primary     *Client
}

// Nodes does not connect yet.
func (s Settings) Nodes() *Nodes {
	return &Nodes{Settings: s, clients: map[string]*Client{}, known: []string{s.Server}}
}

// Close ends the connections.
func (n *Nodes) Close() (err error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, c := range n.clients {
		err = errors.Join(err, c.pool.Close())
	}
	return err
}

func (n *Nodes) client(server string) *Client {
	if n.clients[server] == nil {
		n.clients[server] = n.newClient(server)
	}
	return n.clients[server]
}

// inCluster asks the server. HELLO needs no right, but a proxy may not know it.
func (c *Client) inCluster(ctx context.Context) (bool, error) {
	hello, err := c.Do(ctx, "HELLO")
	switch mode := Text(Map(hello)["mode"]); {
	case mode == "sentinel":
		return false, errors.New("the server is a Sentinel: give the primary's address")
	case mode != "":
		return mode == "cluster", nil
	case err != nil && !Refused(err, "unknown command"):
		return false, err
	}
	_, err = c.Do(ctx, "CLUSTER", "SLOTS")
	if err != nil && (strings.Contains(err.Error(), "cluster support disabled") || Refused(err, "unknown command")) {
		return false, nil
	}
	return err == nil, err
}

// slots returns the layout, which it reads if that is missing or stale.
func (n *Nodes) slots(ctx context.Context) (_ []slotRange, err error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.layout == nil {
		clustered, err := n.client(n.Server).inCluster(ctx)
		if err != nil {
			return nil, err
		}
		n.clustered.Store(clustered)
		n.stale.Store(true)
		n.layout = []slotRange{{0, redisc.HashSlots - 1, n.client(n.Server)}}
	}
	if !n.clustered.Load() || !n.stale.Load() {
		return n.layout, nil
	}
	for range n.known {
		err = n.readLayout(ctx, n.known[0])
		if err == nil {
			break
		}
		n.known = append(n.known[1:], n.known[0]) // A node that hangs must not use up the next call's time too.
		if ctx.Err() != nil {
			break
		}
	}
	n.stale.Store(err != nil)
	return n.layout, err
}

// readLayout asks one node. CLUSTER SLOTS, unlike CLUSTER SHARDS, leaves out a failed primary once a replica has its slots.
func (n *Nodes) readLayout(ctx context.Context, from string) error {
	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	reply, err := n.client(from).Do(ctx, "CLUSTER", "SLOTS")
	if len(List(reply)) == 0 { // A node that has left the cluster knows no slots.
		return cmp.Or(err, errNoPrimary)
	}
	asked, _, _ := net.SplitHostPort(from) // It has just been dialled.
	layout, others := []slotRange{}, []string{n.Server}
	for _, slots := range List(reply) {
		for i := 2; At(slots, i) != nil; i++ { // After the two slots come the primary and its replicas.
			host := cmp.Or(Text(At(At(slots, i), 0)), asked)
			server := net.JoinHostPort(host, strconv.FormatInt(Number(At(At(slots, i), 1)), 10))
			others = append(others, server)
			if i == 2 {
				layout = append(layout, slotRange{Number(At(slots, 0)), Number(At(slots, 1)), n.client(server)})
			}
		}
	}
	slices.Sort(others)
	others = slices.DeleteFunc(slices.Compact(others), func(server string) bool { return server == from })
	n.layout, n.known = layout, append([]string{from}, others...)
	return nil
}

// Connect logs in, and reports whether the server is in a cluster.
func (n *Nodes) Connect(ctx context.Context) (clustered bool, err error) {
	_, err = n.slots(ctx)
	return n.clustered.Load(), err
}

// For returns the client of the server that has a key.
func (n *Nodes) For(ctx context.Context, key string) (*Client, error) {
	layout, err := n.slots(ctx)
	if err != nil {
		return nil, err
	}
	slot := int64(redisc.Slot(key))
	for _, r := range layout {
		if r.first <= slot && slot <= r.last {
			return r.primary, nil
		}
	}
	return nil, errNoPrimary
}

// Primaries returns the clients of all servers that have keys now.
func (n *Nodes) Primaries(ctx context.Context) (primaries []*Client, err error) {
	n.stale.Store(true)
	layout, err := n.slots(ctx)
	for _, r := range layout {
		if !slices.Contains(primaries, r.primary) {
			primaries = append(primaries, r.primary)
		}
	}
	if err == nil && len(primaries) == 0 {
		err = errNoPrimary
	}
	return primaries, err
}

// errNoPrimary is what a node of such a cluster would reply.
var errNoPrimary = errors.New("CLUSTERDOWN Hash slot not served")

// RunID returns what tells the server that has a key from every other, whatever its address.
func (n *Nodes) RunID(ctx context.Context, key string) (string, error) {
	client, err := n.For(ctx, key)
	if err != nil {
		return "", n.Explain(err)
	}
	info, err := client.Info(ctx, "server")
	if err == nil && info["run_id"] == "" {
		return "", errors.New("INFO gives no run_id")
	}
	return info["run_id"], n.Explain(err)
}

// Explain is [Settings.Explain]. After an error that may pass it has the cluster's layout read again, since a slot or a primary may have moved.
func (n *Nodes) Explain(err error) error {
	if n.clustered.Load() && (Refused(err, "MOVED") || Refused(err, "ASK")) {
		err = fmt.Errorf("%w (the stream is moving to another node of the cluster)", source.ErrUnavailable)
	} else {
		err = n.Settings.Explain(err)
	}
	if errors.Is(err, source.ErrUnavailable) {
		n.stale.Store(true)
	}
	return err
}
