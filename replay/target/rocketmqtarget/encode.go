package rocketmqtarget

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"maps"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/spillway/spillway/internal/broker/rocketmq/rocketconn"
	"github.com/spillway/spillway/internal/record/envelope"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/replay/target"
)

const (
	// A broker cuts the connection at a frame of 16 MiB, which would look like an outage for ever.
	maxBody       = 15 << 20
	maxProperties = 32767
	batchOverhead = 22
)

// deliveryProperties are properties that told a broker how to deliver the original. On the copy they would delay it, hold it back or send it elsewhere.
var deliveryProperties = []string{
	"DELAY", "__STARTDELIVERTIME", "TRAN_MSG", "PGROUP", "REAL_TOPIC", "REAL_QID", "RETRY_TOPIC", "RECONSUME_TIME", "MAX_RECONSUME_TIMES",
	"MIN_OFFSET", "MAX_OFFSET", "CONSUME_START_TIME", "POP_CK", "INNER_MULTI_DISPATCH", "INNER_MULTI_QUEUE_OFFSET", "__CRC32#", "WAIT",
	"TIMER_DELAY_SEC", "TIMER_DELAY_MS", "TIMER_DELIVER_MS", "TIMER_OUT_MS", "TIMER_ENQUEUE_MS", "TIMER_DEQUEUE_MS", "TIMER_ROLL_TIMES", "TIMER_DEL_UNIQKEY",
	rocketconn.HeaderReconsumed,
}

type message struct {
	properties   string
	flag, system int64
	body         []byte
	// hash chooses the queue.
	hash uint32
}

func (m message) size() int { return len(m.body) + len(m.properties) }

// appendTo adds the message to the body of a batch. The broker fills in the format and the checksum.
func (m message) appendTo(b []byte) []byte {
	for _, n := range []int{batchOverhead + m.size(), 0, 0, int(m.flag), len(m.body)} {
		b = binary.BigEndian.AppendUint32(b, uint32(n))
	}
	return append(binary.BigEndian.AppendUint16(append(b, m.body...), uint16(len(m.properties))), m.properties...)
}

func encode(d *target.Delivery) (m message, err error) {
	if len(d.Value) > maxBody {
		return m, fmt.Errorf("a value of %s is too large for RocketMQ", text.Bytes(int64(len(d.Value))))
	}
	if len(d.Value) == 0 { // The broker answers as if it were failing, which would be waited out for ever.
		return m, errors.New("RocketMQ takes no message with an empty body")
	}
	m.body, m.hash = d.Value, uint32(d.Partition) // A producer may have kept an order by choosing the queue alone.
	all := map[string][]byte{}
	for _, h := range d.Headers {
		switch old, repeated := all[h.Key]; {
		case slices.Contains(deliveryProperties, h.Key), len(h.Value) == 0: // The broker drops an empty property.
		case h.Key == rocketconn.HeaderFlag:
			m.flag, err = strconv.ParseInt(string(h.Value), 10, 32)
		case h.Key == rocketconn.HeaderCompression:
			m.system, err = strconv.ParseInt(string(h.Value), 10, 32)
			m.system &= rocketconn.CompressionBits
		case repeated && !bytes.Equal(old, h.Value):
			return m, fmt.Errorf("header %s has several values, and a RocketMQ property has one", text.Clip(text.Safe(h.Key), 80))
		default:
			all[h.Key] = h.Value
		}
		if err != nil {
			return m, fmt.Errorf("header %s is not a number", h.Key)
		}
	}
	if len(d.Key) > 0 {
		inGo := bytes.Equal(d.Key, all["SHARDING_KEY"])
		if !inGo && !bytes.Equal(d.Key, all[rocketconn.PropertyKeys]) {
			all[rocketconn.PropertyOrderingKey] = d.Key
		}
		if inGo || all[rocketconn.PropertyOrderingKey] != nil { // It is an ordering key, and not only its KEYS.
			m.hash = crc32.ChecksumIEEE(d.Key)
		}
	}
	if d.NativeID != "" {
		all[rocketconn.PropertyID] = []byte(d.NativeID)
	}
	if d.Topic != "" {
		all[envelope.HeaderID] = []byte(d.ID().String())
	}
	if d.IdempotencyKey != "" {
		all[envelope.HeaderIdempotencyKey] = []byte(d.IdempotencyKey)
	}
	var out strings.Builder
	for _, name := range slices.Sorted(maps.Keys(all)) {
		value := string(all[name])
		if name == "" || !utf8.ValidString(name) || !utf8.ValidString(value) || strings.ContainsAny(name+value, "\x01\x02") {
			return m, fmt.Errorf("RocketMQ cannot carry property %q: a key or header must be UTF-8 text without the bytes 1 and 2", text.Clip(name, 80))
		}
		out.WriteString(name + "\x01" + value + "\x02")
	}
	m.properties = out.String()
	if out.Len() > maxProperties {
		return m, fmt.Errorf("the key and headers take %s, and RocketMQ allows 32 KiB", text.Bytes(int64(out.Len())))
	}
	return m, nil
}
