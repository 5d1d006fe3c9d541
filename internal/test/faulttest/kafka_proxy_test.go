//go:build unix

package faulttest

import (
	"encoding/binary"
	"errors"
	"io"
	"net"
	"net/netip"
	"strings"
	"testing"

	"github.com/spillway/spillway/internal/test/testserver"
)

// proxyCluster returns other addresses for a cluster's brokers, whose connections
// the proxies can cut. The brokers' answers name these addresses in the place of their own.
func proxyCluster(t *testing.T, brokers []string, traps *writes) (addrs []string, proxies []*testserver.ProxyServer) {
	var listeners []*net.TCPListener
	var pairs []string
	for _, broker := range brokers {
		listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
		must(t, err)
		t.Cleanup(func() { listener.Close() })
		listeners, addrs, proxies = append(listeners, listener), append(addrs, listener.Addr().String()), append(proxies, testserver.Proxy(t, broker))
		pairs = append(pairs, onTheWire(broker), onTheWire(listener.Addr().String()))
	}
	rename := strings.NewReplacer(pairs...)
	for i, listener := range listeners {
		go func() {
			for {
				client, err := listener.AcceptTCP()
				if err != nil {
					return
				}
				go forward(client, proxies[i].Addr, rename, traps)
			}
		}()
	}
	return addrs, proxies
}

// onTheWire returns an address as each of Kafka's answers has it: the host, and then the port in four bytes.
func onTheWire(addr string) string {
	parsed := netip.MustParseAddrPort(addr)
	return string(binary.BigEndian.AppendUint32([]byte(parsed.Addr().String()), uint32(parsed.Port())))
}

func forward(client *net.TCPConn, addr string, rename *strings.Replacer, traps *writes) {
	defer client.Close()
	server, err := net.Dial("tcp", addr)
	if err == nil {
		go func() {
			defer server.Close()
			forwardRequests(client, server, traps) // Either side's end is the connection's.
		}()
	}
	for err == nil {
		var answer []byte
		if answer, err = readFrame(server); err == nil {
			_, err = io.WriteString(client, rename.Replace(string(answer)))
		}
	}
	if !errors.Is(err, net.ErrClosed) {
		_ = client.SetLinger(0) // The client must see a reset as one.
	}
}

// forwardRequests relies on a writer that has one request at a time on each connection.
func forwardRequests(client, server net.Conn, traps *writes) {
	for request, err := readFrame(client); err == nil; request, err = readFrame(client) {
		to, frame := server, request
		if trap := traps.catch(request); trap != nil {
			to, frame = client, trap.carry(request, server.RemoteAddr().String())
		}
		if _, err := to.Write(frame); err != nil || frame == nil {
			return
		}
	}
}
