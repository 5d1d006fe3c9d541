package kafkaconn

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/spillway/spillway/internal/text"
)

// probeTimeout leaves room, within ten seconds, to say what went wrong.
const probeTimeout = 8 * time.Second

// Probe tries all the brokers at once, and returns the first that proves to be
// a usable Kafka. Otherwise it says, within ten seconds, what it found instead.
// That error is a [source.Examiner].
func (s Settings) Probe(ctx context.Context) (broker string, err error) {
	defer func() {
		if err != nil {
			err = probeError{err, s}
		}
	}()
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
	advertised, err := s.login(ctx, addr)
	if err != nil || slices.Contains(advertised, addr) {
		return err
	}
	if _, errs := firstToAnswer(ctx, advertised, reachable); errs != nil {
		return fault{stepAdvertised, fmt.Sprintf("it answers, but sends clients on to %s, which cannot be reached from here (%v)",
			text.Safe(text.List(advertised, 3)), errs[0]), fixAdvertised, errs[0]}
	}
	return nil
}

// login logs in at one broker, and returns the addresses that it advertises.
func (s Settings) login(ctx context.Context, addr string) (advertised []string, err error) {
	client, err := s.Reader(kgo.SeedBrokers(addr), kgo.RequestRetries(0))
	if err != nil {
		return nil, err
	}
	defer client.Close()
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	if s.TLS == nil {
		defer time.AfterFunc(httpCheckAfter, func() {
			if speaksHTTP(ctx, addr) {
				cancel(errHTTP)
			}
		}).Stop()
	}

	req := kmsg.NewPtrMetadataRequest()
	req.Topics = []kmsg.MetadataRequestTopic{} // nil would ask for every topic
	resp, err := req.RequestWith(ctx, client.SeedBrokers()[0])
	if errors.Is(context.Cause(ctx), errHTTP) {
		err = errHTTP
	}
	if err != nil {
		return nil, s.explain(ctx, addr, err)
	}
	for _, b := range resp.Brokers {
		advertised = append(advertised, net.JoinHostPort(b.Host, strconv.Itoa(int(b.Port))))
	}
	if len(advertised) == 0 {
		return nil, fault{stepAdvertised, "it answers, but knows of no running broker", "Try again once the cluster has started", nil}
	}
	return advertised, nil
}

func reachable(ctx context.Context, addr string) error {
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", addr)
	if err != nil {
		return err
	}
	return conn.Close()
}
