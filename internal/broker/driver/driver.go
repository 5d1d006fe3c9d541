// Package driver defines what package broker asks of each kind of broker. A driver
// gives facts and makes connections. It decides neither who gets a login nor what is refused.
package driver

import (
	"context"
	"crypto/tls"
	"time"

	"github.com/spillway/spillway/replay/target"
	"github.com/spillway/spillway/source"
	"github.com/spillway/spillway/source/kafka"
)

// Driver is one kind of broker. It may also be an [Authenticator], a [TopicMatcher], a [Forwarder] and a [Returner].
type Driver interface {
	Info() Info
	// Parse reads the address of a source or of a target, without connecting. It need not set Endpoint.Address.
	Parse(address string, isTarget bool) (Endpoint, error)
	// OpenSource connects.
	OpenSource(ctx context.Context, env Env, from Endpoint) (source.Source, error)
	// NewTarget does not connect yet. from is the source, without its login.
	NewTarget(ctx context.Context, env Env, from, to Endpoint) (target.Target, error)
	// MayBeSource reports whether the addresses leave it possible that the target is at the source.
	MayBeSource(ctx context.Context, c Check) (bool, error)
	// SameCluster reports whether the target's topic is the source's topic of that name. An error means that it cannot be told.
	SameCluster(ctx context.Context, c Check) (bool, error)
}

// Authenticator is a driver whose login is in its addresses and in variables of its own.
type Authenticator interface {
	// CompleteLogin fills in what e's address leaves out, from the source's address and then from the variables.
	CompleteLogin(e *Endpoint, from Endpoint) error
	// MissesLogin reports whether a target at another address seems to count on the source's login.
	MissesLogin(from, to Endpoint) bool
}

// TopicMatcher is a driver whose topics have several spellings.
type TopicMatcher interface {
	// Reads reports whether the target's topic is one of topics or, if there are none, one that the group reads.
	Reads(ctx context.Context, c Check, topics []string, group string) (bool, error)
}

// Forwarder is a driver whose targets can follow a consumer group, and give each source topic a topic of its own.
type Forwarder interface {
	// NewRouter returns nil for an address that names one topic, unless there is a group. It does not connect yet.
	NewRouter(to Endpoint, group string) (target.Router, error)
}

// Returner is a driver for which sending a dead letter back takes more than writing it to the topic that it names.
type Returner interface {
	// NewOrigin does not connect yet.
	NewOrigin(to Endpoint) (target.Origin, error)
}

// Info is what never changes about a kind of broker.
type Info struct {
	Name    string
	Schemes []string
	// Topic and Cluster are the broker's own nouns. AddressHolds is all that a source's address may name.
	Topic, Cluster, AddressHolds string
	// Regional means that an address names a cloud's region, and no host.
	Regional bool
	// TakesFetch means that the source obeys [Env.Fetch].
	TakesFetch bool
	// KeepsPointers means that its targets are each a [target.PointerKeeper].
	KeepsPointers bool
	// KeysRoute means that a key only routes, so that a dead-letter queue may have one for all its messages.
	KeysRoute bool
	// NoPeek, unless empty, says why looking at its waiting messages would do harm.
	NoPeek string
	Login  LoginInfo
	Guard  GuardInfo
}

// LoginInfo says where a broker's login comes from.
type LoginInfo struct {
	// Variables are those that, if set, are meant for one particular broker.
	Variables []string
	// Replacements are the variables that replace a login in an address. The last holds the secret.
	Replacements []string
	// IgnoresCase has servers compared without regard to case.
	IgnoresCase bool
	// PerUser keeps the source's TLS and login from a target that names another user.
	PerUser bool
	// NoSASL, unless empty, is the refusal of SASL settings.
	NoSASL string
	// NoSettings and NoTargetSettings, unless empty, are the refusals of any TLS or SASL setting, for a source and for a target.
	NoSettings, NoTargetSettings string
}

// GuardInfo holds what differs between brokers in the guard against delivering into the source.
type GuardInfo struct {
	// Relation joins a target and the source's topic in the refusal, as "is" does. Harm says what delivering there would do.
	Relation, Harm string
	// AlwaysCompares has SameCluster asked even where the two addresses share a server.
	AlwaysCompares bool
	// ChecksSpillAddress also guards the address that the spill remembers, where -b names another.
	ChecksSpillAddress bool
	// WarnsIfForced has the check made under --force too, for a notice.
	WarnsIfForced bool
	// KeepsErrors has a failure of the store or the broker reported as it is, and not as wrong usage of the target's flag.
	KeepsErrors bool
}

// Endpoint is a parsed address. Of a source of another kind, only Address is set.
type Endpoint struct {
	Address string
	// Servers are host:port.
	Servers []string
	// Scope is the part of the broker that holds the topic: a namespace, a virtual host or a database.
	Scope, Topic string
	User, Secret string
	TLS          *tls.Config
	SASL         kafka.Mechanism
	// SettingsFile is the client.properties that applies, if any, and Settings is what it holds, with keys in lower case.
	SettingsFile string
	Settings     map[string]string
	// HasSourceLogin means that the source's login has been applied, so that the source's other variables apply too.
	HasSourceLogin bool
}

// Env is what a driver may know of the command.
type Env struct {
	// Topics are those of -t.
	Topics []string
	Fetch  Fetch
	// NotifyOnce is Notify for what a command may come across again.
	Notify, NotifyOnce func(message string)
}

// Fetch tunes how a broker is read. The zero value gives the defaults.
type Fetch struct {
	MinBytes, MaxBytes int
	MaxWait            time.Duration
}

// Check is a target, and a source that it must not lead to.
type Check struct {
	Env
	From, To Endpoint
	Target   target.Target
	// LogIn returns From with its TLS and login.
	LogIn func() (Endpoint, error)
	// SpillAddress is the address that the spill remembers. FromFile means that it was imported from a file.
	SpillAddress string
	FromFile     bool
	// TopicID is that of the spill's topic of the target's name, if the store knows it.
	TopicID string
}

// Failure is an error of SameCluster that is reported as it is, without the advice to add --force.
type Failure struct{ Err error }

func (f Failure) Error() string { return f.Err.Error() }
