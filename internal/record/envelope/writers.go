package envelope

// writers lists all that Spillway knows the dead letters of. Where two share a mark, the first counts.
var writers = []writer{
	{name: "spillway", read: readSpillway, marks: []string{"spillway.dead.*"}, extras: []string{HeaderID, HeaderIdempotencyKey, HeaderGroup}},
	{
		name: "spring", read: readSpring, marks: []string{"kafka_dlt-*", "kafka_original-*", "kafka_exception-*"},
		extras: []string{"retry_topic-*", "kafka_deliveryAttempt*", "springDeserializerException*"},
	},
	{name: "connect", read: readConnect, marks: []string{connect + "*"}},
	{name: "streams", read: readStreams, marks: []string{streams + "*"}},
	quarkus("dead-letter-"),
	quarkus("delayed-retry-", "count", "original-timestamp", "first-processing-timestamp"),
	{
		name: "spring-cloud-stream", read: readCloudStream, marks: []string{"x-original-topic"}, needs: []string{"x-exception-*", "x-original-timestamp-type"},
		extras: []string{"x-original-partition", "x-original-offset", "x-original-timestamp*", "x-exception-*", "deliveryAttempt"},
	},
	{
		name: "karafka", read: readKarafka, marks: []string{"source_consumer_group", "original_consumer_group"}, needs: []string{"source_offset", "original_offset"},
		extras: []string{
			"source_topic", "source_partition", "source_offset", "source_attempts", "source_key", "source_trace_id",
			"original_topic", "original_partition", "original_offset", "original_attempts", "original_key",
		},
	},
	{name: "watermill", read: readWatermill, marks: []string{"reason_poisoned", "topic_poisoned", "handler_poisoned", "subscriber_poisoned"}},
	{
		name: "spring-amqp", read: readSpringAMQP, marks: []string{"x-original-exchange", "x-original-routingKey"}, needs: []string{"x-exception-*"},
		extras: append([]string{"x-exception-*", "x-death"}, rabbitExtras...),
	},
	{name: "rabbitmq", read: readRabbitMQ, byBroker: true, marks: []string{"x-death"}, extras: rabbitExtras},
	{name: "sqs", read: readSQS, byBroker: true, marks: []string{HeaderSQSSource}},
	{
		name: "rocketmq", read: readRocketMQ, topic: rocketDead,
		extras: []string{
			"RETRY_TOPIC", "ORIGIN_MESSAGE_ID", "REAL_TOPIC", "REAL_QID", "DELAY", "RECONSUME_TIME", "MAX_RECONSUME_TIMES",
			"DLQ_ORIGIN_TOPIC", "DLQ_ORIGIN_MESSAGE_ID", HeaderReconsumed,
		},
	},
	{
		name: "pulsar", read: readPulsar, byBroker: true, marks: []string{"REAL_TOPIC"}, needs: []string{"ORIGIN_MESSAGE_ID*"},
		extras: []string{"ORIGIN_MESSAGE_ID", "ORIGIN_MESSAGE_IDY_TIME", "REAL_SUBSCRIPTION", "RECONSUMETIMES", "RETRY_TOPIC", "DELAY_TIME"},
	},
}

// quarkus returns the entry for one of its strategies, whose headers begin with the prefix.
func quarkus(prefix string, more ...string) writer {
	w := writer{name: "quarkus", read: readQuarkus(prefix), marks: []string{prefix + "exception-class-name", prefix + "reason"}, extras: []string{"deserialization-failure-*"}}
	for _, name := range append(more, "topic", "partition", "offset", "cause", "cause-class-name") {
		w.extras = append(w.extras, prefix+name)
	}
	w.needs = []string{prefix + "topic", prefix + "exception-class-name"}
	return w
}
