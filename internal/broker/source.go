package broker

import (
	"context"
	"os"
	"strings"

	"github.com/spillway/spillway/internal/broker/driver"
	"github.com/spillway/spillway/internal/broker/kafka"
	"github.com/spillway/spillway/internal/errkind"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/source"
)

// DefaultFetch is what the zero [driver.Fetch] stands for.
var DefaultFetch = kafka.DefaultFetch

// OpenSource connects to the broker of -b, or else to the spill's. sp may be nil.
func (o *Opener) OpenSource(ctx context.Context, sp *store.Spill) (source.Source, error) {
	address := AddressOf(o.Address, sp)
	if address == "" {
		return nil, errkind.Usage("name the broker with -b, such as -b " + ExampleAddress)
	}
	d, from, err := parseSource(address)
	if err != nil {
		return nil, err
	}
	info := d.Info()
	if !info.TakesFetch && o.Fetch != (driver.Fetch{}) && o.Fetch != DefaultFetch {
		o.NotifyOnce("--fetch-min-bytes, --fetch-max-bytes and --fetch-max-wait tune only Kafka, and have no effect on this broker.")
	}
	if variables := info.Login.Replacements; from.Secret != "" && o.AddressTyped && os.Getenv(variables[len(variables)-1]) != from.Secret {
		o.NotifyOnce("The secret in -b is neither stored nor shown. For the commands that follow, set " + strings.Join(variables, " and ") + ".")
	}
	if err := o.applySourceLogin(d, &from, from); err != nil {
		return nil, err
	}
	return d.OpenSource(ctx, o.Env, from)
}

// parseSource reads an address as -b takes it.
func parseSource(address string) (driver.Driver, driver.Endpoint, error) {
	d := driverOf(withScheme(address))
	if d == nil {
		return nil, driver.Endpoint{}, errkind.Usage("-b %s is of no kind that Spillway knows. Give host:port for Kafka, or a URL that begins with one of: %s", text.RedactURL(address), strings.Join(Schemes(), ", "))
	}
	from, err := parse(d, address, false)
	if err != nil {
		return nil, from, errkind.Usage("%v", err)
	} else if from.Topic != "" {
		return nil, from, errkind.Usage("-b takes only %s: name the %s with -t", d.Info().AddressHolds, d.Info().Topic)
	}
	return d, from, nil
}
