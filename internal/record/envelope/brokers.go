package envelope

import (
	"cmp"
	"strings"
	"time"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/record/nested"
)

// The headers in which Spillway keeps what a broker says of a message beside its properties.
const (
	HeaderSQSSource  = "sqs.dead-letter-source"
	HeaderReconsumed = "rocketmq.reconsume-times"
	// HeaderQueue names the queue at RabbitMQ to which a letter was sent back, where its routing key does not.
	HeaderQueue = "spillway.queue"
	// amqpType comes before the name of a header whose type it gives.
	amqpType = "amqp.type-of."
)

const rocketDead = "%DLQ%"

var rabbitExtras = []string{"x-first-death-*", "x-last-death-*", "x-delivery-count", "x-acquired-count", "amqp.exchange", HeaderQueue}

// rabbitReasons are in words of a fixed form, since causes are made of them.
var rabbitReasons = map[string]string{
	"rejected":       "a consumer rejected it, and RabbitMQ records no error",
	"delivery_limit": "it reached the delivery limit, and RabbitMQ records no error",
	"expired":        "it expired",
	"maxlen":         "the queue was full",
}

var asText = nested.Parser{
	Scalar: func(_, value string) (any, error) { return value, nil },
	Table:  func(t map[string]any) any { return t },
}

// readRabbitMQ takes the latest death at the hands of a consumer, or else the earliest.
// The others are those in the queues where it waited for a retry.
func readRabbitMQ(r *spillway.Record, e *Envelope) { readDeaths(r, e) }

func readDeaths(r *spillway.Record, e *Envelope) (byConsumer bool) {
	parsed, _ := asText.Parse(Header(r.Headers, "x-death")) // A damaged one counts as absent.
	deaths, _ := parsed.([]any)
	for _, entry := range deaths { // The latest is first.
		death, _ := entry.(map[string]any)
		field := func(name string) string {
			s, _ := death[name].(string)
			return s
		}
		if field("queue") == "" || field("queue") == r.Topic {
			continue
		}
		reason := field("reason")
		e.Origin, e.Error = Origin{Topic: field("queue"), Exchange: field("exchange")}, Unexplained+"from queue "+field("queue")+": "+cmp.Or(rabbitReasons[reason], reason)
		e.At = time.Unix(decimal(field("time"), 40), 0)
		if keys, _ := death["routing-keys"].([]any); len(keys) > 0 {
			key, _ := keys[0].(string)
			e.Key, e.Rekeyed = []byte(key), true
		}
		if reason == "rejected" || reason == "delivery_limit" {
			e.Attempts = attempts(field("count"))
			return true
		}
	}
	return false
}

// readSpringAMQP goes by the exchange and the key where no death names the queue.
func readSpringAMQP(r *spillway.Record, e *Envelope) {
	h := headers(r.Headers)
	if !readDeaths(r, e) {
		e.Origin, e.At = Origin{Exchange: h.last("x-original-exchange")}, time.Time{}
		e.Key, e.Rekeyed = []byte(h.last("x-original-routingKey")), true
		if e.Exchange == "" { // There the key is a queue's name, unless a redrive has said otherwise.
			e.Topic = cmp.Or(h.last(HeaderQueue), string(e.Key))
		}
	}
	readSpringsException(h, e)
}

func readSQS(r *spillway.Record, e *Envelope) {
	arn := Header(r.Headers, HeaderSQSSource)
	e.Topic = arn[strings.LastIndexByte(arn, ':')+1:] // A dead-letter queue has its source's account and region.
	e.Error = Unexplained + "from queue " + e.Topic + ": it was received too often, and SQS records no error"
}

func readRocketMQ(r *spillway.Record, e *Envelope) {
	h := headers(r.Headers)
	e.Consumer, e.Attempts = strings.TrimPrefix(r.Topic, rocketDead), attempts(h.last(HeaderReconsumed))
	from := ""
	if topic := cmp.Or(h.last("RETRY_TOPIC"), h.last("DLQ_ORIGIN_TOPIC")); topic != "" {
		e.Origin, from = Origin{Topic: topic, Group: e.Consumer}, "from topic "+topic+" "
	}
	e.Error = Unexplained + from + "by group " + e.Consumer + ": RocketMQ records no error"
}

func readPulsar(r *spillway.Record, e *Envelope) {
	h := headers(r.Headers)
	e.Topic, e.Consumer, e.Attempts = h.last("REAL_TOPIC"), h.last("REAL_SUBSCRIPTION"), attempts(h.last("RECONSUMETIMES"))
	name := e.Topic[strings.LastIndexByte(e.Topic, '/')+1:]
	if whole, partition, found := strings.Cut(name, "-partition-"); found && decimal(partition, 31) >= 0 {
		name = whole
	}
	e.Error = Unexplained + "from topic " + name + ": it was delivered too often, and Pulsar records no error"
}
