// Package rocketconn speaks the little of RocketMQ's remoting protocol that the source and the target need.
package rocketconn

import (
	"bufio"
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"sync"
	"time"
)

const (
	// maxFrame is four times the servers' own default limit.
	maxFrame = 64 << 20
	// version is 4.9.4, as an index into RocketMQ's list of its releases.
	version      = 401
	responseFlag = 1
)

var errProtocol = errors.New("what listens there does not answer as RocketMQ does, in JSON headers: check the port (a name server's is usually 9876), and whether it needs --tls")

// Fields are the named arguments of a request, or the named results of an answer.
type Fields map[string]string

// Frame is a request or an answer.
type Frame struct {
	Code     int    `json:"code"`
	Language string `json:"language"`
	Version  int    `json:"version"`
	Opaque   int32  `json:"opaque"`
	Flag     int    `json:"flag"`
	Remark   string `json:"remark,omitempty"`
	Fields   Fields `json:"extFields"`
	Body     []byte `json:"-"`
}

// connection carries many requests at once.
type connection struct {
	conn    net.Conn
	writing sync.Mutex

	mu      sync.Mutex
	last    int32
	waiting map[int32]chan *Frame

	// alive ends with the first failure as its cause.
	alive  context.Context
	cancel context.CancelCauseFunc
}

func newConnection(conn net.Conn) *connection {
	c := &connection{conn: conn, waiting: map[int32]chan *Frame{}}
	c.alive, c.cancel = context.WithCancelCause(context.Background())
	go func() {
		in := bufio.NewReaderSize(conn, 64<<10)
		for {
			f, err := readFrame(in)
			if err != nil {
				c.fail(err)
				return
			}
			if f.Flag&responseFlag == 0 {
				continue
			}
			c.mu.Lock()
			if answer := c.waiting[f.Opaque]; answer != nil {
				answer <- f
				delete(c.waiting, f.Opaque)
			}
			c.mu.Unlock()
		}
	}()
	return c
}

func (c *connection) fail(cause error) {
	c.cancel(cause)
	_ = c.conn.Close() // The cause is what counts.
}

func (c *connection) exchange(ctx context.Context, request Frame) (*Frame, error) {
	answer := make(chan *Frame, 1)
	c.mu.Lock()
	c.last++
	request.Opaque, request.Language, request.Version = c.last, "GO", version
	c.waiting[request.Opaque] = answer
	c.mu.Unlock()
	defer func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		delete(c.waiting, request.Opaque)
	}()

	header, err := json.Marshal(request)
	if err != nil {
		return nil, err
	}
	out := make([]byte, 0, 8+len(header)+len(request.Body))
	out = binary.BigEndian.AppendUint32(out, uint32(4+len(header)+len(request.Body)))
	out = binary.BigEndian.AppendUint32(out, uint32(len(header)))
	out = append(append(out, header...), request.Body...)
	c.writing.Lock()
	if err = c.conn.SetWriteDeadline(time.Now().Add(answerTimeout)); err == nil {
		_, err = c.conn.Write(out)
	}
	c.writing.Unlock()
	if err != nil {
		c.fail(err)
	}
	select {
	case f := <-answer:
		return f, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	case <-time.After(answerTimeout):
		c.fail(fmt.Errorf("no answer in %s", answerTimeout))
	case <-c.alive.Done():
	}
	return nil, context.Cause(c.alive)
}

func readFrame(in io.Reader) (*Frame, error) {
	var sizes [8]byte
	if _, err := io.ReadFull(in, sizes[:]); err != nil {
		return nil, err
	}
	whole, header := binary.BigEndian.Uint32(sizes[:]), binary.BigEndian.Uint32(sizes[4:])
	if whole < 4 || whole > maxFrame || header > whole-4 {
		return nil, errProtocol
	}
	rest := make([]byte, whole-4)
	if _, err := io.ReadFull(in, rest); err != nil {
		return nil, err
	}
	f := &Frame{Body: rest[header:]}
	if json.Unmarshal(rest[:header], f) != nil {
		return nil, errProtocol
	}
	return f, nil
}
