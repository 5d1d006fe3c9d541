package envelope_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/record/envelope"
)

func TestReadAndStrip(t *testing.T) {
	for name, c := range map[string]struct {
		// headers are name=value, or a name alone for null.
		headers    []string
		want, kept string
	}{
		"no headers of a death": {[]string{"trace=1", "spillway.id=a:1:2"}, "  -1 -1 failed  0", "trace spillway.id"},
		"ours": {
			[]string{"trace", "spillway.dead.class=rejected", "spillway.dead.error=HTTP 422", "spillway.dead.attempts=3", "spillway.id=a:b:1:2", "spillway.idempotency-key=k"},
			"spillway a:b 1 2 rejected HTTP 422 3", "trace",
		},
		"Spring after retry topics": {
			[]string{
				"kafka_original-topic=orders", "kafka_original-partition=\x00\x00\x00\x02", "kafka_original-offset=\x00\x00\x00\x00\x00\x00\x01\x00", "retry_topic-attempts=\x00\x00\x00\x02",
				"kafka_exception-message=first", "kafka_original-topic=orders-retry-0", "kafka_original-partition=\x00\x00\x00\x05", "trace=1", "retry_topic-backoff-timestamp=x",
				"kafka_exception-fqcn=Wrapper", "kafka_exception-cause-fqcn=a.Boom", "kafka_exception-message=second",
			},
			"spring orders 2 256 failed a.Boom: second 0", "trace",
		},
		"Spring with damaged numbers": {
			[]string{"kafka_dlt-original-topic=orders", "kafka_dlt-original-partition=2", "kafka_dlt-original-offset", "kafka_dlt-exception-fqcn=a.DeserializationException"},
			"spring orders -1 -1 rejected a.DeserializationException 0", "",
		},
		"Connect, repeated and null": {
			[]string{
				"__connect.errors.topic=old", "__connect.errors.topic=orders", "__connect.errors.partition=-4", "__connect.errors.offset=9", "__connect.errors.stage=VALUE_CONVERTER",
				"__connect.errors.exception.message", "__connect.errors.exception.stacktrace=A: a\r\n\tat x\r\nCaused by: B: b\r\n\tSuppressed: C\r\n\tCaused by: D: d\r\n",
			},
			"connect orders -1 9 rejected B: b 0", "",
		},
		"Kafka Streams": {
			[]string{"__streams.errors.exception=a.Boom", "__streams.errors.message=no", "__streams.errors.topic=orders", "__streams.errors.partition=2", "__streams.errors.offset=7", "trace"},
			"streams orders 2 7 failed a.Boom: no 0", "trace",
		},
		"Quarkus": {
			[]string{
				"dead-letter-exception-class-name=a.Wrapper", "dead-letter-reason=outer", "dead-letter-cause-class-name=a.Boom", "dead-letter-cause=no",
				"dead-letter-topic=orders", "dead-letter-partition=1", "dead-letter-offset=3", "deserialization-failure-reason=not JSON",
			},
			"quarkus orders 1 3 rejected a.Boom: no 0", "",
		},
		"Quarkus after delayed retries": {
			[]string{"delayed-retry-count=2", "delayed-retry-exception-class-name=a.Boom", "delayed-retry-reason=no", "delayed-retry-topic=orders_retry_2000"},
			"quarkus orders_retry_2000 -1 -1 failed a.Boom: no 0", "",
		},
		"Spring Cloud Stream": {
			[]string{
				"x-original-topic=orders", "x-original-partition=\x00\x00\x00\x02", "x-original-offset=\x00\x00\x00\x00\x00\x00\x00\xc8", "x-original-timestamp-type=CreateTime",
				"x-exception-fqcn=a.Wrapper", "x-exception-stacktrace=a.Wrapper: w\n\tat x\nCaused by: a.Boom: no\n", "x-original-sender=me",
			},
			"spring-cloud-stream orders 2 200 failed a.Boom: no 0", "x-original-sender",
		},
		"Karafka": {
			[]string{"source_system=shop", "source_topic=orders", "source_partition=1", "source_offset=5", "source_consumer_group=app", "source_attempts=3"},
			"karafka orders 1 5 failed dead-lettered from topic orders by group app: Karafka records no error 3", "source_system",
		},
		"Karafka with the key in a header": {
			[]string{"original_topic=orders", "original_offset=1", "original_consumer_group=app", "original_key=A17", "error_class=KeyError", "error_message=no sku"},
			"karafka orders -1 1 failed KeyError: no sku 0 key A17", "error_class error_message",
		},
		"an application's own headers with like names": {
			[]string{"kafka_dlt-original-topic=orders", "source_consumer_group=g", "dead-letter-team=a", "dead-letter-reason=r", "x-original-topic=t", "REAL_TOPIC=t"},
			"spring orders -1 -1 failed  0", "source_consumer_group dead-letter-team dead-letter-reason x-original-topic REAL_TOPIC",
		},
		"Watermill": {
			[]string{"_watermill_message_uuid=u", "reason_poisoned=no sku", "topic_poisoned=orders", "handler_poisoned=bill", "subscriber_poisoned=kafka.Subscriber"},
			"watermill orders -1 -1 failed no sku 0", "_watermill_message_uuid",
		},
		"RabbitMQ after a queue for retries": {
			[]string{
				"amqp.type-of.x-death=nested", "x-first-death-queue=orders", "amqp.type-of.n=int32", "n=1",
				`x-death=[{"queue"string"wait""reason"string"expired"}{"count"int64"3""queue"string"orders""reason"string"rejected""routing-keys"[string"eu"]}]`,
			},
			"rabbitmq orders -1 -1 failed dead-lettered from queue orders: a consumer rejected it, and RabbitMQ records no error 3 key eu", "amqp.type-of.n n",
		},
		"RabbitMQ, damaged": {[]string{"x-death=" + strings.Repeat("[", 100_000)}, "rabbitmq  -1 -1 failed  0", ""},
		"Spring AMQP": {
			[]string{"x-exception-message=no", "x-exception-stacktrace=a.Boom: no\n\tat x", "x-original-exchange=", "x-original-routingKey=orders"},
			"spring-amqp orders -1 -1 failed a.Boom: no 0 key orders", "",
		},
		"an application's marks before a broker's": {
			[]string{"reason_poisoned=no sku", "topic_poisoned=orders", "sqs.dead-letter-source=arn:aws:sqs:eu-west-1:1:other"},
			"watermill orders -1 -1 failed no sku 0", "sqs.dead-letter-source",
		},
		"a given origin": {[]string{"__connect.errors.topic=old", "__connect.errors.partition=1", "spillway.origin=new"}, "connect new -1 -1 failed  0", ""},
		"the latest of two deaths": {
			[]string{"kafka_dlt-original-topic=orders", "spillway.dead.class=odd", "spillway.dead.error=e", "spillway.id=orders-dlt:0:1"},
			"spillway orders-dlt 0 1 failed e 0", "kafka_dlt-original-topic",
		},
	} {
		var headers []spillway.Header
		for _, h := range c.headers {
			key, value, has := strings.Cut(h, "=")
			headers = append(headers, spillway.Header{Key: key})
			if has {
				headers[len(headers)-1].Value = []byte(value)
			}
		}
		var kept []string
		r := spillway.Record{Topic: "dead", Headers: headers}
		e := envelope.Unwrap(&r)
		for _, h := range r.Headers {
			kept = append(kept, h.Key)
		}
		got := fmt.Sprintf("%s %s %d %d %s %s %d", e.Writer, e.Topic, e.Partition, e.Offset, e.Class, e.Error, e.Attempts)
		if r.Key != nil {
			got += " key " + string(r.Key)
		}
		if got != c.want || strings.Join(kept, " ") != c.kept {
			t.Errorf("%s: read %q and kept %q, want %q and %q", name, got, kept, c.want, c.kept)
		}
	}
}
