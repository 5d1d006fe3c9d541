package kafkaconn

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"io"
	"net"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/spillway/spillway/internal/broker/adapter"
	"github.com/spillway/spillway/internal/text"
)

// step is one of the things that must go right, in order, before a cluster can be used.
type step int

const (
	stepName step = iota
	stepTCP
	stepTLS
	stepKafka
	stepLogin
	stepAdvertised
)

const (
	// httpCheckAfter is when to suspect an HTTP server, which may be waiting for the end of a line.
	httpCheckAfter = 2 * time.Second

	fixAdvertised = "Use a listener meant for this network, or correct the broker's advertised.listeners"
	settingsFlags = "--command-config (for a target on another cluster: --to-command-config, --fallback-command-config or --dlq-command-config)"
	fixSettings   = "Give the cluster's client.properties with " + settingsFlags
	fixClientCert = "Give a client certificate that has not expired, from a CA that the broker trusts (--tls-cert and --tls-key, or ssl.keystore.location)"
)

var errHTTP = errors.New("it speaks HTTP")

// fault is an error in a person's words, with the client's own in its chain.
type fault struct {
	step         step
	problem, fix string
	cause        error
}

func (f fault) Error() string { return f.problem + ". " + f.fix }
func (f fault) Unwrap() error { return f.cause }

// explain says what the failure of a first request shows to be at the address.
// franz-go tells HTTP from TLS only in the text of its errors.
func (s Settings) explain(ctx context.Context, addr string, err error) fault {
	credential, isCredential := errors.AsType[*CredentialError](err)
	dns, isDNS := errors.AsType[*net.DNSError](err)
	op, isOp := errors.AsType[*net.OpError](err)
	timeout, isNet := errors.AsType[net.Error](err)
	_, notTLS := errors.AsType[tls.RecordHeaderError](err)
	cause := text.Safe(err.Error())
	mechanism := "SASL"
	if s.SASL != nil {
		mechanism = s.SASL.Name()
	}
	at := func(step step, problem, fix string) fault { return fault{step, problem, fix, err} }

	switch {
	case isCredential:
		return at(stepLogin, credential.Problem, credential.Fix)
	case isDNS:
		return at(stepName, "the host's name does not resolve ("+dns.Err+")", "Check its spelling, and that you are on the cluster's network")
	case isNet && timeout.Timeout():
		silent := at(stepKafka, "nothing answered in time", "Check the host and port, and any firewall or VPN on the way")
		if isOp && op.Op == "dial" {
			silent.step = stepTCP
		} else if s.TLS != nil {
			silent.step = stepTLS
		}
		return silent
	case adapter.IsUntrusted(err):
		problem, fix := s.explainCertificate(err)
		return at(stepTLS, "its certificate is not trusted: "+problem, fix)
	case clientCertRefused(err):
		return at(stepTLS, "it wants a client certificate, and got none that it trusts ("+cause+")", fixClientCert)
	case errors.Is(err, kerr.UnsupportedSaslMechanism):
		offered, _ := s.offered(ctx, addr)
		return at(stepLogin, "it refused the login: this listener does not take "+mechanism, "Choose a SASL mechanism that it offers: "+text.Safe(strings.Join(offered, ", ")))
	case errors.Is(err, kerr.IllegalSaslState):
		return at(stepLogin, "it refused the login: this listener takes none", "Use the broker's SASL port, or connect without SASL")
	case Refused(err) && mechanism == "OAUTHBEARER":
		return at(stepLogin, "it refused the login's token ("+detail(cause)+")", "Check that the token's issuer, audience and scope are those that the broker expects")
	case Refused(err):
		return at(stepLogin, "it refused the login ("+detail(cause)+")", "Check the user and the password, and that they are for "+mechanism)
	case notTLS:
		return at(stepTLS, "it does not speak TLS", "Use the broker's TLS port, or connect without TLS")
	case isOp && op.Op == "dial":
		return at(stepTCP, "no connection ("+text.Safe(op.Err.Error())+")", "Check the host and port, and that the broker is running")
	case errors.Is(err, errHTTP), strings.Contains(cause, "'HTTP'"):
		return at(stepKafka, "an HTTP server answered, not a broker", "Check the port: Kafka's is usually 9092")
	case strings.Contains(cause, "tls alert") && s.TLS == nil:
		return at(stepTLS, "it expects TLS", fixSettings+", or use the broker's plaintext port")
	}

	offered, isKafka := s.offered(ctx, addr)
	switch {
	case len(offered) > 0 && s.SASL == nil:
		return at(stepLogin, "it expects a SASL login, with "+text.Safe(strings.Join(offered, " or ")), fixSettings)
	case isKafka:
		return at(stepLogin, "it answers as a broker, and then fails ("+cause+")", "Try again; the broker's log says why it did")
	case s.TLS == nil:
		return at(stepKafka, "what listens there does not answer as a plaintext broker does", "Check the port, and whether it expects TLS or a SASL login")
	}
	switch asked, err := s.handshake(ctx, addr); {
	case asked:
		return at(stepTLS, "it asked for a client certificate, and then hung up", fixClientCert)
	case err != nil:
		return at(stepTLS, "the TLS handshake failed ("+text.Safe(err.Error())+")", "Check that this is the broker's TLS port, and the TLS versions and cipher suites that it allows")
	}
	return at(stepKafka, "what listens there does not answer as a broker does ("+cause+")", "Check the port: Kafka's for TLS is often 9093")
}

