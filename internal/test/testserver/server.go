package testserver

import (
	"context"
	"errors"
	"testing"
)

// server is a node with an address and a folder of its own.
type server struct {
	name, addr string
	node       node
	dir        *scratch
	// ready succeeds once the server takes clients.
	ready func(context.Context) error
}

func (s *server) start(ctx context.Context) error {
	if err := s.node.start(ctx); err != nil {
		return err
	}
	return await(ctx, s.name+" at "+s.addr, []node{s.node}, s.ready)
}

// Stop ends the server as a crash would: connections drop, and the next start has to recover.
func (s *server) Stop(t testing.TB) {
	t.Helper()
	must(t, s.node.kill())
}

// Start starts a stopped server on the same port and data, and waits for it.
func (s *server) Start(t testing.TB) {
	t.Helper()
	must(t, s.start(context.Background()))
}

// Restart is Stop and then Start.
func (s *server) Restart(t testing.TB) {
	t.Helper()
	s.Stop(t)
	s.Start(t)
}

// Close stops the server and removes its data.
func (s *server) Close() (err error) {
	if s.node != nil {
		err = s.node.remove()
	}
	return errors.Join(err, s.dir.Close())
}
