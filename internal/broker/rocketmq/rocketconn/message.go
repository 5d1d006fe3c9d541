package rocketconn

import (
	"bytes"
	"compress/zlib"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/klauspost/compress/zstd"
	"github.com/pierrec/lz4/v4"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/broker/adapter"
	"github.com/spillway/spillway/internal/record/envelope"
)

// Properties that RocketMQ gives a meaning.
const (
	PropertyID          = "UNIQ_KEY"
	PropertyKeys        = "KEYS"
	PropertyOrderingKey = "__SHARDINGKEY"
)

// Headers for what a message holds beside its properties. Each is left out where it would be 0.
const (
	HeaderFlag       = "rocketmq.flag"
	HeaderReconsumed = envelope.HeaderReconsumed
	// HeaderCompression holds the compression flags of a body that could not be unpacked, and is kept as it was stored.
	HeaderCompression = "rocketmq.compression"
)

// The bits of a message's system flag.
const (
	compressed      = 0x1
	bornOnIPv6      = 0x10
	storedOnIPv6    = 0x20
	innerBatch      = 0x80
	CompressionBits = 0x700 | compressed
)

const (
	shortTopicMagic = 0xdaa320a7
	longTopicMagic  = 0xdaa320ab
	maxBody         = 64 << 20
)

// routing are properties that say how one broker handled a message, and nothing of the message.
var routing = []string{"CLUSTER", "MSG_REGION", "TRACE_ON", "WAIT"}

var errDamaged = errors.New("the broker sent a damaged message, or one in an unknown format")

func takeHost(c *adapter.Reader, ipv6 bool) []byte {
	if ipv6 {
		return c.Take(20)
	}
	return c.Take(8)
}

// ReadMessage returns the first message of a pull's answer, without topic and partition, and what follows it.
func ReadMessage(b []byte) (spillway.Record, []byte, error) { return readMessage(b, new([]byte)) }

// TopicOf returns the topic of a stored message.
func TopicOf(b []byte) (string, error) {
	var topic []byte
	_, _, err := readMessage(b, &topic)
	return string(topic), err
}

func readMessage(b []byte, topic *[]byte) (r spillway.Record, rest []byte, err error) {
	all := adapter.Reader{Rest: b}
	c := adapter.Reader{Rest: all.Take(all.Number(4) - 4)}
	magic, sum := c.Number(4), c.Number(4)
	c.Take(4) // the queue
	flag := int32(c.Number(4))
	r.Offset = int64(c.Number(8))
	place, system := c.Number(8), c.Number(4)
	c.Take(8) // the producer's time
	takeHost(&c, system&bornOnIPv6 != 0)
	r.Timestamp = time.UnixMilli(int64(c.Number(8)))
	store := takeHost(&c, system&storedOnIPv6 != 0)
	reconsumed := c.Number(4)
	c.Take(8) // the place of a transaction's half message
	r.Value = c.Take(c.Number(4))
	if magic == longTopicMagic {
		*topic = c.Take(c.Number(2))
	} else {
		*topic = c.Take(c.Number(1))
	}
	properties := c.Take(c.Number(2))
	switch {
	case c.Broken, magic != shortTopicMagic && magic != longTopicMagic, sum != 0 && sum != uint64(crc32.ChecksumIEEE(r.Value)&0x7fffffff):
		return r, nil, errDamaged
	case system&innerBatch != 0:
		return r, nil, errors.New("the topic's queues are of type BatchCQ, which Spillway cannot read")
	}
	readProperties(&r, properties)
	if r.NativeID == "" { // Then RocketMQ's clients name it by its place in the log.
		r.NativeID = fmt.Sprintf("%X", binary.BigEndian.AppendUint64(store, place))
	}
	note := func(name string, n int64) {
		if n != 0 {
			r.Headers = append(r.Headers, spillway.Header{Key: name, Value: strconv.AppendInt(nil, n, 10)})
		}
	}
	note(HeaderFlag, int64(flag))
	note(HeaderReconsumed, int64(reconsumed))
	if system&compressed != 0 {
		if body, err := unpack(r.Value, system>>8&7); err == nil {
			r.Value = body
		} else {
			note(HeaderCompression, int64(system&CompressionBits))
		}
	}
	return r, all.Rest, nil
}

func readProperties(r *spillway.Record, properties []byte) {
	var keys, ordering, goOrdering []byte
	for property := range bytes.SplitSeq(properties, []byte{2}) {
		name, value, ok := bytes.Cut(property, []byte{1})
		key := string(name)
		switch {
		case !ok || slices.Contains(routing, key):
			continue
		case key == PropertyID:
			r.NativeID = string(value)
			continue
		case key == PropertyKeys:
			keys = value
		case key == PropertyOrderingKey:
			ordering = value
		case key == "SHARDING_KEY": // the Go client's name for it
			goOrdering = value
		}
		r.Headers = append(r.Headers, spillway.Header{Key: key, Value: value})
	}
	for _, key := range [][]byte{keys, goOrdering, ordering} {
		if key != nil {
			r.Key = key
		}
	}
	// The target makes this property from the key, unless another accounts for that.
	if !bytes.Equal(ordering, keys) && !bytes.Equal(ordering, goOrdering) {
		r.Headers = slices.DeleteFunc(r.Headers, func(h spillway.Header) bool { return h.Key == PropertyOrderingKey })
	}
	// The broker's order is that of a hash table.
	slices.SortStableFunc(r.Headers, func(a, b spillway.Header) int { return strings.Compare(a.Key, b.Key) })
}

func unpack(packed []byte, kind uint64) (body []byte, err error) {
	var in io.Reader = bytes.NewReader(packed)
	switch kind {
	case 1:
		in = lz4.NewReader(in)
	case 2:
		z, err := zstd.NewReader(in, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxMemory(maxBody))
		if err != nil {
			return nil, err
		}
		defer z.Close()
		in = z
	default:
		if in, err = zlib.NewReader(in); err != nil {
			return nil, err
		}
	}
	body, err = io.ReadAll(io.LimitReader(in, maxBody+1))
	if len(body) > maxBody {
		return nil, errors.New("too large")
	}
	return body, err
}
