package kafka

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/spillway/spillway/internal/text"
)

const defaultPort = "9092"

// Connection says how to reach a cluster, for reading and for writing.
type Connection struct {
	// Brokers holds the host:port of one or more brokers. The rest are learnt from them.
	Brokers []string
	// TLS, if not nil, encrypts every connection.
	TLS *tls.Config
	// SASL, if not nil, logs in on every connection.
	SASL Mechanism
	// SettingsFile, if not empty, is the client.properties that advice names. It is not read.
	SettingsFile string

	// Compression is a writer's compression.type: none, gzip, snappy, lz4 or zstd. The default is lz4.
	Compression string
	// MaxRequestBytes, if not zero, is a writer's max.request.size. Otherwise it fills a request up to 4 MiB.
	MaxRequestBytes int
}

// Mechanism is a SASL mechanism. It is called from many goroutines at once.
type Mechanism = interface {
	// Name is the mechanism's registered name, such as SCRAM-SHA-512.
	Name() string
	// Start begins a login at a broker's host:port. It returns the first message,
	// and a function that is given each of the broker's answers until it is done.
	Start(ctx context.Context, broker string) (first []byte, next func(challenge []byte) (response []byte, done bool, err error), err error)
}

var hostName = regexp.MustCompile(`^[A-Za-z0-9_][A-Za-z0-9_.-]{0,253}$`)

// ParseAddress reads host:port[,...] or kafka://host:port[,...]. A missing port is 9092.
func ParseAddress(address string) (Connection, error) {
	brokers, err := parseBrokers(address)
	if err != nil {
		return Connection{}, fmt.Errorf(`"%s" is not a Kafka address: %w. Write host:port, or several with commas between`,
			text.Clip(text.Safe(text.RedactURL(address)), 200), err)
	}
	return Connection{Brokers: brokers}, nil
}

// parseBrokers quotes nothing in its errors, since any part may be a misplaced password.
func parseBrokers(address string) ([]string, error) {
	if strings.Contains(address, "@") {
		return nil, errors.New("a user or password cannot be part of it")
	}
	var brokers []string
	for _, broker := range strings.Fields(strings.NewReplacer(",", " ", text.BOM, " ").Replace(address)) {
		if scheme, rest, ok := strings.Cut(broker, "://"); ok {
			// PLAINTEXT:// is how a broker's own settings write the same address.
			if !strings.EqualFold(scheme, "kafka") && !strings.EqualFold(scheme, "plaintext") {
				return nil, errors.New("its scheme is not kafka://")
			}
			broker = rest
		}
		broker, err := parseBroker(strings.TrimSuffix(broker, "/"))
		if err != nil {
			return nil, err
		}
		if !slices.Contains(brokers, broker) {
			brokers = append(brokers, broker)
		}
	}
	if len(brokers) == 0 {
		return nil, errors.New("it names no broker")
	}
	return brokers, nil
}

func parseBroker(broker string) (string, error) {
	if strings.ContainsAny(broker, "/?#") {
		return "", errors.New("nothing may follow the port")
	}
	if !strings.Contains(broker, ":") || strings.HasSuffix(broker, "]") {
		broker += ":" + defaultPort
	}
	host, port, err := net.SplitHostPort(broker)
	if err != nil {
		return "", errors.New("its colons or brackets are out of place (an IPv6 address is written [::1]:9092)")
	}
	number, err := strconv.ParseUint(port, 10, 16)
	if err != nil || number == 0 {
		return "", errors.New("a port is a number from 1 to 65535")
	}
	if strings.Trim(host, "0123456789") == "" {
		return "", errors.New("the host is missing")
	}
	if _, err := netip.ParseAddr(host); err != nil && !hostName.MatchString(host) {
		return "", errors.New("the host is neither a name nor an IP address")
	}
	return net.JoinHostPort(host, strconv.FormatUint(number, 10)), nil
}
