package kafka

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/spillway/spillway/internal/broker/adapter"
	"github.com/spillway/spillway/internal/broker/kafka/kafkaconn"
	"github.com/spillway/spillway/internal/concurrent"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/source"
)

const (
	firstPause = 50 * time.Millisecond
	maxPause   = time.Second
	askTimeout = 10 * time.Second
	// briefTimeout is for an answer that a command can do without.
	briefTimeout = 3 * time.Second
)

// permanent is an error that no retry cures, already in a person's words.
type permanent struct{ error }

// permanentIfLasting is an error that a change of leader can cause for a moment,
// and that is final if it outlasts the retries.
type permanentIfLasting struct{ error }

// retry calls attempt until it succeeds, fails for good, or has been failing
// for s.retryFor. what completes "cannot ...".
func (s *Source) retry(ctx context.Context, what string, attempt func(context.Context) error) error {
	start := time.Now()
	for pause := firstPause; ; pause = min(2*pause, maxPause) {
		err := attempt(ctx)
		if err == nil {
			return nil
		}
		if f, ok := errors.AsType[permanent](err); ok {
			return f.error
		}
		switch {
		case ctx.Err() != nil:
			return fmt.Errorf("%s: %w", what, ctx.Err())
		case unsupported(err):
			return fmt.Errorf("cannot %s at %s: %w", what, s.Address(), errUnsupported)
		case !retriable(err):
			return fmt.Errorf("cannot %s at %s: %w", what, s.Address(), err)
		}
		s.reseed()
		if time.Since(start) >= s.retryFor {
			if f, ok := errors.AsType[permanentIfLasting](err); ok {
				return f.error
			}
			// The cause is only text, so that an attempt's time-out does not pass for the caller's.
			return fmt.Errorf("cannot %s at %s: %w (%s)", what, s.Address(), source.ErrUnavailable, text.Safe(err.Error()))
		}
		if err := concurrent.Sleep(ctx, pause); err != nil {
			return fmt.Errorf("%s: %w", what, err)
		}
	}
}

// ask is retry for small requests, which a silent broker must not hold up for long.
func (s *Source) ask(ctx context.Context, what string, attempt func(context.Context) error) error {
	return s.retry(ctx, what, func(ctx context.Context) error {
		ctx, cancel := context.WithTimeout(ctx, askTimeout)
		defer cancel()
		return attempt(ctx)
	})
}

// askBriefly makes a request whose answer is optional, with no tries but the client's own.
// Some brokers and proxies hang up on such a request, or never answer it.
func (s *Source) askBriefly(ctx context.Context, what string, attempt func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, briefTimeout)
	defer cancel()
	err := attempt(ctx)
	if f, ok := errors.AsType[permanent](err); ok {
		return f.error
	}
	if unsupported(err) {
		err = errUnsupported
	}
	return adapter.Cannot(what, s.Address(), err)
}

var errUnsupported = errors.New("the broker does not support that request")

// unsupported reports whether the broker lacks the request. franz-go does not export its error for that.
func unsupported(err error) bool {
	return err != nil && (errors.Is(err, errUnsupported) || errors.Is(err, kerr.UnsupportedVersion) || strings.Contains(err.Error(), "broker is too old"))
}

func retriable(err error) bool {
	if e, ok := errors.AsType[*kerr.Error](err); ok {
		// Open has logged in, so an illegal state is the broker's limit of one renewed
		// login a second, which a token near its end runs into. A new connection has none.
		return e.Retriable || errors.Is(e, kerr.BrokerNotAvailable) || errors.Is(e, kerr.IllegalSaslState)
	}
	return !errors.Is(err, kgo.ErrClientClosed) && !kafkaconn.Refused(err)
}

// codeError returns the error for a broker's code, if any. Where an ACL is to
// blame it names the right that the request needs on the topic or the group.
func (s *Source) codeError(code int16, right, topic, group string) error {
	return s.explainDenied(kerr.ErrorForCode(code), right, topic, group)
}

func (s *Source) explainDenied(err error, right, topic, group string) error {
	kind, name := "topic", topic
	switch {
	case errors.Is(err, kerr.GroupAuthorizationFailed):
		kind, name = "group", group
	case !errors.Is(err, kerr.TopicAuthorizationFailed):
		return err
	}
	return permanent{s.settings().MissingRight(right, kind, name)}
}
