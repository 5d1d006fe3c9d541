package testserver

import (
	"fmt"
	"io"
	"log"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

// S3Fault is what an [S3Proxy] does with a request. The server is the handler that it may pass it on to.
// Its channel is closed when the proxy is given another fault.
type S3Fault func(w http.ResponseWriter, r *http.Request, server http.Handler, over <-chan struct{})

// S3Healthy passes each request on.
func S3Healthy(w http.ResponseWriter, r *http.Request, server http.Handler, _ <-chan struct{}) {
	server.ServeHTTP(w, r)
}

// S3Away cuts the connection of each request.
func S3Away(http.ResponseWriter, *http.Request, http.Handler, <-chan struct{}) {
	panic(http.ErrAbortHandler)
}

// S3Hanging holds each request until the fault is over, and then passes it on.
func S3Hanging(w http.ResponseWriter, r *http.Request, server http.Handler, over <-chan struct{}) {
	<-over
	server.ServeHTTP(w, r)
}

// S3SlowDown answers as S3 does when it throttles.
func S3SlowDown(w http.ResponseWriter, r *http.Request, server http.Handler, over <-chan struct{}) {
	S3Error(http.StatusServiceUnavailable, "SlowDown")(w, r, server, over)
}

// S3LosesAnswers lets the server do each PUT, and then cuts the connection. It leaves other requests alone.
func S3LosesAnswers(w http.ResponseWriter, r *http.Request, server http.Handler, _ <-chan struct{}) {
	if r.Method == http.MethodPut {
		server.ServeHTTP(httptest.NewRecorder(), r)
		panic(http.ErrAbortHandler)
	}
	server.ServeHTTP(w, r)
}

// S3Slow holds each request for a while.
func S3Slow(delay time.Duration) S3Fault {
	return func(w http.ResponseWriter, r *http.Request, server http.Handler, over <-chan struct{}) {
		select {
		case <-time.After(delay):
		case <-over:
		}
		server.ServeHTTP(w, r)
	}
}

// S3Error answers each request with an error in S3's form.
func S3Error(status int, code string) S3Fault {
	return func(w http.ResponseWriter, r *http.Request, _ http.Handler, _ <-chan struct{}) {
		_, _ = io.Copy(io.Discard, r.Body) // Or the client might see only a broken connection.
		w.WriteHeader(status)
		fmt.Fprintf(w, "<Error><Code>%s</Code><Message>The test's proxy says so.</Message></Error>", code)
	}
}

// S3Sometimes does a fault to a share of the requests, chosen at random.
func S3Sometimes(share float64, fault S3Fault) S3Fault {
	return func(w http.ResponseWriter, r *http.Request, server http.Handler, over <-chan struct{}) {
		if rand.Float64() < share {
			fault(w, r, server, over)
		} else {
			server.ServeHTTP(w, r)
		}
	}
}

// S3Proxy stands before an S3 server, and fails on purpose.
type S3Proxy struct {
	// Address leads through the proxy to the objects of the address that it was made for.
	Address string

	front             *httptest.Server
	requests, reached atomic.Int64

	mu    sync.Mutex
	fault S3Fault
	over  chan struct{}
}

// NewS3Proxy starts a healthy proxy for an address from [S3], until the test ends.
func NewS3Proxy(t testing.TB, address string) *S3Proxy {
	t.Helper()
	_, endpoint, _ := strings.Cut(address, "endpoint=")
	target, err := url.Parse(endpoint)
	must(t, err)
	transport := &http.Transport{MaxIdleConnsPerHost: 64, DisableCompression: true}
	forward := &httputil.ReverseProxy{
		// The Host header stays, since the signature covers it.
		Rewrite:      func(r *httputil.ProxyRequest) { r.Out.URL.Scheme, r.Out.URL.Host = target.Scheme, target.Host },
		Transport:    transport,
		ErrorLog:     log.New(io.Discard, "", 0),
		ErrorHandler: func(http.ResponseWriter, *http.Request, error) { panic(http.ErrAbortHandler) },
	}
	p := &S3Proxy{fault: S3Healthy, over: make(chan struct{})}
	server := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		p.reached.Add(1)
		forward.ServeHTTP(w, r)
	})
	p.front = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		p.mu.Lock()
		fault, over := p.fault, p.over
		p.mu.Unlock()
		p.requests.Add(1)
		fault(w, r, server, over)
	}))
	p.Address = strings.Replace(address, endpoint, p.front.URL, 1)
	t.Cleanup(func() {
		p.Set(S3Away)
		p.Cut()
		p.front.Close()
		transport.CloseIdleConnections()
	})
	return p
}

// Set ends the present fault, and does this one to the requests from now on.
func (p *S3Proxy) Set(fault S3Fault) {
	p.mu.Lock()
	defer p.mu.Unlock()
	close(p.over)
	p.fault, p.over = fault, make(chan struct{})
}

// Cut closes every open connection, with the requests that are under way.
func (p *S3Proxy) Cut() { p.front.CloseClientConnections() }

// Requests returns how many requests have come so far, and how many of them were passed on.
func (p *S3Proxy) Requests() (all, passedOn int64) {
	passedOn = p.reached.Load()
	return p.requests.Load(), passedOn
}
