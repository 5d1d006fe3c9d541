package evidence

import "time"

// kind is what a line of a log tells of.
type kind int

const (
	// pollTimeout is the client's own report that the application did not poll in time.
	pollTimeout kind = iota
	rebalance
	refusedCommit
	// dropped means that the broker no longer counts the consumer as a member.
	dropped
	slowHandler
	outOfMemory
	kinds
)

// wording is one way to log an event. Clients, and the applications around them, often log one event in several.
type wording struct {
	kind kind
	// phrases are in lower case, with * for any text after the first four bytes. A line needs one of them.
	phrases []string
	// repeats is the time within which another such line tells of the same event.
	repeats time.Duration
	// late means that the line may come long after the event's first, as at the next poll.
	late bool
	// settled means that the line is written once for each generation of the group.
	settled bool
	// beforeSettled means that such a line follows this one, at the same level.
	beforeSettled bool
}

const (
	// A client repeats an error at each heartbeat or commit, and for each partition.
	eachHeartbeat = 10 * time.Second
	// Each consumer of a process logs the end of a rebalance.
	eachConsumer = time.Second
	// The members of a group learn of a rebalance each at its next heartbeat.
	eachMember = 5 * time.Second
)

func says(k kind, phrases ...string) *wording { return &wording{kind: k, phrases: phrases} }

func saysLater(k kind, phrases ...string) *wording {
	return &wording{kind: k, phrases: phrases, late: true}
}

func keepsSaying(k kind, phrases ...string) *wording {
	return &wording{kind: k, phrases: phrases, repeats: eachHeartbeat}
}

func joined(phrases ...string) *wording {
	return &wording{kind: rebalance, phrases: phrases, repeats: eachConsumer, late: true, settled: true}
}

// client is a consumer library: how it words its log, and advice in its own settings.
type client struct {
	name string
	// marks are in lower case, and only this client's lines have them.
	marks []string
	// wordings are tried in order.
	wordings []*wording
	// logsRebalances says what it takes for the log to show them.
	logsRebalances string
	// shorten is the advice for a handler that takes too long, and session that for lost heartbeats.
	shorten, session string
	// droppedWhenSlow is how a slow handler gets the consumer dropped from its group. It is empty for a client that
	// reports a time-out of its own instead, or that waits for no handler.
	droppedWhenSlow string
	// static is the setting that lets a member restart without a rebalance, and memory the advice for too little.
	static, memory string
	// config is nil where the client's settings are not known.
	config *dialect
}

var javaClient = &client{
	name:  "the Java client",
	marks: []string{"[consumer clientid=", "[consumer instanceid=", "org.apache.kafka.", "consumercoordinator", "abstractcoordinator", "kafkamessagelistenercontainer"},
	wordings: []*wording{
		says(pollTimeout, "due to consumer poll timeout has expired"),
		says(pollTimeout, "poll timeout has expired"),
		saysLater(pollTimeout, "max.poll.interval.ms, exceeded approximately by"),
		says(refusedCommit, "commitfailedexception:", "commit cannot be completed since the group has already", "consumer is not part of an active group for auto"),
		keepsSaying(dropped, "failed due to unknown_member_id, resetting", "attempt to heart*beat failed *since member id"),
		joined("successfully joined group", "reconciling assignment with local epoch"),
		{kind: rebalance, repeats: eachHeartbeat, beforeSettled: true, phrases: []string{
			"(re-)joining group", "attempt to heart*beat failed * is rebalancing", "group is already rebalancing", "the group began another rebalance",
			"revoking previously assigned partitions", "revoke previously assigned partitions", ": partitions revoked: [",
		}},
		keepsSaying(rebalance, "consumer is undergoing a rebalance"),
	},
	logsRebalances: "The Java client logs rebalances at level INFO.",
	shorten:        "Lower max.poll.records, or raise max.poll.interval.ms, so that a batch ends in time.",
	session:        "session.timeout.ms", static: "group.instance.id",
	memory: "Raise -Xmx or lower max.poll.records",
	config: javaDialect,
}

var librdkafka = &client{
	name:  "librdkafka",
	marks: []string{"rdkafka", "[thrd:", "confluent.kafka", "confluent_kafka", "kafkaerror{code="},
	wordings: []*wording{
		says(pollTimeout, "for long-running message processing)", "|maxpoll|"),
		// The error that the next poll returns, as applications and bindings print it.
		saysLater(pollTimeout, "application maximum poll interval"),
		saysLater(pollTimeout, "maximum application poll interval", "max_poll_exceeded", "pollexceeded"),
		says(dropped, "consumer group session timed out"),
		says(refusedCommit, "broker: unknown member", "broker: specified group generation id is not valid"),
		joined("joingroup response: generationid"),
		keepsSaying(rebalance, "broker: group rebalance in progress", `group *" is rebalancing`),
	},
	logsRebalances: "librdkafka logs rebalances only with debug=cgrp.",
	shorten: "Raise max.poll.interval.ms (MaxPollIntervalMs in .NET) above the longest time between two polls. " +
		"If the application gathers records into batches, make those smaller.",
	session: "session.timeout.ms", static: "group.instance.id",
	memory: "Give the process more memory or lower queued.max.messages.kbytes",
	config: librdkafkaDialect,
}

