//go:build unix

package testserver

import (
	"context"
	"net"
	"os/exec"
	"sync"
	"testing"
)

func TestFreePortIsFreeWhileProgramsStart(t *testing.T) {
	var starters sync.WaitGroup
	ctx, stop := context.WithCancel(t.Context())
	defer starters.Wait()
	defer stop()
	for range 4 {
		starters.Go(func() {
			for ctx.Err() == nil {
				if err := exec.Command("true").Run(); err != nil {
					t.Error(err)
					return
				}
			}
		})
	}
	for range 500 {
		listener, err := net.Listen("tcp", loopback(FreePort(t)))
		must(t, err)
		must(t, listener.Close())
	}
}

func TestPortInUseIsRefused(t *testing.T) {
	port := FreePort(t)
	listener, err := net.Listen("tcp", loopback(port))
	must(t, err)
	defer listener.Close()
	if _, err := ReservePort(port); err == nil {
		t.Errorf("port %d has a listener, and was given out", port)
	}
}
