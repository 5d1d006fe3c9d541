package orders

import (
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/spillway/spillway/internal/concurrent"
)

const maxOrderBytes = 32 << 20

// Service is an Inventory behind HTTP, which can be made slow or down. A POST
// applies an order (204, or 422 if it is rejected); a GET returns the Counts.
type Service struct {
	*Inventory
	// URL stays the same when the service is closed and listens again.
	URL string

	addr    string
	delay   atomic.Int64
	status  atomic.Int64
	refused atomic.Int64

	listening sync.Mutex
	server    *http.Server
}

// Serve starts a service with a new inventory on a loopback port, a free one if port is 0.
func Serve(port int) (*Service, error) {
	s := &Service{Inventory: NewInventory(), addr: fmt.Sprintf("127.0.0.1:%d", port)}
	if err := s.Listen(); err != nil {
		return nil, err
	}
	s.URL = "http://" + s.addr + "/orders"
	return s, nil
}

// Listen takes connections again after Close.
func (s *Service) Listen() error {
	s.listening.Lock()
	defer s.listening.Unlock()
	listener, err := net.Listen("tcp", s.addr)
	if err != nil {
		return fmt.Errorf("start the inventory service: %w", err)
	}
	server := &http.Server{Handler: s, ReadHeaderTimeout: time.Minute}
	s.addr, s.server = listener.Addr().String(), server
	go func() { _ = server.Serve(listener) }() // It ends with Close.
	return nil
}

// Close stops listening and drops every connection, as a crash would. The inventory stays.
func (s *Service) Close() error {
	s.listening.Lock()
	defer s.listening.Unlock()
	return s.server.Close()
}

// SetDelay makes each order that arrives from now on wait for d.
func (s *Service) SetDelay(d time.Duration) { s.delay.Store(int64(d)) }

// SetDown makes the service refuse every order with an HTTP status, such as 503 or 500. 0 ends that.
func (s *Service) SetDown(status int) { s.status.Store(int64(status)) }

// Refused returns how many calls were refused because of SetDown.
func (s *Service) Refused() int64 { return s.refused.Load() }

func (s *Service) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if r.Method == http.MethodGet {
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(s.Counts()) // Only a caller that has gone makes it fail.
		return
	}
	value, err := io.ReadAll(http.MaxBytesReader(w, r.Body, maxOrderBytes))
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	if delay := time.Duration(s.delay.Load()); delay > 0 && concurrent.Sleep(r.Context(), delay) != nil {
		panic(http.ErrAbortHandler) // Returning would answer 200.
	}
	if status := int(s.status.Load()); status != 0 {
		s.refused.Add(1)
		http.Error(w, "the stock database is down", status)
	} else if err := s.Apply(r.Header.Get("Idempotency-Key"), value); err != nil {
		http.Error(w, err.Error(), http.StatusUnprocessableEntity)
	} else {
		w.WriteHeader(http.StatusNoContent)
	}
}
