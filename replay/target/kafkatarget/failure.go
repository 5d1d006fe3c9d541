package kafkatarget

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	kafkago "github.com/segmentio/kafka-go"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/broker/kafka/kafkaconn"
	"github.com/spillway/spillway/internal/errkind"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/replay/target"
)

// recordFaults holds the broker's answers that blame a record.
var recordFaults = map[kafkago.Error]spillway.Class{
	kafkago.MessageSizeTooLarge: spillway.Rejected,
	kafkago.RecordListTooLarge:  spillway.Rejected,
	kafkago.InvalidTimestamp:    spillway.Rejected,
	kafkago.InvalidRecord:       spillway.Rejected,
	kafkago.InvalidMessage:      spillway.Failed, // an old broker's InvalidRecord, or damage on the way
}

// notSent is the detail of a refusal that is our own.
const notSent = "larger than a request may be"

func (t *Target) refusal(d *target.Delivery, code kafkago.Error, detail string) error {
	switch code {
	case kafkago.MessageSizeTooLarge, kafkago.RecordListTooLarge:
		if detail == notSent && t.producer.most < maxRequestBytes {
			return fmt.Errorf("a record of %s is too large for max.request.size, which is %d: if topic %s takes more, raise that %s",
				text.Bytes(int64(d.Size())), t.producer.most, t.topic, t.settings.Where())
		}
		return fmt.Errorf("topic %s refused a record of %s as too large: raise the topic's max.message.bytes", t.topic, text.Bytes(int64(d.Size())))
	case kafkago.InvalidTimestamp:
		return fmt.Errorf("topic %s refused the record's timestamp, %s: redrive it with --timestamp now, or widen the topic's message.timestamp.before.max.ms or message.timestamp.after.max.ms",
			t.topic, d.Timestamp.UTC().Format(time.RFC3339))
	}
	return fmt.Errorf("topic %s refused the record: %s", t.topic, text.Clip(text.Safe(cmp.Or(detail, code.Title())), 300))
}

// failure gives a class to an error for which no record is to blame.
func (t *Target) failure(err error) error {
	if _, ok := errors.AsType[*spillway.Failure](err); ok {
		return err
	}
	class := spillway.Unavailable
	code, _ := errors.AsType[kafkago.Error](err)
	switch code {
	case kafkago.TopicAuthorizationFailed:
		return spillway.Misconfigured.Wrap(t.settings.MissingRight("Write", "topic", t.topic))
	case kafkago.InvalidProducerEpoch, kafkago.ProducerFenced:
		return spillway.Misconfigured.Wrap(errkind.Errorf(target.ErrFenced, "topic %s has had records from a later process of this spill, and takes no more from this one. See which is running with: spillway status", t.topic))
	case kafkago.OutOfOrderSequenceNumber, kafkago.DuplicateSequenceNumber, kafkago.UnknownProducerId:
		return spillway.Misconfigured.Wrap(errkind.Errorf(target.ErrFenced, "topic %s has lost track of what this process wrote (%s), as after an unclean leader election. Run the same command again", t.topic, code.Title()))
	case kafkago.UnsupportedForMessageFormat, kafkago.UnsupportedCompressionType: // Azure Event Hubs gives the first.
		if class = spillway.Misconfigured; t.producer.codec != 0 {
			return class.Wrap(fmt.Errorf("topic %s at %s refused records that are compressed with %s (%s). Set compression.type=none %s",
				t.topic, t.settings.Address(), t.producer.codec, code.Title(), t.settings.Where()))
		}
	case kafkago.ClusterAuthorizationFailed, kafkago.InvalidTopic, kafkago.InvalidRequiredAcks, kafkago.PolicyViolation, kafkago.UnsupportedVersion:
		class = spillway.Misconfigured
	}
	if kafkaconn.Refused(err) {
		class = spillway.Misconfigured
	}
	return class.Wrap(fmt.Errorf("cannot write to topic %s at %s: %w", t.topic, t.settings.Address(), err))
}
