package testserver

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"testing"

	"github.com/samber/lo"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
)

// KafkaServer is a running Kafka cluster, real or embedded.
type KafkaServer struct {
	// Addr is the first broker's host:port.
	Addr string
	// Addrs holds every broker's host:port, in the order of their node IDs.
	Addrs []string
	// Cluster is the embedded broker, and nil for a real one.
	Cluster *kfake.Cluster
	// ClientOptions go to every client that the helpers make. Set them when
	// the server demands TLS or SASL.
	ClientOptions []kgo.Opt

	version string
	nodes   []node // brokers first
	dir     *scratch
}

var sharedKafka = shared(func(inContainer bool) (*KafkaServer, error) {
	return startKafka(context.Background(), KafkaOptions{}, inContainer)
})

// Kafka returns the Apache Kafka that all tests of this binary share, and
// starts it on first use. Tests keep apart by using topics from
// [KafkaServer.Topic], and groups named after them.
func Kafka(t testing.TB) *KafkaServer {
	t.Helper()
	skipIfShort(t, "Apache Kafka")
	k, err := sharedKafka()
	must(t, err)
	return k
}

// NewKafka starts an Apache Kafka for this test alone.
func NewKafka(t testing.TB, opts KafkaOptions) *KafkaServer {
	t.Helper()
	skipIfShort(t, "Apache Kafka")
	k, err := StartKafka(context.Background(), opts)
	return closeAfter(t, k, err)
}

// Embedded starts a Kafka-protocol broker inside the test binary, so it works
// under -short. Unless opts say otherwise it is one node that, like the real
// one, creates topics on demand and has the default limits.
func Embedded(t testing.TB, opts ...kfake.Opt) *KafkaServer {
	t.Helper()
	cluster, err := kfake.NewCluster(append([]kfake.Opt{
		kfake.NumBrokers(1),
		kfake.AllowAutoTopicCreation(),
		kfake.DefaultNumPartitions(1),
		kfake.BrokerConfigs(map[string]string{
			"group.min.session.timeout.ms": kafkaSettings["group.min.session.timeout.ms"],
		}),
	}, opts...)...)
	must(t, err)
	t.Cleanup(cluster.Close)
	addrs := cluster.ListenAddrs()
	return &KafkaServer{Addr: addrs[0], Addrs: addrs, Cluster: cluster, version: kafkaVersion}
}

// StartKafka starts an Apache Kafka and waits until it serves clients. The
// caller closes it; ctx bounds only the start.
func StartKafka(ctx context.Context, opts KafkaOptions) (*KafkaServer, error) {
	return startKafka(ctx, opts, false)
}

func startKafka(ctx context.Context, opts KafkaOptions, inContainer bool) (*KafkaServer, error) {
	layout, err := layOutKafka(opts)
	if err != nil {
		return nil, fmt.Errorf("start Kafka: %w", err)
	}
	k := kafkaAt(layout)
	if inContainer {
		k.nodes = []node{&container{request: kafkaContainer(layout)}}
	} else {
		var java jvm
		if java, err = kafkaJVM(ctx, k.version); err == nil {
			err = k.createProcesses(ctx, java, layout)
		}
	}
	if err == nil {
		err = k.startAll(ctx)
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("start Kafka %s: %w", k.version, err), k.Close())
	}
	return k, nil
}

func kafkaAt(layout kafkaLayout) *KafkaServer {
	addrs := lo.Map(layout.nodes[:layout.Brokers], func(n kafkaNode, _ int) string { return loopback(n.port) })
	return &KafkaServer{Addr: addrs[0], Addrs: addrs, version: layout.Version}
}

// KafkaClasspath returns the class path of a release's broker and tools, and
// fetches them if they are not cached. An empty version means the default.
func KafkaClasspath(ctx context.Context, version string) (string, error) {
	version = cmp.Or(version, kafkaVersion)
	return FetchJars(ctx, "kafka-"+version,
		"org.apache.kafka:kafka_2.13:"+version,
		"org.apache.kafka:kafka-tools:"+version,
		"org.slf4j:slf4j-api:2.0.17",
		"org.slf4j:slf4j-simple:2.0.17",
	)
}

func (k *KafkaServer) startAll(ctx context.Context) error {
	for _, n := range k.nodes {
		if err := n.start(ctx); err != nil {
			return err
		}
	}
	for i := range k.Addrs {
		if err := k.awaitBroker(ctx, i); err != nil {
			return err
		}
	}
	return k.awaitService(ctx)
}

// Close stops a server from [StartKafka] and removes its data.
func (k *KafkaServer) Close() error {
	errs := lo.Map(k.nodes, func(n node, _ int) error { return n.remove() })
	return errors.Join(append(errs, k.dir.Close())...)
}

// Restart kills every broker as kill -9 does, starts them again on the same
// ports and data, and waits until all partitions have leaders.
func (k *KafkaServer) Restart(t testing.TB) {
	t.Helper()
	for i := range k.Addrs {
		k.Kill(t, i)
	}
	must(t, k.startAll(context.Background()))
}

// Kill ends the broker with node ID i, counted from 0, as kill -9 does.
func (k *KafkaServer) Kill(t testing.TB, i int) {
	t.Helper()
	must(t, k.broker(t, i).kill())
}

// Start starts a killed broker again and waits until it is in the cluster. A
// lone broker is also given the time to lead its partitions.
func (k *KafkaServer) Start(t testing.TB, i int) {
	t.Helper()
	ctx := context.Background()
	must(t, k.broker(t, i).start(ctx))
	must(t, k.awaitBroker(ctx, i))
	if len(k.Addrs) == 1 {
		must(t, k.awaitService(ctx))
	}
}

func (k *KafkaServer) broker(t testing.TB, i int) node {
	t.Helper()
	if k.Cluster != nil {
		t.Fatal("testserver: an embedded broker cannot be killed; use NewKafka, or the fault hooks of Cluster")
	}
	if i < 0 || i >= len(k.Addrs) {
		t.Fatalf("testserver: there is no broker %d; they are numbered from 0 to %d", i, len(k.Addrs)-1)
	}
	return k.nodes[i]
}

// Classpath returns the Java class path of this release's broker, clients and tools.
func (k *KafkaServer) Classpath(t testing.TB) string {
	t.Helper()
	skipIfShort(t, "Java and Maven")
	classpath, err := KafkaClasspath(context.Background(), k.version)
	must(t, err)
	return classpath
}

// Tool runs one of Kafka's own tools, such as
// org.apache.kafka.tools.consumer.group.ConsumerGroupCommand, and returns its
// standard output and error. The caller passes --bootstrap-server. The test
// fails if the tool does.
func (k *KafkaServer) Tool(t testing.TB, mainClass string, args ...string) string {
	t.Helper()
	skipIfShort(t, "Java and Maven")
	java, err := kafkaJVM(context.Background(), k.version)
	must(t, err)
	ctx, cancel := context.WithTimeout(context.Background(), waitLimit)
	defer cancel()
	return mustRun(t, java.command(ctx, "error", mainClass, args...))
}
