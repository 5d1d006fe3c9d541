package testserver

import (
	"context"
	"net"
	"sync"
	"time"
)

// Distant returns a loopback address that leads to addr over a link with the
// given round trip, until ctx ends. Unlike [ProxyServer.SetDelay], it reads on
// while data is under way, so it adds latency and takes no bandwidth.
func Distant(ctx context.Context, addr string, roundTrip time.Duration) (string, error) {
	listener, err := listen(func(client net.Conn) {
		server, err := net.Dial("tcp", addr)
		if err != nil {
			return
		}
		defer server.Close()
		defer context.AfterFunc(ctx, func() { client.Close(); server.Close() })()
		var both sync.WaitGroup
		both.Go(func() { copyDelayed(client, server, roundTrip/2) })
		both.Go(func() { copyDelayed(server, client, roundTrip/2) })
		both.Wait()
	})
	if err != nil {
		return "", err
	}
	context.AfterFunc(ctx, func() { listener.Close() })
	return listener.Addr().String(), nil
}

type packet struct {
	data [128 << 10]byte
	size int
	due  time.Time
}

var packets = sync.Pool{New: func() any { return new(packet) }}

func copyDelayed(from, to net.Conn, delay time.Duration) {
	underWay := make(chan *packet, 512)
	go func() {
		defer close(underWay)
		for {
			p := packets.Get().(*packet)
			var err error
			if p.size, err = from.Read(p.data[:]); err != nil {
				return
			}
			p.due = time.Now().Add(delay)
			underWay <- p
		}
	}()
	for p := range underWay {
		time.Sleep(time.Until(p.due))
		if _, err := to.Write(p.data[:p.size]); err != nil {
			from.Close() // That ends the reader, and so this loop.
		}
		packets.Put(p)
	}
	_ = to.(*net.TCPConn).CloseWrite() // The other direction may still have an answer to carry.
}
