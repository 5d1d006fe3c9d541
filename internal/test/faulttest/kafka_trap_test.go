//go:build unix

package faulttest

import (
	"encoding/binary"
	"errors"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// writes is where the proxies of a world look for a trap.
type writes struct{ atomic.Pointer[trap] }

// trap catches one produce request. It sends that on a connection of its own, which outlives the writer as a slow network would.
type trap struct {
	// left counts down the requests until the one that is caught.
	left atomic.Int64
	// losesAnswer makes it pass the request on at once, and cut the connection when it is opened. Otherwise it holds the request until then.
	losesAnswer bool
	caught      atomic.Bool
	open        func()
	opened      chan struct{}
	// errs has the broker's answer for each partition once answered is closed.
	errs     []error
	answered chan struct{}
}

// set lays a trap for the nth write from now.
func (w *writes) set(t *testing.T, n int, losesAnswer bool) *trap {
	tr := &trap{losesAnswer: losesAnswer, opened: make(chan struct{}), answered: make(chan struct{})}
	tr.open = sync.OnceFunc(func() { close(tr.opened) })
	tr.left.Store(int64(n))
	t.Cleanup(tr.open)
	w.Store(tr)
	return tr
}

// catch returns the trap that takes this request, or nil.
func (w *writes) catch(request []byte) *trap {
	if tr := w.Load(); tr != nil && kmsg.Key(binary.BigEndian.Uint16(request[4:])) == kmsg.Produce && tr.left.Add(-1) == 0 {
		return tr
	}
	return nil
}

func (tr *trap) sprung() bool { return tr.caught.Load() }

// answers opens the trap, and returns the broker's answer for each partition, or none if the broker was away.
func (tr *trap) answers() []error {
	tr.open()
	if tr.sprung() {
		<-tr.answered
	}
	return tr.errs
}

// carry returns the answer that the writer is to get, or nil.
func (tr *trap) carry(request []byte, addr string) []byte {
	defer close(tr.answered)
	var answer []byte
	if tr.losesAnswer {
		exchange(request, addr)
	}
	tr.caught.Store(true)
	if <-tr.opened; !tr.losesAnswer {
		answer = exchange(request, addr)
	}
	response := kmsg.ProduceResponse{Version: int16(binary.BigEndian.Uint16(request[6:]))}
	header := 8 // The length, and the request's number.
	if response.IsFlexible() {
		header++
	}
	if len(answer) > header && response.ReadFrom(answer[header:]) == nil {
		for _, topic := range response.Topics {
			for _, p := range topic.Partitions {
				tr.errs = append(tr.errs, kerr.ErrorForCode(p.ErrorCode))
			}
		}
	}
	return answer
}

// exchange returns nil if the broker does not answer.
func exchange(request []byte, addr string) (answer []byte) {
	server, err := net.Dial("tcp", addr)
	if err != nil {
		return nil
	}
	defer server.Close()
	_ = server.SetDeadline(time.Now().Add(time.Minute))
	if _, err := server.Write(request); err == nil {
		answer, _ = readFrame(server)
	}
	return answer
}

// readFrame returns a request or an answer, with the length that it begins with.
func readFrame(from io.Reader) ([]byte, error) {
	frame := make([]byte, 4)
	if _, err := io.ReadFull(from, frame); err != nil {
		return nil, err
	}
	size := binary.BigEndian.Uint32(frame)
	if size < 4 || size > 100<<20 { // As a broker does. Spillway asks one that is slow whether it speaks HTTP, and "GET " reads as a gigabyte.
		return nil, errors.New("not Kafka's protocol")
	}
	frame = append(frame, make([]byte, size)...)
	if _, err := io.ReadFull(from, frame[4:]); err != nil {
		return nil, err
	}
	return frame, nil
}
