package kafkaconn

import (
	"crypto/tls"
	"errors"
	"fmt"
	"slices"

	kafkago "github.com/segmentio/kafka-go"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/spillway/spillway/internal/text"
)

var loginErrors = []error{
	kerr.SaslAuthenticationFailed, kerr.UnsupportedSaslMechanism, kerr.IllegalSaslState,
	kafkago.SASLAuthenticationFailed, kafkago.UnsupportedSASLMechanism, kafkago.IllegalSASLState,
}

// Refused reports whether an error of either client is a refused login or an
// untrusted certificate, which no retry cures.
func Refused(err error) bool {
	return untrusted(err) || slices.ContainsFunc(loginErrors, func(e error) bool { return errors.Is(err, e) })
}

func untrusted(err error) bool {
	_, ok := errors.AsType[*tls.CertificateVerificationError](err)
	return ok
}

// MissingRight is the error for a request that an ACL forbids; kind is "topic"
// or "group". Kafka gives the same answer for a name that does not exist.
func MissingRight(right, kind, name string) error {
	return fmt.Errorf("this user lacks the %s right on %s %s: check the name, or have it granted with kafka-acls.sh --add --allow-principal User:NAME --operation %s --%s %s",
		right, kind, text.Safe(name), right, kind, text.ShellQuote(name))
}
