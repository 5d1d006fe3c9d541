package rabbitconn

import (
	"bufio"
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"slices"
	"sync"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spillway/spillway/internal/text"
)

// The layout of AMQP's frames.
const (
	methodFrame, headerFrame = 1, 2
	// frameStart is the bytes of a frame's type, channel and size. One more byte follows its payload.
	frameStart = 7
	// basicGetOK is a method's class and number.
	basicGetOK = 60<<16 | 71

	hasContentType, hasContentEncoding, hasHeaders = 1 << 15, 1 << 14, 1 << 13
	hasDeliveryMode, hasPriority                   = 1 << 12, 1 << 11
	hasCorrelationID, hasReplyTo, hasExpiration    = 1 << 10, 1 << 9, 1 << 8
	hasMessageID                                   = 1 << 7
)

// maxHeaderFrame is more than any broker takes in a message, so only a peer that is no broker exceeds it.
const maxHeaderFrame = 512 << 20

// Undecoded is the header that holds a message's whole table of headers, as it came, where that has a type unknown to RabbitMQ.
const Undecoded = "spillway.undecoded-headers"

// frames stands between the socket and the library, and takes the headers out of each message. The library ends
// the connection over headers that the broker delivers: past frame_max, of type L, or deeply nested. The message
// would then go back to its queue at each try, until a quorum queue dropped it, and the rest of its batch too.
type frames struct {
	net.Conn
	in *bufio.Reader
	// changed is the unread part of a rewritten frame, and unchanged counts the unread bytes of any other.
	changed     []byte
	unchanged   int64
	headerStore *headerStore
}

// headerStore holds what frames has learned of the messages that the library has not yet handed over.
type headerStore struct {
	mu      sync.Mutex
	headers map[int64]amqp.Table
	last    int64
	// arriving is the message with which the broker is answering a basic.get.
	arriving *Name
}

// Name is what a person can find a message by.
type Name struct{ RoutingKey, MessageID string }

func (n Name) String() string {
	s := fmt.Sprintf(`routing key "%s"`, text.Safe(n.RoutingKey))
	if n.MessageID != "" {
		s += fmt.Sprintf(` and message-id "%s"`, text.Safe(n.MessageID))
	}
	return s
}

func (f *frames) Read(p []byte) (int, error) {
	if len(f.changed) == 0 && f.unchanged == 0 {
		if err := f.next(); err != nil {
			return 0, err
		}
	}
	if len(f.changed) > 0 {
		n := copy(p, f.changed)
		f.changed = f.changed[n:]
		return n, nil
	}
	n, err := f.in.Read(p[:min(int64(len(p)), f.unchanged)])
	f.unchanged -= int64(n)
	return n, err
}

func (f *frames) next() error {
	start, err := f.in.Peek(frameStart)
	if err != nil {
		return err
	}
	kind, size := start[0], frameStart+int64(binary.BigEndian.Uint32(start[3:]))+1
	if kind == headerFrame && size <= maxHeaderFrame {
		frame := make([]byte, size)
		if _, err := io.ReadFull(f.in, frame); err != nil {
			return err
		}
		f.changed = f.headerStore.takeHeaders(frame)
		return nil
	}
	if kind == methodFrame && size <= int64(f.in.Size()) {
		frame, err := f.in.Peek(int(size))
		if err != nil {
			return err
		}
		f.headerStore.noteMethod(frame)
	}
	f.unchanged = size
	return nil
}

func (s *headerStore) noteMethod(frame []byte) {
	w := wireOf(frame[frameStart:])
	if w.Number(4) != basicGetOK {
		return
	}
	w.Take(8 + 1) // These are the delivery tag and the flag redelivered.
	w.short()     // This is the exchange.
	s.mu.Lock()
	defer s.mu.Unlock()
	s.arriving = &Name{RoutingKey: w.short()}
}

// takeHeaders returns a content header frame with a number in the place of its table of headers.
func (s *headerStore) takeHeaders(frame []byte) []byte {
	w := wireOf(frame[frameStart:])
	w.Take(2 + 2 + 8) // These are the class, the weight and the body's size.
	flags := w.Number(2)
	skip := func(skip func(), properties ...uint64) {
		for _, property := range properties {
			if flags&property != 0 {
				skip()
			}
		}
	}
	skip(func() { w.short() }, hasContentType, hasContentEncoding)
	from := len(frame) - len(w.Rest)
	skip(func() { w.long() }, hasHeaders)
	to := len(frame) - len(w.Rest)
	skip(func() { w.Take(1) }, hasDeliveryMode, hasPriority)
	skip(func() { w.short() }, hasCorrelationID, hasReplyTo, hasExpiration)

	s.mu.Lock()
	defer s.mu.Unlock()
	if s.arriving != nil && flags&hasMessageID != 0 {
		s.arriving.MessageID = w.short()
	}
	if w.Broken || from == to {
		return frame
	}
	w = wireOf(frame[from:to])
	headers := w.table()
	if w.Broken {
		headers = amqp.Table{Undecoded: frame[from:to]}
	}
	s.last++
	s.headers[s.last] = headers
	// This table has ten bytes: an empty name, and a number of type l.
	number := binary.BigEndian.AppendUint64([]byte{0, 0, 0, 10, 0, 'l'}, uint64(s.last))
	frame = slices.Concat(frame[:from], number, frame[to:])
	binary.BigEndian.PutUint32(frame[3:], uint32(len(frame)-frameStart-1))
	return frame
}

// reset forgets the messages of a lost connection.
func (s *headerStore) reset() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.headers, s.arriving = map[int64]amqp.Table{}, nil
}

// Headers returns a message's headers for what the library gives in their place. Call it once for each message.
func (c *Client) Headers(given amqp.Table) (amqp.Table, error) {
	c.headerStore.mu.Lock()
	defer c.headerStore.mu.Unlock()
	c.headerStore.arriving = nil
	if len(given) == 0 {
		return nil, nil
	}
	number, _ := given[""].(int64)
	headers, found := c.headerStore.headers[number]
	if !found { // Its connection has been replaced.
		return nil, amqp.ErrClosed
	}
	delete(c.headerStore.headers, number)
	return headers, nil
}

// Arriving names the message that a basic.get had begun to bring when it failed.
func (c *Client) Arriving() (name Name, known bool) {
	c.headerStore.mu.Lock()
	defer c.headerStore.mu.Unlock()
	if c.headerStore.arriving == nil {
		return Name{}, false
	}
	return *c.headerStore.arriving, true
}
