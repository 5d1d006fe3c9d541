package testserver

import (
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

// ProxyServer forwards TCP connections to a server, and fails on purpose.
//
// A Kafka client uses the address it is given only to learn the brokers' own,
// so it stays behind a proxy only if the broker advertises the proxy's address.
type ProxyServer struct {
	// Addr is the host:port that clients connect to.
	Addr string

	target string
	delay  atomic.Int64

	mu    sync.Mutex
	down  bool
	links map[*link]struct{}
}

// link is one client's connection and its counterpart to the server.
type link struct {
	client, server *net.TCPConn
	cut            chan struct{}
}

// Proxy starts a proxy on a loopback port in front of addr, until the test ends.
func Proxy(t testing.TB, addr string) *ProxyServer {
	t.Helper()
	p := &ProxyServer{target: addr, links: map[*link]struct{}{}}
	p.Addr = Serve(t, func(client net.Conn) { p.serve(client.(*net.TCPConn)) })
	t.Cleanup(func() { p.SetDown(true) })
	return p
}

// Cut resets every open connection. New ones still work.
func (p *ProxyServer) Cut() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for l := range p.links {
		p.drop(l)
	}
}

// SetDown(true) resets every open connection, and each new one until SetDown(false).
func (p *ProxyServer) SetDown(down bool) {
	p.mu.Lock()
	p.down = down
	p.mu.Unlock()
	if down {
		p.Cut()
	}
}

// SetDelay holds back each piece of data that arrives from now on, in either
// direction, for d. A request and its answer thus take at least 2d.
func (p *ProxyServer) SetDelay(d time.Duration) { p.delay.Store(int64(d)) }

func (p *ProxyServer) serve(client *net.TCPConn) {
	l := p.connect(client)
	if l == nil {
		reset(client)
		return
	}
	var both sync.WaitGroup
	both.Go(func() { p.forward(l, l.client, l.server) })
	both.Go(func() { p.forward(l, l.server, l.client) })
	both.Wait()
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.links, l)
	l.server.Close()
}

// connect returns nil if the proxy or the server is down.
func (p *ProxyServer) connect(client *net.TCPConn) *link {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.down {
		return nil
	}
	server, err := net.DialTimeout("tcp", p.target, 10*time.Second)
	if err != nil {
		return nil
	}
	l := &link{client, server.(*net.TCPConn), make(chan struct{})}
	p.links[l] = struct{}{}
	return l
}

func (p *ProxyServer) forward(l *link, from, to *net.TCPConn) {
	buf := make([]byte, 64<<10)
	for {
		n, err := from.Read(buf)
		if err != nil {
			_ = to.CloseWrite() // the other direction may still have an answer to carry
			return
		}
		if delay := time.Duration(p.delay.Load()); delay > 0 {
			select {
			case <-time.After(delay):
			case <-l.cut:
				return
			}
		}
		if _, err := to.Write(buf[:n]); err != nil {
			return
		}
	}
}

// drop needs p.mu.
func (p *ProxyServer) drop(l *link) {
	delete(p.links, l)
	close(l.cut)
	reset(l.client)
	reset(l.server)
}

func reset(conn *net.TCPConn) {
	_ = conn.SetLinger(0)
	conn.Close()
}

// Serve returns a loopback address at which handle gets each connection, until the test ends.
func Serve(t testing.TB, handle func(net.Conn)) string {
	t.Helper()
	listener, err := listen(handle)
	must(t, err)
	t.Cleanup(func() { listener.Close() })
	return listener.Addr().String()
}

// listen closes each connection when its handler returns.
func listen(handle func(net.Conn)) (net.Listener, error) {
	listener, err := net.Listen("tcp", loopback(0))
	if err != nil {
		return nil, err
	}
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go func() {
				defer conn.Close()
				handle(conn)
			}()
		}
	}()
	return listener, nil
}
