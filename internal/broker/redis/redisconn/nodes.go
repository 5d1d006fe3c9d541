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
	"time"

	"github.com/mna/redisc"
	"github.com/samber/lo"

	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/source"
)

// layoutLife is how long a layout is used where no error has shown it to be stale.
const layoutLife = 2 * time.Second

// Nodes is the server at an address, the primaries of the cluster that it belongs to, or the primary that Sentinels name.
type Nodes struct {
	Settings
	clustered atomic.Bool
	// stale means that layout must be read again.
	stale atomic.Bool

	mu      sync.Mutex
	clients map[string]*Client
	// layout is nil until the server has been asked. One that is in no cluster has every slot.
	layout []slotRange
	readAt time.Time
	// known are the nodes or the Sentinels to ask for the layout, in order.
	known []string
}

type slotRange struct {
	first, last int64
	primary     *Client
}

// Nodes does not connect yet.
func (s Settings) Nodes() *Nodes {
	return &Nodes{Settings: s, clients: map[string]*Client{}, known: strings.Split(s.Server, ",")}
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
		return false, errSentinel
	case mode != "":
		return mode == "cluster", nil
	case err != nil && (!Refused(err, "unknown command") || Refused(err, "unknown command 'SELECT'")):
		return false, err
	}
	_, err = c.Do(ctx, "CLUSTER", "SLOTS")
	if err != nil && (strings.Contains(err.Error(), "cluster support disabled") || Refused(err, "unknown command")) {
		return false, nil
	}
	return err == nil, err
}

// failsOver reports whether a key's server can change.
func (n *Nodes) failsOver() bool { return n.Master != "" || n.clustered.Load() }

// slots returns the layout, which it reads if that is missing, stale or old.
func (n *Nodes) slots(ctx context.Context) ([]slotRange, error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	read := n.readLayout
	if n.Master != "" {
		read = n.readPrimary
	} else if n.layout == nil {
		clustered, err := n.client(n.Server).inCluster(ctx)
		if err != nil {
			return nil, n.orSentinel(ctx, err)
		}
		n.clustered.Store(clustered)
		n.layout = []slotRange{{0, redisc.HashSlots - 1, n.client(n.Server)}}
	}
	if !n.failsOver() || !n.stale.Load() && time.Since(n.readAt) < layoutLife {
		return n.layout, nil
	}
	var failures []error
	for range n.known {
		attempt, cancel := context.WithTimeout(ctx, connectTimeout)
		err := read(attempt, n.known[0])
		cancel()
		if err == nil {
			return n.layout, nil
		}
		failures = append(failures, n.Settings.Explain(err))
		n.known = append(n.known[1:], n.known[0]) // A node that hangs must not use up the next call's time too.
		if ctx.Err() != nil {
			break
		}
	}
	n.stale.Store(true)
	// One server's refusal does not hide that another may come back, nor the other way round.
	each := strings.TrimSuffix(strings.Repeat("%w; ", len(failures)), "; ")
	return n.layout, explained{fmt.Errorf(each, lo.ToAnySlice(failures)...)}
}

// setLayout keeps what a server has said. That server is the first to be asked next time.
func (n *Nodes) setLayout(layout []slotRange, from string, others []string) {
	n.layout, n.known, n.readAt = layout, lo.Uniq(append([]string{from}, others...)), time.Now()
	n.stale.Store(false)
}

// readLayout asks one node. CLUSTER SLOTS, unlike CLUSTER SHARDS, leaves out a failed primary once a replica has its slots.
func (n *Nodes) readLayout(ctx context.Context, from string) error {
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
				n.expectReplicas(n.client(server), int64(len(List(slots))-3))
			}
		}
	}
	n.setLayout(layout, from, others)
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

// IDs returns what tells the server that has a key from every other, whatever its address: an ID
// of its own, and one that it shares with its replicas, any of which may have been the primary.
func (n *Nodes) IDs(ctx context.Context, key string) ([]string, error) {
	client, err := n.For(ctx, key)
	if err != nil {
		return nil, n.Explain(err)
	}
	info, err := client.Info(ctx, "default")
	if err == nil && info["run_id"] == "" {
		return nil, errors.New("INFO gives no run_id")
	}
	return lo.Compact([]string{info["run_id"], info["master_replid"]}), n.Explain(err)
}

// Explain is [Settings.Explain]. After an error that may pass it has the layout read again, since a slot or a primary may have moved.
func (n *Nodes) Explain(err error) error {
	switch {
	case n.clustered.Load() && (Refused(err, "MOVED") || Refused(err, "ASK")):
		err = fmt.Errorf("%w (the stream is moving to another node of the cluster)", source.ErrUnavailable)
	case n.failsOver() && (Refused(err, "READONLY") || Refused(err, "UNBLOCKED") || Refused(err, "WAIT cannot be used with replica")):
		err = fmt.Errorf("%w (the primary has become a replica)", source.ErrUnavailable)
	case n.failsOver() && isCut(err) && !errors.As(err, new(explained)):
		err = fmt.Errorf("%w (%s, as when a primary has failed)", source.ErrUnavailable, text.Safe(err.Error()))
	default:
		err = n.Settings.Explain(err)
	}
	if errors.Is(err, source.ErrUnavailable) {
		n.stale.Store(true)
	}
	return err
}
