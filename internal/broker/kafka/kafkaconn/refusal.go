package kafkaconn

import (
	"errors"
	"net"
	"slices"
	"strings"

	kafkago "github.com/segmentio/kafka-go"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/spillway/spillway/internal/broker/adapter"
)

var loginErrors = []error{
	kerr.SaslAuthenticationFailed, kerr.UnsupportedSaslMechanism, kerr.IllegalSaslState,
	kafkago.SASLAuthenticationFailed, kafkago.UnsupportedSASLMechanism, kafkago.IllegalSASLState,
}

// Refused reports whether an error of either client is a refused login or an
// untrusted certificate, which no retry cures.
func Refused(err error) bool {
	if c, ok := errors.AsType[*CredentialError](err); ok {
		return c.Final
	}
	return adapter.IsUntrusted(err) || clientCertRefused(err) || slices.ContainsFunc(loginErrors, func(e error) bool { return errors.Is(err, e) })
}

// clientCertRefused reports whether the broker ended a TLS handshake over the client's certificate.
// crypto/tls tells one alert from another only in its text.
func clientCertRefused(err error) bool {
	op, ok := errors.AsType[*net.OpError](err)
	return ok && op.Op == "remote error" && strings.Contains(op.Err.Error(), "certificate")
}

// CredentialError is a mechanism's failure to get what it logs in with, such as
// a token. It wraps nothing, so that its cause is never taken for the broker's.
type CredentialError struct {
	Problem, Fix string
	// Final means that no retry cures it.
	Final bool
}

func (e *CredentialError) Error() string { return e.Problem + ". " + e.Fix }
