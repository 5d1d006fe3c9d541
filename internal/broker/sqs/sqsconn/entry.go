package sqsconn

import (
	"bytes"
	"cmp"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/sqs/types"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/record/envelope"
	"github.com/spillway/spillway/internal/record/jsonl"
	"github.com/spillway/spillway/internal/record/pointer"
	"github.com/spillway/spillway/internal/text"
)

const (
	maxAttributes = 10
	maxBytes      = 1 << 20
	// overflowName is the attribute with the headers that cannot be attributes themselves.
	overflowName = "spillway.headers"
)

var (
	attributePattern = regexp.MustCompile(`^[\w-]+(\.[\w-]+)*$`)
	reservedPattern  = regexp.MustCompile(`(?i)^(aws|amazon)\.`)
	groupPattern     = regexp.MustCompile(`^[!-~]{1,128}$`)
)

// Entry is a record as a message to send.
type Entry struct {
	types.SendMessageBatchRequestEntry
	// labels names the attributes that only tell where the message is from.
	labels []string
}

// NewEntry undoes [Record], and fits any other record to what SQS allows. An error is the record's fault.
func NewEntry(r *spillway.Record, idempotencyKey string, fifo bool) (*Entry, error) {
	if len(r.Value) == 0 {
		return nil, errors.New("the value is empty, and SQS takes no message without a body")
	} else if !isText(r.Value) {
		return nil, errors.New("the value is binary or holds control characters, and SQS takes only text as a body")
	}
	e := &Entry{}
	e.MessageBody, e.MessageAttributes = aws.String(string(r.Value)), map[string]types.MessageAttributeValue{}
	headers, fromSQS := r.Headers, slices.ContainsFunc(r.Headers, func(h spillway.Header) bool { return h.Key == receiveCountHeader })
	switch usable := groupPattern.Match(r.Key); {
	case usable && (fifo || fromSQS):
		e.MessageGroupId = aws.String(string(r.Key))
	case r.Key != nil:
		headers = append([]spillway.Header{{Key: "spillway.key", Value: r.Key}}, headers...)
	}
	if fifo {
		// The original's deduplication ID, or the queue's hash of the body, would have SQS drop records that it has not had.
		e.MessageDeduplicationId = digest(jsonl.AppendRecord([]byte(cmp.Or(idempotencyKey, rand.Text())), r))
		if r.Key == nil { // It has no order to keep.
			e.MessageGroupId = e.MessageDeduplicationId
		} else if e.MessageGroupId == nil {
			e.MessageGroupId = digest(r.Key)
		}
	}
	e.addHeaders(headers, fromSQS)
	if size := e.Size(); size > maxBytes {
		return nil, fmt.Errorf("the message has %s, and SQS takes %s at most", text.Bytes(int64(size)), text.Bytes(maxBytes))
	}
	e.label(envelope.HeaderIdempotencyKey, idempotencyKey)
	if r.Topic != "" {
		e.label(envelope.HeaderID, r.ID().String())
	}
	e.label("spillway.native-id", r.NativeID)
	if e.Size() > maxBytes {
		e.DropLabels()
	}
	return e, nil
}

func digest(b []byte) *string { return aws.String(fmt.Sprintf("%x", sha256.Sum256(b))) }

// isText reports whether SQS allows every character. The SDK would silently replace bytes that are not UTF-8.
func isText(b []byte) bool {
	return utf8.Valid(b) && !bytes.ContainsFunc(b, func(r rune) bool {
		return r < ' ' && r != '\t' && r != '\n' && r != '\r' || r == 0xfffe || r == 0xffff
	})
}

func attribute(kind string, value []byte) types.MessageAttributeValue {
	if !isText(value) && !strings.HasPrefix(kind, "Binary") {
		kind = "Binary"
	}
	if strings.HasPrefix(kind, "Binary") {
		return types.MessageAttributeValue{DataType: &kind, BinaryValue: value}
	}
	return types.MessageAttributeValue{DataType: aws.String(cmp.Or(kind, "String")), StringValue: aws.String(string(value))}
}

func (e *Entry) addHeaders(headers []spillway.Header, fromSQS bool) {
	kinds := map[string]string{}
	var own []spillway.Header
	for _, h := range headers {
		if !fromSQS {
			own = append(own, h)
		} else if name, ok := strings.CutPrefix(h.Key, typePrefix); ok {
			kinds[name] = string(h.Value)
		} else if h.Key == traceHeader {
			e.MessageSystemAttributes = map[string]types.MessageSystemAttributeValue{
				string(types.MessageSystemAttributeNameForSendsAWSTraceHeader): {DataType: aws.String("String"), StringValue: aws.String(string(h.Value))},
			}
		} else if systemHeaders[h.Key] == "" { // The others describe the original's stay in its queue.
			own = append(own, spillway.Header{Key: strings.TrimPrefix(h.Key, escapePrefix), Value: h.Value})
		}
	}
	// An extended client knows a pointer only by its attribute, which must not be among those that do not fit.
	if i := slices.IndexFunc(own, pointer.Marks); i >= 0 {
		mark := own[i]
		own = slices.Insert(slices.Delete(own, i, i+1), 0, mark)
	}
	fit := func(room int) (overflow []spillway.Header) {
		clear(e.MessageAttributes)
		for _, h := range own {
			_, taken := e.MessageAttributes[h.Key]
			if taken || len(e.MessageAttributes) == room || len(h.Value) == 0 || len(h.Key) > 256 || !attributePattern.MatchString(h.Key) ||
				reservedPattern.MatchString(h.Key) || room < maxAttributes && h.Key == overflowName {
				overflow = append(overflow, h)
			} else {
				e.MessageAttributes[h.Key] = attribute(kinds[h.Key], h.Value)
			}
		}
		return overflow
	}
	overflow := fit(maxAttributes)
	if len(overflow) > 0 {
		overflow = fit(maxAttributes - 1)
		e.MessageAttributes[overflowName] = attribute("", jsonl.AppendHeaders(nil, overflow))
	}
}

// label adds an attribute if there is room. One from an earlier replay stays.
func (e *Entry) label(name, value string) {
	if _, taken := e.MessageAttributes[name]; !taken && value != "" && len(e.MessageAttributes) < maxAttributes {
		e.MessageAttributes[name], e.labels = attribute("", []byte(value)), append(e.labels, name)
	}
}

// HasLabels reports whether [Entry.DropLabels] would make the message smaller.
func (e *Entry) HasLabels() bool { return len(e.labels) > 0 }

// DropLabels makes the message as small as it can be.
func (e *Entry) DropLabels() {
	for _, name := range e.labels {
		delete(e.MessageAttributes, name)
	}
	e.labels = nil
}

// Size returns the bytes that count toward SQS's limits.
func (e *Entry) Size() int {
	n := len(*e.MessageBody)
	for name, a := range e.MessageAttributes {
		n += len(name) + len(*a.DataType) + len(aws.ToString(a.StringValue)) + len(a.BinaryValue)
	}
	return n
}
