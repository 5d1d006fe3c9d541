package cli

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"github.com/spillway/spillway/internal/errkind"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/source"
	"github.com/spillway/spillway/source/kafka"
	"github.com/spillway/spillway/staging"
)

// sources opens a broker by the scheme of its address. An address without one is Kafka's.
var sources = map[string]func(ctx context.Context, op *opener, address string, fetch fetchFlags) (source.Source, error){
	"kafka": openKafka,
}

// fetchFlags tune how a broker is read. The zero value gives the defaults.
type fetchFlags struct {
	minBytes, maxBytes int
	maxWait            time.Duration
}

func (o *fetchFlags) add(f *pflag.FlagSet) {
	f.Var(size(&o.minBytes, kafka.DefaultFetchMinBytes), "fetch-min-bytes", "how much the broker gathers before it answers")
	f.Var(size(&o.maxBytes, kafka.DefaultFetchMaxBytes), "fetch-max-bytes", "the most that one fetch asks for; more helps with a distant broker")
	f.Var(duration(&o.maxWait, kafka.DefaultFetchMaxWait), "fetch-max-wait", "how long the broker waits for --fetch-min-bytes")
}

// given reports whether any of the flags differs from its default.
func (o fetchFlags) given() bool {
	return o != fetchFlags{} && o != fetchFlags{kafka.DefaultFetchMinBytes, kafka.DefaultFetchMaxBytes, kafka.DefaultFetchMaxWait}
}

func openKafka(ctx context.Context, op *opener, address string, fetch fetchFlags) (source.Source, error) {
	conn, err := op.kafkaConnection("--broker", address)
	if err != nil {
		return nil, err
	}
	config := kafka.Config{Connection: conn, FetchMinBytes: fetch.minBytes, FetchMaxBytes: fetch.maxBytes, FetchMaxWait: fetch.maxWait}
	if op.out.meter != nil { // The console's connections have none.
		config.Notify = op.out.notify
	}
	return kafka.Open(ctx, config)
}

// brokerOf returns the address in the flags, or else the one that the spill remembers. sp may be nil.
func (s *settings) brokerOf(sp *store.Spill) string {
	if s.broker == "" && sp != nil {
		return sp.Address
	}
	return strings.TrimSpace(s.broker)
}

// openSource connects to the broker in the flags, or else to the spill's. sp may be nil.
func (op *opener) openSource(ctx context.Context, sp *store.Spill, fetch fetchFlags) (source.Source, error) {
	address, scheme := op.settings.brokerOf(sp), "kafka"
	if address == "" {
		return nil, errkind.Usage("name the broker with -b, such as -b kafka-1:9092")
	}
	if strings.Contains(address, "://") {
		scheme = schemeOf(address)
	}
	open := sources[scheme]
	if open == nil {
		return nil, errkind.Usage("-b %s is of no kind that Spillway knows. Give host:port for Kafka, or a URL that begins with one of: %s", text.RedactURL(address), schemes(sources))
	}
	if scheme != "kafka" && fetch.given() {
		op.out.notifyOnce("--fetch-min-bytes, --fetch-max-bytes and --fetch-max-wait tune only Kafka, and have no effect on this broker.")
	}
	src, err := open(ctx, op, address, fetch)
	if err != nil {
		return nil, err
	}
	op.keep(src)
	return src, nil
}

// openSourceFor is openSource for a command that may begin a spill, or go on with one.
func (op *opener) openSourceFor(ctx context.Context, st *staging.Store, fetch fetchFlags) (source.Source, error) {
	if op.settings.broker != "" {
		return op.openSource(ctx, nil, fetch)
	}
	sp, err := op.findSpill(ctx, st, op.settings.spillName())
	if err != nil && (op.settings.spill != "" || !errors.Is(err, store.ErrNoSpill)) {
		return nil, err
	}
	return op.openSource(ctx, sp, fetch)
}
