package kafkaconn

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/spillway/spillway/internal/text"
)

// probeTimeout leaves room, within ten seconds, to say what went wrong.
const probeTimeout = 8 * time.Second

// Probe tries all the brokers at once, and returns the first that proves to be
// a usable Kafka. Otherwise it says, within ten seconds, what it found instead.
func (s Settings) Probe(ctx context.Context) (broker string, err error) {
	if len(s.Brokers) == 0 {
		return "", errors.New("no Kafka broker is named: give one as host:port")
	}
	bounded, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	broker, errs := firstToAnswer(bounded, s.Brokers, s.probeOne)
	switch {
	case errs == nil:
		return broker, nil
	case ctx.Err() != nil:
		return "", fmt.Errorf("connect to Kafka at %s: %w", text.Safe(s.Address()), ctx.Err())
	case len(errs) == 1:
		return "", fmt.Errorf("cannot use Kafka at %s: %w", text.Safe(s.Address()), errs[0])
	}
	return "", fmt.Errorf("cannot use Kafka at any of %s. At %s: %w", text.Safe(text.List(s.Brokers, 5)), text.Safe(s.Brokers[0]), errs[0])
}

// firstToAnswer returns the first address for which try succeeds, or the error of each.
func firstToAnswer(ctx context.Context, addrs []string, try func(context.Context, string) error) (string, []error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	errs := make([]error, len(addrs))
	done := make(chan int, len(addrs))
	for i, addr := range addrs {
		go func() {
			errs[i] = try(ctx, addr)
			done <- i
		}()
	}
	for range addrs {
		if i := <-done; errs[i] == nil {
			return addrs[i], nil
		}
	}
	return "", errs
}

func (s Settings) probeOne(ctx context.Context, addr string) error {
	client, err := s.Reader(kgo.SeedBrokers(addr), kgo.RequestRetries(0))
	if err != nil {
		return err
	}
	defer client.Close()
	req := kmsg.NewPtrMetadataRequest()
	req.Topics = []kmsg.MetadataRequestTopic{} // nil would ask for every topic
	resp, err := req.RequestWith(ctx, client.SeedBrokers()[0])
	if err != nil {
		return s.explain(err)
	}

	var advertised []string
	for _, b := range resp.Brokers {
		advertised = append(advertised, net.JoinHostPort(b.Host, strconv.Itoa(int(b.Port))))
	}
	if len(advertised) == 0 {
		return errors.New("it answers, but knows of no running broker. Try again once the cluster has started")
	}
	if slices.Contains(advertised, addr) {
		return nil
	}
	if _, errs := firstToAnswer(ctx, advertised, reachable); errs != nil {
		return fmt.Errorf("it answers, but sends clients on to %s, which cannot be reached from here (%w). Use a listener meant for this network, or correct the broker's advertised.listeners",
			text.Safe(text.List(advertised, 3)), errs[0])
	}
	return nil
}

func reachable(ctx context.Context, addr string) error {
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", addr)
	if err != nil {
		return err
	}
	return conn.Close()
}

// explained is an error in a person's words, with the client's own in its chain.
type explained struct {
	words string
	cause error
}

func (e explained) Error() string { return e.words }
func (e explained) Unwrap() error { return e.cause }

// explain says what the failure of a first request shows to be at the address.
// franz-go tells HTTP from TLS only in the text of its errors.
func (s Settings) explain(err error) error {
	dns, isDNS := errors.AsType[*net.DNSError](err)
	op, isOp := errors.AsType[*net.OpError](err)
	timeout, isNet := errors.AsType[net.Error](err)
	_, notTLS := errors.AsType[tls.RecordHeaderError](err)
	cause := text.Safe(err.Error())

	var words string
	switch {
	case isDNS:
		words = "the host's name does not resolve (" + dns.Err + "). Check its spelling, and that you are on the cluster's network"
	case isNet && timeout.Timeout():
		words = "nothing answered in time. Check the host and port, and any firewall or VPN on the way"
	case untrusted(err):
		words = "its certificate is not trusted (" + cause + "). Check the CA and the host's name"
	case Refused(err):
		words = "it refused the login (" + cause + "). Check the SASL mechanism, user and password"
	case notTLS:
		words = "it does not speak TLS. Use the broker's TLS port, or connect without TLS"
	case isOp && op.Op == "dial":
		words = "no connection (" + text.Safe(op.Err.Error()) + "). Check the host and port, and that the broker is running"
	case strings.Contains(cause, "'HTTP'"):
		words = "an HTTP server answered, not a broker. Check the port: Kafka's is usually 9092"
	case strings.Contains(cause, "tls alert"):
		words = "it expects TLS. Connect with TLS, or use the broker's plaintext port"
	case s.TLS == nil:
		words = "what listens there does not answer as a plaintext broker does. Check the port, and whether it expects TLS or a SASL login"
	default:
		words = "what listens there does not answer as a broker does (" + cause + "). Check the port, and whether it expects a client certificate or a SASL login"
	}
	return explained{words, err}
}
