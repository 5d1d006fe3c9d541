package pulsarconn

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/apache/pulsar-client-go/pulsar"
	"github.com/apache/pulsar-client-go/pulsar/log"
	"github.com/prometheus/client_golang/prometheus"

	"github.com/spillway/spillway/internal/broker/adapter"
	"github.com/spillway/spillway/internal/text"
)

// ErrSchema is in the chain of an error for a schema, or the lack of one, that a topic does not take.
var ErrSchema = errors.New("the topic's schema policy refuses the producer")

// Client is a connection to the brokers.
type Client struct {
	pulsar.Client
	// receivers holds a *Receiver by the consumer's name.
	receivers sync.Map
	// consumers holds a *Receiver by the consumer's ID, until it is closed.
	consumers sync.Map
	// versions holds the version of a producer's schema by the producer's name.
	versions sync.Map
	// empties holds the *Summary of an empty message by its ID, until the library has given it up.
	empties sync.Map
	// compressedEmpties has the ledger and number of an entry whose payload is empty but compressed, until the library has read it.
	compressedEmpties sync.Map
	// refused is why a broker last refused the handshake, which the library only logs.
	refused atomic.Pointer[string]
}

// Dial reaches a server before the library does, which would try in silence for half a minute and then not say why it failed.
func Dial(ctx context.Context, s Settings) (*Client, error) {
	if err := s.probe(ctx); err != nil {
		return nil, err
	}
	c := &Client{}
	options := pulsar.ClientOptions{
		URL: s.serviceURL(), TLSConfig: s.TLS, Logger: logger{Logger: log.DefaultNopLogger(), client: c}, ConnectionTimeout: 10 * time.Second,
		MetricsRegisterer: prometheus.NewRegistry(), MemoryLimitBytes: -1, Description: "spillway",
	}
	if s.Token != "" || s.TokenFile != "" {
		options.Authentication = pulsar.NewAuthenticationTokenFromSupplier(s.token)
	} else if s.TLS != nil && len(s.TLS.Certificates) > 0 {
		options.Authentication = pulsar.NewAuthenticationFromTLSCertSupplier(func() (*tls.Certificate, error) { return &s.TLS.Certificates[0], nil })
	}
	var err error
	c.Client, err = pulsar.NewClient(options)
	return c, err
}

func (s Settings) probe(ctx context.Context) error {
	dialer := &net.Dialer{Timeout: 10 * time.Second}
	dial := dialer.DialContext
	if s.TLS != nil {
		dial = (&tls.Dialer{NetDialer: dialer, Config: s.TLS}).DialContext
	}
	err := errors.New("there is no server")
	for _, server := range s.Servers {
		var conn net.Conn
		if conn, err = dial(ctx, "tcp", server); err == nil {
			_ = conn.Close()
			return nil
		}
	}
	return unreachable(ctx, err, addressHint)
}

const addressHint = "check the address, and whether it needs pulsar:// or pulsar+ssl://"

// Call waits for a call of the library, which takes no context, and explains its
// error. If ctx ends first, undo gets what the call made, unless it is nil.
func Call[T any](ctx context.Context, c *Client, call func() (T, error), undo func(T)) (zero T, _ error) {
	type result struct {
		made T
		err  error
	}
	done := make(chan result)
	go func() {
		made, err := call()
		select {
		case done <- result{made, err}:
		case <-ctx.Done():
			if err == nil && undo != nil {
				undo(made)
			}
		}
	}()
	select {
	case r := <-done:
		return r.made, c.Explain(r.err)
	case <-ctx.Done():
		return zero, ctx.Err()
	}
}

// Explain adds the next step to an error of the library, and marks one that may pass. The library has only text for the broker's errors.
func (c *Client) Explain(err error) error {
	if err == nil {
		return nil
	}
	if many, ok := errors.AsType[pulsar.AckError](err); ok {
		for _, one := range many {
			err = one
		}
	}
	message := strings.TrimPrefix(err.Error(), context.DeadlineExceeded.Error()+"\n") // The library puts that before the cause.
	why := c.refused.Swap(nil)
	if why != nil {
		message += "; " + *why
	}
	message = text.Clip(text.Safe(message), 400)
	if strings.Contains(message, "IncompatibleSchema") {
		return fmt.Errorf("%w: %s", ErrSchema, message)
	}
	for _, permanent := range []struct{ mark, next string }{
		{"Authoriz", "grant the role the right, with pulsar-admin namespaces grant-permission"},
		{"uthenticat", loginHint},
		{"NotAllowed", "a policy of the namespace forbids it"},
		{"erminated", "choose another topic"},
		{"TopicNotFound", "check the topic's name"},
	} {
		if strings.Contains(message, permanent.mark) {
			return fmt.Errorf("%s: %s", message, permanent.next)
		}
	}
	if strings.Contains(message, "connection error") {
		return adapter.Unavailable("%s: %s, and that the addresses which the brokers advertise can be reached from here", message, addressHint)
	}
	return adapter.Unavailable("%s", message)
}
