package kafkatarget

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"net"
	"strconv"
	"strings"
	"sync"

	kafkago "github.com/segmentio/kafka-go"

	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/source/kafka"
)

const (
	// chunkBytes is well within the 1 MB that a topic takes by default, even uncompressed.
	chunkBytes   = 512 << 10
	requestBytes = 4 << 20
	// maxRequestBytes is the default of socket.request.max.bytes. A broker hangs up
	// on more without a word, which would look like an outage for ever.
	maxRequestBytes = 100 << 20
	minRequestBytes = 1 << 10
	// The bytes of a request besides its topic's name and its record sets, and those that each set adds.
	requestOverhead, partitionOverhead = 64, 4

	// advisedRequestBytes is what Azure Event Hubs recommends. It hangs up above 1,046,528.
	advisedRequestBytes = 1_000_000
	// No broker is suspected of refusing a request of up to smallRequestBytes for its size.
	smallRequestBytes = 16 << 10
)

var codecs = map[string]kafkago.Compression{"none": 0, "gzip": kafkago.Gzip, "snappy": kafkago.Snappy, "lz4": kafkago.Lz4, "zstd": kafkago.Zstd}

// Configure returns conn with the compression and the request size of a client's settings, whose keys are in lower
// case: compression.type and max.request.size, or librdkafka's compression.codec and message.max.bytes.
func Configure(conn kafka.Connection, settings map[string]string) (kafka.Connection, error) {
	conn.Compression = strings.TrimSpace(cmp.Or(settings["compression.type"], settings["compression.codec"], conn.Compression))
	if strings.EqualFold(conn.Compression, "inherit") { // librdkafka's word for no choice.
		conn.Compression = ""
	}
	for _, key := range []string{"message.max.bytes", "max.request.size"} {
		if value := strings.TrimSpace(settings[key]); value != "" {
			n, err := strconv.ParseInt(value, 10, 32)
			if err != nil || n <= 0 {
				return conn, fmt.Errorf("%s must be a number of bytes, such as %d, with no unit, quotes or comment on its line", key, advisedRequestBytes)
			}
			conn.MaxRequestBytes = int(n)
		}
	}
	_, err := newProducer(conn)
	return conn, err
}

// producer is how batches are compressed, and how large they and their requests may be.
type producer struct {
	codec kafkago.Compression
	// A chunk is filled up to chunk, and a request up to request. One record may exceed both, but not most.
	chunk, request, most int
}

func newProducer(conn kafka.Connection) (producer, error) {
	codec, known := codecs[strings.ToLower(cmp.Or(conn.Compression, "lz4"))]
	most := min(cmp.Or(conn.MaxRequestBytes, maxRequestBytes), maxRequestBytes)
	switch {
	case !known:
		return producer{}, errors.New("compression.type must be none, gzip, snappy, lz4 or zstd, with no quotes or comment on its line")
	case most < minRequestBytes:
		return producer{}, fmt.Errorf("max.request.size is %d bytes, which leaves no room for records: give %d or more", most, minRequestBytes)
	}
	return producer{codec: codec, chunk: min(chunkBytes, most/2), request: min(requestBytes, most), most: most}, nil
}

// sizeWatch looks for a broker that hangs up on requests for their size. One hang-up may as well be a restart.
type sizeWatch struct {
	mu sync.Mutex
	// answered is the largest request that has had an answer.
	answered int
	// refused is the size of the last larger one that was hung up on, and on is its connection.
	refused int
	on      *connection
}

// watchSize notes how a request ended, and returns its error, with advice if its size may be the cause.
func (t *Target) watchSize(c *connection, size int, err error) error {
	w := &t.sizes
	w.mu.Lock()
	defer w.mu.Unlock()
	if err == nil {
		w.answered = max(w.answered, size)
	}
	if !hungUp(err) || size <= max(w.answered, smallRequestBytes) {
		return err
	}
	if w.refused > w.answered && w.on != c { // The broker has answered a probe in between.
		t.warn("request size", "The broker of topic %s is up, but keeps hanging up on large requests, the last of %s. Its limit may be lower, as that of Azure Event Hubs is: %s.",
			t.topic, text.Bytes(int64(size)), t.sizeAdvice(size))
	}
	w.refused, w.on = size, c
	return fmt.Errorf("the broker hung up on a request of %s (%w). If that is more than it takes, %s", text.Bytes(int64(size)), err, t.sizeAdvice(size))
}

func hungUp(err error) bool {
	op, isOp := errors.AsType[*net.OpError](err)
	return isOp && op.Op != "dial" && !op.Timeout() || errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF)
}

func (t *Target) sizeAdvice(refused int) string {
	advised := advisedRequestBytes
	if refused <= advised {
		advised = max(refused/2, minRequestBytes)
	}
	return fmt.Sprintf("set max.request.size=%d, or the broker's own limit, %s", advised, t.settings.Where())
}
