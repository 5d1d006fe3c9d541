package testserver

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
)

const (
	kafkaVersion   = "4.4.0"
	kafkaClusterID = "c3BpbGx3YXktdGVzdGluZw" // any 16 bytes, in base64
)

// KafkaOptions describes a private Kafka. The zero value is like the shared one.
type KafkaOptions struct {
	// Version is a release of Apache Kafka, from 3.9 on. The default is 4.4.0.
	Version string
	// Brokers is how many brokers run; the default is 1. Several get a
	// controller of their own, so that any of them can be killed, and keep up
	// to three replicas of each partition.
	Brokers int
	// Properties are added to each node's server.properties, and override ours.
	Properties map[string]string
	// JavaFlags, such as -Dname=value, go to each node's JVM.
	JavaFlags []string
	// Listeners are added to the first broker's plaintext listener, which the
	// helpers keep using. An example is "SASL_SSL://127.0.0.1:20123".
	Listeners []string
	// Port is the first broker's plaintext port. The default is a free one.
	Port int
}

// kafkaSettings holds only what makes tests quick, or possible on one node.
// All else is as a user has it: the limits, the retention, and the automatic
// creation of topics. A test that needs more asks for it on its own topic.
var kafkaSettings = map[string]string{
	"controller.listener.names":  "CONTROLLER",
	"inter.broker.listener.name": "PLAINTEXT",

	"offsets.topic.num.partitions":         "2",
	"transaction.state.log.num.partitions": "2",
	"transaction.state.log.min.isr":        "1",

	"group.initial.rebalance.delay.ms":         "0",
	"group.min.session.timeout.ms":             "500",
	"group.consumer.min.session.timeout.ms":    "1000",
	"group.consumer.min.heartbeat.interval.ms": "200",
	"group.consumer.heartbeat.interval.ms":     "500",

	"transaction.abort.timed.out.transaction.cleanup.interval.ms": "1000",

	// A killed broker is replaced as leader, or let back in, once its session ends.
	"broker.heartbeat.interval.ms": "500",
	"broker.session.timeout.ms":    "6000",

	// A record that is past its retention goes within a second, and not within five minutes.
	"log.retention.check.interval.ms": "500",
	"log.initial.task.delay.ms":       "500",
	"log.cleaner.dedupe.buffer.size":  "16777216",

	// An idle broker's controller writes a record twice a second.
	"metadata.max.idle.interval.ms": "0",
}

// AnyRecords returns the configs of a topic that takes records of up to 20 MiB,
// with any timestamp, and keeps them for ever.
func AnyRecords() map[string]string {
	return map[string]string{"max.message.bytes": "20971520", "retention.ms": "-1", "message.timestamp.after.max.ms": "9223372036854775807"}
}

// kafkaNode is one node's place in a cluster.
type kafkaNode struct {
	id         int
	port       int // 0 for a node that is only a controller
	controller bool
}

// kafkaLayout is a whole cluster. Brokers come first, numbered from 0; the
// last node is the controller.
type kafkaLayout struct {
	KafkaOptions
	nodes          []kafkaNode
	controllerPort int
}

func layOutKafka(opts KafkaOptions) (kafkaLayout, error) {
	opts.Version = cmp.Or(opts.Version, kafkaVersion)
	opts.Brokers = max(opts.Brokers, 1)
	layout := kafkaLayout{KafkaOptions: opts}
	wanted := opts.Port
	for id := range opts.Brokers {
		port, err := ReservePort(wanted)
		if err != nil {
			return layout, err
		}
		wanted = 0
		layout.nodes = append(layout.nodes, kafkaNode{id: id, port: port, controller: opts.Brokers == 1})
	}
	if opts.Brokers > 1 {
		layout.nodes = append(layout.nodes, kafkaNode{id: opts.Brokers, controller: true})
	}
	var err error
	layout.controllerPort, err = ReservePort(0)
	return layout, err
}

// properties returns the server.properties of a node that accepts clients on
// the address bind and keeps its data in dataDir.
func (l kafkaLayout) properties(n kafkaNode, bind, dataDir string) string {
	p := maps.Clone(kafkaSettings)
	var roles, listeners []string
	if n.port != 0 {
		var extra []string
		if n.id == 0 {
			extra = l.Listeners
		}
		roles = append(roles, "broker")
		listeners = append([]string{fmt.Sprintf("PLAINTEXT://%s:%d", bind, n.port)}, extra...)
		p["advertised.listeners"] = strings.Join(append([]string{"PLAINTEXT://" + loopback(n.port)}, extra...), ",")
	}
	if n.controller {
		roles = append(roles, "controller")
		listeners = append(listeners, "CONTROLLER://"+loopback(l.controllerPort))
	}
	p["node.id"] = strconv.Itoa(n.id)
	p["process.roles"] = strings.Join(roles, ",")
	p["listeners"] = strings.Join(listeners, ",")
	p["controller.quorum.voters"] = fmt.Sprintf("%d@%s", len(l.nodes)-1, loopback(l.controllerPort))
	p["log.dirs"] = dataDir
	for _, kind := range []string{"default", "offsets.topic", "transaction.state.log"} {
		p[kind+".replication.factor"] = strconv.Itoa(min(l.Brokers, 3))
	}
	maps.Copy(p, l.Properties)

	escape := strings.NewReplacer(`\`, `\\`, "\n", `\n`)
	var file strings.Builder
	for _, key := range slices.Sorted(maps.Keys(p)) {
		fmt.Fprintf(&file, "%s=%s\n", key, escape.Replace(p[key]))
	}
	return file.String()
}
