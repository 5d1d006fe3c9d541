package sqsconn

import (
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/sqs/types"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/record/envelope"
)

const (
	prefix = "sqs."
	// typePrefix names the header with the type of an attribute that is no plain String.
	typePrefix = prefix + "type-of."
	// escapePrefix keeps an attribute whose name begins with prefix apart from Spillway's own headers.
	escapePrefix = prefix + "attribute."

	receiveCountHeader = prefix + "receive-count"
	traceHeader        = prefix + "trace-header"
)

// systemHeaders maps a header to the system attribute that it holds.
var systemHeaders = map[string]types.MessageSystemAttributeName{
	receiveCountHeader:          types.MessageSystemAttributeNameApproximateReceiveCount,
	traceHeader:                 types.MessageSystemAttributeNameAWSTraceHeader,
	prefix + "sender-id":        types.MessageSystemAttributeNameSenderId,
	prefix + "deduplication-id": types.MessageSystemAttributeNameMessageDeduplicationId,
	prefix + "sequence-number":  types.MessageSystemAttributeNameSequenceNumber,
	envelope.HeaderSQSSource:    types.MessageSystemAttributeNameDeadLetterQueueSourceArn,
}

var systemHeaderNames = slices.Sorted(maps.Keys(systemHeaders))

// Record returns a message as a record. Its key is the message group.
func Record(m *types.Message) spillway.Record {
	r := spillway.Record{NativeID: aws.ToString(m.MessageId), Value: []byte(aws.ToString(m.Body)), Timestamp: time.UnixMilli(-1)}
	if sent, err := strconv.ParseInt(m.Attributes[string(types.MessageSystemAttributeNameSentTimestamp)], 10, 64); err == nil {
		r.Timestamp = time.UnixMilli(sent)
	}
	if group := m.Attributes[string(types.MessageSystemAttributeNameMessageGroupId)]; group != "" {
		r.Key = []byte(group)
	}
	for _, name := range slices.Sorted(maps.Keys(m.MessageAttributes)) {
		a := m.MessageAttributes[name]
		h := spillway.Header{Key: name, Value: a.BinaryValue}
		if a.StringValue != nil {
			h.Value = []byte(*a.StringValue)
		}
		if strings.HasPrefix(name, prefix) {
			h.Key = escapePrefix + name
		}
		r.Headers = append(r.Headers, h)
		if kind := aws.ToString(a.DataType); kind != "String" {
			r.Headers = append(r.Headers, spillway.Header{Key: typePrefix + name, Value: []byte(kind)})
		}
	}
	for _, name := range systemHeaderNames {
		if value := m.Attributes[string(systemHeaders[name])]; value != "" {
			r.Headers = append(r.Headers, spillway.Header{Key: name, Value: []byte(value)})
		}
	}
	return r
}

// Receives returns how often the message of a record had been received, which is at least once.
func Receives(r *spillway.Record) int64 {
	for _, h := range r.Headers {
		if h.Key == receiveCountHeader {
			n, _ := strconv.ParseInt(string(h.Value), 10, 64) // Only an emulator gives no number.
			return max(1, n)
		}
	}
	return 1
}
