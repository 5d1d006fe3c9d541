// Package security turns the settings of a Kafka client into the TLS and the
// login of a [kafka.Connection]. It knows the keys of the Java client and those
// of librdkafka.
//
// A security setting that it does not support is an error. Other keys, such as
// acks or session.timeout.ms, are ignored. No error holds a secret.
package security

import (
	"errors"
	"strings"

	"github.com/spillway/spillway/internal/text/properties"
	"github.com/spillway/spillway/source/kafka"
)

// ReadFile returns the settings in a client.properties file.
func ReadFile(path string) (map[string]string, error) { return properties.ReadFile(path) }

// Apply returns conn with the TLS and the login that the settings ask for. It
// reads the files that they name, and connects to nothing.
func Apply(conn kafka.Connection, given map[string]string) (kafka.Connection, error) {
	s, err := newSettings(given)
	if err != nil {
		return kafka.Connection{}, err
	}
	conn.TLS, conn.SASL = nil, nil
	switch strings.ToUpper(s["security.protocol"]) {
	case "":
		err = s.checkNoneUnused()
	case "PLAINTEXT":
	case "SSL":
		conn.TLS, err = s.tls()
	case "SASL_PLAINTEXT":
		conn.SASL, err = s.mechanism()
	case "SASL_SSL":
		if conn.TLS, err = s.tls(); err == nil {
			conn.SASL, err = s.mechanism()
		}
	default:
		err = errors.New("security.protocol must be PLAINTEXT, SSL, SASL_PLAINTEXT or SASL_SSL, with no quotes or comment on its line")
	}
	if err != nil {
		return kafka.Connection{}, err
	}
	return conn, nil
}
