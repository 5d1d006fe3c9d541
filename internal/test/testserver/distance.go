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
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		return "", err
	}
	context.AfterFunc(ctx, func() { listener.Close() })
	go func() {
		for {
			client, err := listener.AcceptTCP()
			if err != nil {
				return
			}
			go func() {
				defer client.Close()
				server, err := net.Dial("tcp", addr)
				if err != nil {
					return
				}
				defer server.Close()
				defer context.AfterFunc(ctx, func() { client.Close(); server.Close() })()
				var both sync.WaitGroup
				both.Go(func() { carry(client, server.(*net.TCPConn), roundTrip/2) })
				both.Go(func() { carry(server.(*net.TCPConn), client, roundTrip/2) })
				both.Wait()
			}()
		}
	}()
	return listener.Addr().String(), nil
}

type parcel struct {
	data [128 << 10]byte
	size int
	due  time.Time
}

var parcels = sync.Pool{New: func() any { return new(parcel) }}

func carry(from, to *net.TCPConn, delay time.Duration) {
	underWay := make(chan *parcel, 512)
	go func() {
		defer close(underWay)
		for {
			p := parcels.Get().(*parcel)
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
		parcels.Put(p)
	}
	_ = to.CloseWrite() // The other direction may still have an answer to carry.
}
