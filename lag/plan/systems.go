package plan

import (
	"cmp"
	"math"
)

type system struct {
	name string
	// unit is what only one consumer reads at a time, or "" if any number can share the work.
	unit string
	// retention names the settings that raise the limits.
	retention string
	// readLimit is the bytes a second that a unit can give, or 0.
	readLimit float64
	// keepsForever means that a waiting message never expires, unless a limit has been set.
	keepsForever bool
	advice       []string
}

// Systems returns the names of the systems that a plan can be made for.
func Systems() []string {
	return []string{"kafka", "rocketmq", "pulsar", "rabbitmq", "redis", "sqs", "kinesis"}
}

func (in Input) system() (system, error) {
	return lookUp("system", cmp.Or(in.System, "kafka"), systems, Systems())
}

// ceiling returns the most consumers that can get work.
func (s system) ceiling(in Input) int {
	if s.unit == "" || in.Partitions == 0 {
		return math.MaxInt
	}
	return in.Partitions
}

var systems = map[string]system{
	"kafka": {name: "kafka", unit: "partition", retention: "the topic's retention.ms and retention.bytes", advice: []string{
		"Adding partitions moves no waiting record, and sends keys to other partitions than before.",
		"With an eager assignor, each consumer that joins stops the whole group. Add them all at once, or use cooperative rebalancing: CooperativeStickyAssignor, or group.protocol=consumer from Kafka 4.0.",
	}},
	"rocketmq": {name: "rocketmq", unit: "queue", retention: "the broker's fileReservedTime, 72 hours by default", advice: []string{
		"Raise consumeThreadMin (20 by default), and consumeThreadMax with it: the pool's queue is unbounded, so the pool never grows past its minimum. An orderly listener uses one thread a queue.",
		"consumeMessageBatchMaxSize (1 by default) hands a listener several messages at once. Pop consumers, from RocketMQ 5, share queues and have no ceiling.",
		"The group's %RETRY% topic is backlog too. A broker whose disk fills deletes files before their time.",
	}},
	"pulsar": {name: "pulsar", retention: "the namespace's message TTL and backlog quota", advice: []string{
		"This plan is for a Shared or Key_Shared subscription. Exclusive and Failover ones have one active consumer a partition: plan those with the system kafka.",
		"Key_Shared sends a hot key to one consumer, however many there are.",
		"A consumer of a shared subscription gets nothing more once 50,000 messages are unacknowledged (the default limit). msgBacklog counts batches, not messages, so a measured lag of batches is an estimate.",
	}},
	"rabbitmq": {name: "rabbitmq", keepsForever: true, retention: "the queue's message-ttl, max-length and max-length-bytes", advice: []string{
		"Set a prefetch count, such as 100. At 1 a consumer waits for each round trip; with no limit the first consumer takes the backlog and new ones get none of it.",
		"A message that is rejected and requeued comes straight back and uses up the consumers: dead-letter it. Quorum queues in 4.x give up after 20 redeliveries by default.",
		"A queue with a single active consumer uses one, however many there are. A queue that fills memory or disk blocks its publishers.",
	}},
	"redis": {name: "redis", keepsForever: true, retention: "the MAXLEN or MINID of XADD and XTRIM", advice: []string{
		"The backlog is the group's lag plus its pending entries (XINFO GROUPS). A dead consumer's pending entries wait until another takes them with XAUTOCLAIM.",
		"Read with COUNT to save round trips. Trimming by default deletes entries whether or not the group has read them, and the backlog is held in memory.",
	}},
	"sqs": {name: "sqs", retention: "the queue's MessageRetentionPeriod, 4 days by default and 14 at most", advice: []string{
		"Keep the visibility time-out (30 s by default, 12 h at most) above the time that a batch takes, or messages are delivered again while they are worked on.",
		"The default quota is about 120,000 messages in flight a queue. A FIFO queue works on one batch of each message group at a time, so its groups are the ceiling.",
		"Use long polling (WaitTimeSeconds=20), and receive and delete 10 messages a call.",
	}},
	"kinesis": {name: "kinesis", unit: "shard", readLimit: 2 << 20, retention: "the stream's retention period, 24 hours by default", advice: []string{
		"A shard gives 2 MiB and 5 calls a second, shared by all applications that poll it. Enhanced fan-out gives each its own 2 MiB a second.",
		"Splitting shards moves no waiting record: the parent is read to its end first.",
	}},
}
