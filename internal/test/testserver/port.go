package testserver

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"strconv"
	"sync"
	"syscall"
	"testing"
)

// Ports come from below every common system's ephemeral range, so that no
// outgoing connection or listener on port 0 takes one while its server is down.
const firstPort, lastPort = 20000, 32000

// reservations is the set of UDP sockets that stay open on the port numbers handed out.
// That stops any test binary from choosing the number again while this one lives,
// and leaves the TCP port free.
var reservations sync.Map

// FreePort returns a loopback TCP port on which nothing listens, and which no
// other caller gets, in this test binary or another.
func FreePort(t testing.TB) int {
	t.Helper()
	port, err := ReservePort(0)
	must(t, err)
	return port
}

// ReservePort checks that the wanted port is free, or chooses one if it is 0.
func ReservePort(wanted int) (int, error) {
	if wanted != 0 {
		return wanted, checkFree(wanted)
	}
	var err error
	for range 500 {
		port := firstPort + rand.IntN(lastPort-firstPort)
		var socket net.PacketConn
		if socket, err = net.ListenPacket("udp", loopback(port)); err != nil {
			continue
		}
		if err = checkFree(port); err != nil {
			socket.Close()
			continue
		}
		reservations.Store(socket, true)
		return port, nil
	}
	return 0, fmt.Errorf("no free port from %d to %d: %w", firstPort, lastPort, err)
}

// checkFree binds the port and lets go of it. No program may start meanwhile: a child has a
// copy of every socket between its fork and its exec, and would keep the port from its server.
// Package net takes the same lock on some systems, hence the system calls.
func checkFree(port int) error {
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	socket, err := syscall.Socket(syscall.AF_INET, syscall.SOCK_STREAM, 0)
	if err != nil {
		return fmt.Errorf("open a socket to check port %d: %w", port, err)
	}
	// As servers do, so that a closed connection that lingers on the port does not count.
	err = errors.Join(syscall.SetsockoptInt(socket, syscall.SOL_SOCKET, syscall.SO_REUSEADDR, 1),
		syscall.Bind(socket, &syscall.SockaddrInet4{Addr: [4]byte{127, 0, 0, 1}, Port: port}), syscall.Close(socket))
	if err != nil {
		return fmt.Errorf("bind %s: %w; choose another port", loopback(port), err)
	}
	return nil
}

func loopback(port int) string { return "127.0.0.1:" + strconv.Itoa(port) }