// detail drops the client's general description of a refused login, where the broker gave its own.
func detail(cause string) string {
	return strings.TrimPrefix(cause, kerr.SaslAuthenticationFailed.Error()+": ")
}

func (s Settings) explainCertificate(err error) (problem, fix string) {
	bad, _ := errors.AsType[*tls.CertificateVerificationError](err)
	cause := text.Safe(strings.TrimPrefix(bad.Err.Error(), "x509: "))
	if name, ok := errors.AsType[x509.HostnameError](err); ok && onlyCommonName(name) {
		return "it names a host only in its common name (" + text.Safe(name.Certificate.Subject.CommonName) + "), which Java goes by and Spillway does not",
			"To check its CA but not its name, put the line ssl.endpoint.identification.algorithm= (with no value) " + s.Where() +
				". The lasting cure is a certificate with the host as a subject alternative name"
	} else if ok {
		return cause, "Connect by a name that is in the certificate, or have one issued for this name"
	}
	if invalid, ok := errors.AsType[x509.CertificateInvalidError](err); ok && invalid.Reason == x509.Expired {
		return cause, "Check this machine's clock, or have the certificate renewed"
	}
	if _, ok := errors.AsType[x509.UnknownAuthorityError](err); ok && len(bad.UnverifiedCertificates) > 0 {
		cause = "it is signed by an unknown CA, " + text.Safe(bad.UnverifiedCertificates[len(bad.UnverifiedCertificates)-1].Issuer.String())
	}
	return cause, "Give the certificate of the brokers' CA (--tls-ca, or ssl.truststore.location)"
}

// onlyCommonName reports whether Java would go by the common name, or no name at all could reach the server.
func onlyCommonName(e x509.HostnameError) bool {
	c := e.Certificate
	asJava := x509.Certificate{DNSNames: []string{c.Subject.CommonName}}
	return len(c.DNSNames) == 0 && (len(c.IPAddresses) == 0 || asJava.VerifyHostname(e.Host) == nil)
}

// offered asks a listener for its SASL mechanisms. It sends no credentials.
func (s Settings) offered(ctx context.Context, addr string) (mechanisms []string, isKafka bool) {
	s.SASL = nil
	client, err := s.Reader(kgo.SeedBrokers(addr), kgo.RequestRetries(0))
	if err != nil {
		return nil, false
	}
	defer client.Close()
	req := kmsg.NewPtrSASLHandshakeRequest()
	req.Mechanism = "NONE"
	resp, err := req.RequestWith(ctx, client.SeedBrokers()[0])
	if err != nil {
		return nil, false
	}
	return resp.SupportedMechanisms, true
}

// handshake reports whether the server asks for a client certificate, and how a handshake without one ends.
func (s Settings) handshake(ctx context.Context, addr string) (asked bool, err error) {
	config := s.TLS.Clone()
	config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
		asked = true
		return new(tls.Certificate), nil
	}
	conn, err := (&tls.Dialer{Config: config}).DialContext(ctx, "tcp", addr)
	if err == nil {
		conn.Close()
	}
	return asked, err
}

func speaksHTTP(ctx context.Context, addr string) bool {
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", addr)
	if err != nil {
		return false
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	// This is no valid request, so a server refuses it without running a handler.
	if _, err := io.WriteString(conn, "spillway\r\n\r\n"); err != nil {
		return false
	}
	start := make([]byte, len("HTTP/"))
	_, err = io.ReadFull(conn, start)
	return err == nil && string(start) == "HTTP/"
}