// logClients are tried in order. One that copies another's wordings comes before it, and is told by its marks.
var logClients = []*client{
	librdkafka,
	{
		name:  "kafka-python",
		marks: []string{"max_poll_interval_ms", "commitfailederror", "kafka.coordinator:", "kafka.coordinator ", "kafka.coordinator.consumer", "kafka.coordinator.heartbeat", "aiokafka"},
		wordings: []*wording{
			says(pollTimeout, "heartbeat poll expired"),
			says(refusedCommit, "commitfailederror:"),
			keepsSaying(dropped, "local member_id was not recognized"),
			joined("joined group '*' (generation "),
			keepsSaying(rebalance, "because it is rebalancing"),
		},
		logsRebalances: "kafka-python logs rebalances at level INFO.",
		shorten:        "Lower max_poll_records, or raise max_poll_interval_ms, so that a batch ends in time.",
		session:        "session_timeout_ms",
		memory:         "Give the process more memory or lower max_poll_records",
	},
	javaClient,
	{
		name:  "KafkaJS",
		marks: []string{"kafkajs", "[connection] response "},
		wordings: []*wording{
			saysLater(dropped, "not aware of this member, re-joining the group"),
			says(rebalance, "the group is rebalancing, re-joining"),
			joined("consumer has joined the group"),
		},
		logsRebalances:  "KafkaJS logs rebalances at levels WARN and INFO.",
		shorten:         "Raise sessionTimeout and rebalanceTimeout above the longest time that eachMessage or eachBatch takes, or have the handler call heartbeat().",
		session:         "sessionTimeout",
		droppedWhenSlow: "KafkaJS sends no heartbeat while a handler runs, so most often one outlasted sessionTimeout",
		memory:          "Raise --max-old-space-size or lower maxBytes",
	},
	{
		name:  "Sarama",
		marks: []string{"sarama", "kafka server: ", "consumer/broker/", "client/metadata "},
		wordings: []*wording{
			keepsSaying(dropped, "provided member is not known in the current generation"),
			says(slowHandler, "because consuming was taking too long"),
			joined("consumergroup/session/"),
			{kind: rebalance, repeats: eachConsumer, phrases: []string{"loop check partition number * will exit"}},
			keepsSaying(rebalance, "a rebalance for the group is in progress", "provided generation id is not the current generation"),
		},
		logsRebalances: "Sarama logs nothing unless the application sets sarama.Logger.",
		shorten: "Raise Consumer.Group.Rebalance.Timeout above the longest time that a record takes, and have ConsumeClaim return when its session ends. " +
			"If the process or the network stalls, raise Consumer.Group.Session.Timeout.",
		session: "Consumer.Group.Session.Timeout", static: "Consumer.Group.InstanceId",
		droppedWhenSlow: "Most often ConsumeClaim was still at work in a rebalance, past Consumer.Group.Rebalance.Timeout",
		memory:          "Give the process more memory or lower ChannelBufferSize",
	},
	{
		name:  "kafka-go",
		marks: []string{"kafka-go", "kafka reader ", "entering loop for consumer group", "heartbeat for group, "},
		wordings: []*wording{
			keepsSaying(dropped, "[25] unknown member id", "unknown member id: the member id is not in"),
			joined("joined group * as member * in generation"),
			keepsSaying(rebalance, "[27] rebalance in progress", "the coordinator has begun rebalancing the group", "[22] illegal generation"),
		},
		logsRebalances: "kafka-go logs nothing unless the reader has a Logger and an ErrorLogger.",
		shorten:        "Raise the reader's SessionTimeout and RebalanceTimeout.",
		session:        "the reader's SessionTimeout",
		memory:         "Give the process more memory or lower the reader's QueueCapacity",
	},
	{
		name:  "franz-go",
		marks: []string{"franz-go", "kgo-", "heartbeat errored", "group manage loop errored", "beginning to manage the"},
		wordings: []*wording{
			keepsSaying(dropped, "unknown_member_id: the coordinator is not aware", "join returned unknownmemberid"),
			joined("new group session begun"),
			keepsSaying(rebalance, "rebalance_in_progress: the group is rebalancing", "illegal_generation: specified group"),
		},
		logsRebalances: "franz-go logs rebalances at LogLevelInfo, and only with kgo.WithLogger.",
		shorten: "Raise kgo.RebalanceTimeout, or take fewer records with PollRecords, so that a batch ends in time. " +
			"If the process or the network stalls, raise kgo.SessionTimeout.",
		session: "kgo.SessionTimeout", static: "kgo.InstanceID",
		droppedWhenSlow: "Most often a batch under BlockRebalanceOnPoll, or OnPartitionsRevoked, held up a rebalance past kgo.RebalanceTimeout",
		memory:          "Give the process more memory or lower kgo.FetchMaxBytes",
	},
	{
		name:           "RocketMQ's client",
		marks:          []string{"rocketmqclient", "org.apache.rocketmq."},
		wordings:       []*wording{joined("rebalanced result changed")},
		logsRebalances: "RocketMQ's client logs rebalances in rocketmq_client.log.",
		memory:         "Raise -Xmx or lower pullThresholdForQueue",
	},
	unknownClient,
}

// unknownClient has the wordings that several clients share: the protocol's errors, and those of runtimes.
var unknownClient = &client{
	wordings: []*wording{
		keepsSaying(dropped, "the coordinator is not aware of this member"),
		keepsSaying(rebalance, "the group is rebalancing", "specified group generation id is not valid"),
		says(outOfMemory, "java.lang.outofmemoryerror", "system.outofmemoryexception", "javascript heap out of memory", "runtime: out of memory"),
	},
	shorten:         "Raise the client's session and rebalance time-outs above the longest time that a batch takes, or take smaller batches.",
	session:         "the client's session time-out",
	droppedWhenSlow: "Most often a handler outlasted the client's session or rebalance time-out",
	memory:          "Give the process more memory (-Xmx for a JVM) or take smaller batches",
}
