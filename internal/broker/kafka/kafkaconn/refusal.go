package kafkaconn

import (
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"

	kafkago "github.com/segmentio/kafka-go"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/spillway/spillway/internal/broker/adapter"
	"github.com/spillway/spillway/internal/text"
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

// GrantCommand returns the command that grants a right; kind is "topic" or "group".
func GrantCommand(right, kind, name string) string {
	return fmt.Sprintf("kafka-acls.sh --add --allow-principal User:NAME --operation %s --%s %s", right, kind, text.ShellQuote(name))
}

// MissingRight is the error for a request that an ACL forbids; kind is "topic"
// or "group". Kafka gives the same answer for a name that does not exist.
func MissingRight(right, kind, name string) error {
	return fmt.Errorf("this user lacks the %s right on %s %s: check the name, or have it granted with %s",
		right, kind, text.Safe(name), GrantCommand(right, kind, name))
}
