package redisconn

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/redis/go-redis/v9"

	"github.com/spillway/spillway/source"
)

// Nodes is the server at an address, or the primaries of the cluster that it belongs to.
//
// The library's cluster client only finds a key's node. Commands go to that node's own client,
// since the cluster client would repeat one whose answer was lost.
type Nodes struct {
	Settings
	seed *redis.Client

	mu sync.Mutex
	// asked means that the server has said whether it is in a cluster. cluster is nil if it is not.
	asked   bool
	cluster *redis.ClusterClient
	// known are the addresses in the cluster's last layout.
	known atomic.Pointer[[]string]
}

// Nodes does not connect yet.
func (s Settings) Nodes() *Nodes {
	return &Nodes{Settings: s, seed: redis.NewClient(s.options(s.Server))}
}

// Close ends the connections.
func (n *Nodes) Close() error {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.cluster != nil {
		return errors.Join(n.seed.Close(), n.cluster.Close())
	}
	return n.seed.Close()
}

// clustered asks the server. HELLO needs no right, but a proxy may not know it.
func (n *Nodes) clustered(ctx context.Context) (bool, error) {
	hello, err := n.seed.Do(ctx, "HELLO").Slice()
	for i := 0; i+1 < len(hello); i += 2 {
		if hello[i] == "mode" && hello[i+1] == "sentinel" {
			return false, errors.New("the server is a Sentinel: give the primary's address")
		} else if hello[i] == "mode" {
			return hello[i+1] == "cluster", nil
		}
	}
	if err != nil && !redis.HasErrorPrefix(err, "unknown command") {
		return false, err
	}
	_, err = slotsOf(ctx, n.seed)
	if err != nil && (strings.Contains(err.Error(), "cluster support disabled") || redis.HasErrorPrefix(err, "unknown command")) {
		return false, nil
	}
	return err == nil, err
}

func (n *Nodes) findCluster(ctx context.Context) (*redis.ClusterClient, error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.asked {
		return n.cluster, nil
	}
	clustered, err := n.clustered(ctx)
	if err != nil {
		return nil, err
	}
	if clustered {
		n.cluster = redis.NewClusterClient(&redis.ClusterOptions{
			Addrs: []string{n.Server}, Protocol: 2, ClusterSlots: n.slots,
			NewClient: func(o *redis.Options) *redis.Client { return redis.NewClient(n.options(o.Addr)) },
		})
	}
	n.asked = true
	return n.cluster, nil
}

func slotsOf(ctx context.Context, node *redis.Client) ([]redis.ClusterSlot, error) {
	return node.ClusterSlots(ctx).Result() //nolint:staticcheck // The cluster client takes only this form, and servers before 7.0 have no other.
}

// slots reads the cluster's layout from the first node that answers. The library's own way counts
// a failed primary even once a replica has taken its slots, and no scan of all primaries could succeed.
func (n *Nodes) slots(ctx context.Context) (slots []redis.ClusterSlot, err error) {
	from := n.Server
	slots, err = slotsOf(ctx, n.seed)
	if known := n.known.Load(); known != nil {
		for i := 0; err != nil && i < len(*known); i++ {
			from = (*known)[i]
			other := redis.NewClient(n.options(from))
			slots, err = slotsOf(ctx, other)
			_ = other.Close() // It has answered, or failed.
		}
	}
	if err != nil {
		return nil, err
	}
	asked, _, _ := net.SplitHostPort(from) // It has just been dialled.
	var known []string
	for _, slot := range slots {
		for i, node := range slot.Nodes {
			if port, noHost := strings.CutPrefix(node.Addr, ":"); noHost { // The node is at the host that was asked.
				slot.Nodes[i].Addr = net.JoinHostPort(asked, port)
			}
			known = append(known, slot.Nodes[i].Addr)
		}
	}
	slices.Sort(known)
	n.known.Store(new(slices.Compact(known)))
	return slots, nil
}

// Connect logs in, and reports whether the server is in a cluster.
func (n *Nodes) Connect(ctx context.Context) (clustered bool, err error) {
	cluster, err := n.findCluster(ctx)
	return cluster != nil, err
}

// For returns the client of the server that has a key.
func (n *Nodes) For(ctx context.Context, key string) (*redis.Client, error) {
	cluster, err := n.findCluster(ctx)
	if cluster == nil {
		return n.seed, err
	}
	return cluster.MasterForKey(ctx, key)
}

// Each calls fn for every server that has keys, at once, and fails if it does for one.
func (n *Nodes) Each(ctx context.Context, fn func(context.Context, *redis.Client) error) error {
	cluster, err := n.findCluster(ctx)
	if err != nil {
		return err
	} else if cluster == nil {
		return fn(ctx, n.seed)
	}
	return cluster.ForEachMaster(ctx, fn)
}

// RunID returns what tells the server that has a key from every other, whatever its address.
func (n *Nodes) RunID(ctx context.Context, key string) (string, error) {
	client, err := n.For(ctx, key)
	if err != nil {
		return "", n.Explain(err)
	}
	info := client.InfoMap(ctx, "server")
	if info.Err() != nil {
		return "", n.Explain(info.Err())
	}
	if id := info.Item("Server", "run_id"); id != "" {
		return id, nil
	}
	return "", errors.New("INFO gives no run_id")
}

// Explain is [Settings.Explain]. After an error that may pass it has the cluster's layout read again, since a slot or a primary may have moved.
func (n *Nodes) Explain(err error) error {
	if err == nil {
		return nil
	}
	n.mu.Lock()
	cluster := n.cluster
	n.mu.Unlock()
	if cluster == nil {
		return n.Settings.Explain(err)
	}
	if redis.HasErrorPrefix(err, "MOVED") || redis.HasErrorPrefix(err, "ASK") {
		err = fmt.Errorf("%w (the stream is moving to another node of the cluster)", source.ErrUnavailable)
	} else {
		err = n.Settings.Explain(err)
	}
	if errors.Is(err, source.ErrUnavailable) {
		cluster.ReloadState(context.Background())
	}
	return err
}
