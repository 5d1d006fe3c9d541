//go:build unix

package faulttest

import (
	"fmt"
	"io"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"
)

// target takes deliveries at /N, where N numbers the replay, and writes each down.
type target struct {
	mu    sync.Mutex
	calls []Call
	delay time.Duration
	// down drops each connection: one that is waiting for its answer, and a new one before it is applied.
	down bool
	hold *hold
}

// hold keeps a replay's next call waiting, which proves that it is alive and has work left.
type hold struct {
	processes []int
	// caller is the one of them whose call is held, or 0.
	caller  int
	release chan struct{}
}

func (s *target) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	value, err := io.ReadAll(r.Body)
	if err != nil {
		panic(http.ErrAbortHandler)
	}
	c := Call{Record: Record{r.Header.Get("Spillway-Key"), string(value)}, IdempotencyKey: r.Header.Get("Idempotency-Key")}
	c.Process, _ = strconv.Atoi(strings.TrimPrefix(r.URL.Path, "/"))
	_, id, _ := strings.Cut(r.Header.Get("Spillway-Id"), ":")
	if _, err := fmt.Sscanf(id, "%d:%d", &c.Partition, &c.Offset); err != nil {
		http.Error(w, "no Spillway-Id", http.StatusBadRequest)
		return
	}

	s.mu.Lock()
	if s.down {
		s.mu.Unlock()
		panic(http.ErrAbortHandler)
	}
	c.At = time.Now()
	place, delay := len(s.calls), s.delay
	s.calls = append(s.calls, c)
	var release chan struct{}
	if h := s.hold; h != nil && slices.Contains(h.processes, c.Process) && h.caller == 0 {
		h.caller, release = c.Process, h.release
	}
	s.mu.Unlock()

	if release != nil {
		<-release
	}
	// Uneven times let a call overtake another, unless the replay keeps order.
	time.Sleep(delay * time.Duration(1+c.Offset%7) / 4)
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.down {
		s.calls[place].Cut = true
		panic(http.ErrAbortHandler)
	}
	w.WriteHeader(http.StatusNoContent)
}

// with runs f while no call can change anything.
func (s *target) with(f func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	f()
}

// hurry has calls take no time, until its result is called.
func (s *target) hurry() (slow func()) {
	s.with(func() { s.delay = 0 })
	return func() { s.with(func() { s.delay = 25 * time.Millisecond }) }
}

// holdNext holds the next call of any of the processes until release is called. caller returns whose that is, or 0.
func (s *target) holdNext(processes ...int) (caller func() int, release func()) {
	h := &hold{processes: processes, release: make(chan struct{})}
	s.with(func() { s.hold = h })
	return func() (process int) {
		s.with(func() { process = h.caller })
		return process
	}, sync.OnceFunc(func() { close(h.release) })
}

// cuts returns how many calls were applied and not answered.
func (s *target) cuts() (n int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, c := range s.calls {
		if c.Cut {
			n++
		}
	}
	return n
}
