// Package broker opens sources and targets by their addresses. It decides, for every kind of
// broker, which target gets the source's TLS and login, and refuses a target that is the source.
package broker

import (
	"slices"
	"strings"

	"github.com/spillway/spillway/internal/broker/driver"
	"github.com/spillway/spillway/internal/broker/kafka"
	"github.com/spillway/spillway/internal/broker/kinesis"
	"github.com/spillway/spillway/internal/broker/pulsar"
	"github.com/spillway/spillway/internal/broker/rabbitmq"
	"github.com/spillway/spillway/internal/broker/redis"
	"github.com/spillway/spillway/internal/broker/rocketmq"
	"github.com/spillway/spillway/internal/broker/sqs"
	"github.com/spillway/spillway/internal/store"
)

// drivers lists every kind of broker.
var drivers = []driver.Driver{
	kafka.Driver{},
	rocketmq.Driver{},
	pulsar.Driver{},
	rabbitmq.Driver{},
	redis.Driver{},
	sqs.Driver{},
	kinesis.Driver{},
}

// Addresses for messages to give as examples.
const (
	ExampleAddress = "kafka-1:9092"
	ExampleImport  = "-b kafka:9092 -t orders-dlt"
	ExampleTarget  = "kafka://host:9092/topic"
)

// Opener opens sources and targets as one command's flags say.
type Opener struct {
	driver.Env
	// Address is that of -b, and AddressTyped means that it was on the command line.
	Address      string
	AddressTyped bool
	Security     Security
	// ToGroup, if set, is the group that the target forwards to.
	ToGroup string
	// Force allows a target that is the source.
	Force bool
}

// Schemes returns the schemes of all brokers' addresses, in order.
func Schemes() (schemes []string) {
	for _, d := range drivers {
		schemes = append(schemes, d.Info().Schemes...)
	}
	slices.Sort(schemes)
	return schemes
}

// driverOf returns the driver for an address's scheme, or nil.
func driverOf(address string) driver.Driver {
	scheme, _, found := strings.Cut(strings.ToLower(address), ":")
	for _, d := range drivers {
		if found && slices.Contains(d.Info().Schemes, scheme) {
			return d
		}
	}
	return nil
}

// withScheme gives a source's address that has no scheme Kafka's.
func withScheme(address string) string {
	if strings.Contains(address, "://") {
		return address
	}
	return "kafka://" + address
}

// NameOf returns the kind of broker at a source's address, such as rabbitmq, or "" for an unknown kind.
func NameOf(address string) string {
	if d := driverOf(withScheme(strings.TrimSpace(address))); d != nil {
		return d.Info().Name
	}
	return ""
}

// Forwards reports whether the kind of broker at an address can be forwarded to, and so recovered.
func Forwards(address string) bool {
	_, ok := driverOf(withScheme(strings.TrimSpace(address))).(driver.Forwarder)
	return ok
}

// KeysRoute is [driver.Info.KeysRoute] for the kind of broker at an address.
func KeysRoute(address string) bool {
	d := driverOf(address)
	return d != nil && d.Info().KeysRoute
}

// NoPeek is [driver.Info.NoPeek] for the kind of broker at a source's address.
func NoPeek(address string) string {
	if d := driverOf(withScheme(strings.TrimSpace(address))); d != nil {
		return d.Info().NoPeek
	}
	return ""
}

// AddressOf returns the address that was given, or else the one that the spill remembers. sp may be nil.
func AddressOf(given string, sp *store.Spill) string {
	if given == "" && sp != nil {
		return sp.Address
	}
	return strings.TrimSpace(given)
}

// parse leaves only the Address in an endpoint that it cannot read.
func parse(d driver.Driver, address string, isTarget bool) (driver.Endpoint, error) {
	e, err := d.Parse(address, isTarget)
	if err != nil {
		e = driver.Endpoint{}
	}
	e.Address = address
	return e, err
}
