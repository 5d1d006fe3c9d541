package testserver

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/samber/lo"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// Client returns a client of this server that is closed when the test ends.
func (k *KafkaServer) Client(t testing.TB, opts ...kgo.Opt) *kgo.Client {
	t.Helper()
	client, err := k.newClient(opts...)
	must(t, err)
	t.Cleanup(client.Close)
	return client
}

// Admin returns an admin client that is closed when the test ends.
func (k *KafkaServer) Admin(t testing.TB) *kadm.Client {
	t.Helper()
	return kadm.NewClient(k.Client(t))
}

func (k *KafkaServer) newClient(opts ...kgo.Opt) (*kgo.Client, error) {
	return kgo.NewClient(slices.Concat([]kgo.Opt{
		kgo.SeedBrokers(k.Addrs...),
		// kadm answers from metadata this old, and a test wants to see its own changes.
		kgo.MetadataMinAge(10 * time.Millisecond),
		// At that age, the usual four tries are spent before a busy broker has opened a new partition.
		kgo.UnknownTopicRetries(100),
	}, k.ClientOptions, opts)...)
}

// Topic creates a topic with a name of its own, and returns that name once
// every partition's leader answers.
func (k *KafkaServer) Topic(t testing.TB, partitions int, configs map[string]string) string {
	t.Helper()
	topic := uniqueName(t, "-")
	k.CreateTopic(t, topic, partitions, configs)
	return topic
}

// CreateTopic is Topic with a given name, which may be that of a topic that has just been deleted.
func (k *KafkaServer) CreateTopic(t testing.TB, topic string, partitions int, configs map[string]string) {
	t.Helper()
	client, err := k.newClient()
	must(t, err)
	defer client.Close()
	admin := kadm.NewClient(client)
	admin.SetTimeoutMillis(int32(waitLimit.Milliseconds()))

	values := lo.MapValues(configs, func(value, _ string) *string { return &value })
	ctx, cancel := context.WithTimeout(context.Background(), waitLimit)
	defer cancel()
	created, err := admin.CreateTopic(ctx, int32(partitions), -1, values, topic)
	if err != nil {
		t.Fatalf("testserver: create topic %s: %v %s", topic, err, created.ErrMessage)
	}
	must(t, await(ctx, "the leaders of "+topic, k.nodes, func(ctx context.Context) error {
		if listed, err := admin.ListTopics(ctx, topic); err != nil || listed[topic].ID != created.ID {
			return errors.Join(err, errors.New("the broker has not heard of it from the controller"))
		}
		ends, err := admin.ListEndOffsets(ctx, topic)
		if err == nil && len(ends[topic]) < partitions {
			err = fmt.Errorf("%d of %d partitions are known", len(ends[topic]), partitions)
		}
		return errors.Join(err, ends.Error())
	}))
}

var (
	names   atomic.Int64
	notName = regexp.MustCompile(`[^a-z0-9]+`)
)

// uniqueName returns a name, fit for a topic or a database, that shows which test owns it.
func uniqueName(t testing.TB, separator string) string {
	name := notName.ReplaceAllString(strings.ToLower(t.Name()), separator)
	return fmt.Sprintf("%.40s%s%d", name, separator, names.Add(1))
}

// awaitBroker waits until broker i lists itself as a member of the cluster.
func (k *KafkaServer) awaitBroker(ctx context.Context, i int) error {
	client, err := k.newClient(kgo.SeedBrokers(k.Addrs[i]))
	if err != nil {
		return err
	}
	defer client.Close()
	return await(ctx, "the broker at "+k.Addrs[i], k.nodes, func(ctx context.Context) error {
		metadata, err := kmsg.NewPtrMetadataRequest().RequestWith(ctx, client.SeedBrokers()[0])
		if err != nil {
			return err
		}
		if !slices.ContainsFunc(metadata.Brokers, func(b kmsg.MetadataResponseBroker) bool { return int(b.NodeID) == i }) {
			return errors.New("it has not joined the cluster")
		}
		return nil
	})
}

// awaitService waits until groups, transactions and all partitions are served.
// Asking for the coordinators makes Kafka create their topics, which spares
// the first test the errors of a cluster that has never been used.
func (k *KafkaServer) awaitService(ctx context.Context) error {
	client, err := k.newClient(kgo.RequestRetries(0))
	if err != nil {
		return err
	}
	defer client.Close()
	admin := kadm.NewClient(client)
	return await(ctx, "Kafka's coordinators and leaders", k.nodes, func(ctx context.Context) error {
		const probe = "testserver"
		if err := errors.Join(
			admin.FindGroupCoordinators(ctx, probe).Error(),
			admin.FindTxnCoordinators(ctx, probe).Error(),
		); err != nil {
			return err
		}
		if _, err := admin.FetchOffsets(ctx, probe); err != nil && !errors.Is(err, kerr.GroupIDNotFound) {
			return err
		}
		ends, err := admin.ListEndOffsets(ctx)
		return errors.Join(err, ends.Error())
	})
}
