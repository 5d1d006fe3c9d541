package cli

import (
	"cmp"
	"context"
	"crypto/tls"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/spillway/spillway/internal/errkind"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/source"
	"github.com/spillway/spillway/source/kafka"
)

// targetTLS returns the TLS that its settings file gives a target other than Kafka, or else what it has.
func (o *securityFlags) targetTLS(flag string, has *tls.Config) (*tls.Config, error) {
	file := o.fileFor(flag)
	if file == "" {
		return has, nil
	}
	secured, err := secure(kafka.Connection{}, "the settings for "+flag+" in", file, nil)
	if err == nil && secured.SASL != nil {
		err = errkind.Usage("the settings for %s have a SASL login, which is Kafka's alone: put this broker's login in its address", flag)
	}
	return cmp.Or(secured.TLS, has), err
}

// openSourceOf connects to the broker of any spill of a store. Where those came
// from several brokers, one broker's address and login are not used for another's.
func (op *opener) openSourceOf(ctx context.Context, sp *store.Spill) (source.Source, error) {
	all, err := sp.Store().Spills(ctx)
	if err != nil {
		return nil, err
	}
	mixed := slices.ContainsFunc(all, func(other *store.Spill) bool { return other.Address != sp.Address })
	login := op.settings.security.anyFlag() || cmp.Or(op.settings.security.file, os.Getenv(redisPasswordVariable), os.Getenv(rabbitPasswordVariable), os.Getenv(rocketAccessVariable),
		os.Getenv(pulsarTokenVariable), os.Getenv(pulsarTokenFileVariable), os.Getenv(pulsarAdminVariable)) != ""
	switch {
	case !mixed || sp.Name == store.NameFor(op.settings.spill, op.settings.group, op.settings.topics), op.settings.broker == "" && !login:
	case !slices.ContainsFunc(hostsOf(op.settings.broker), func(host string) bool { return slices.Contains(hostsOf(sp.Address), host) }):
		return nil, fmt.Errorf("spill %s came from %s, and the broker or login given may be another's: name it with -b or --spill", sp.Name, text.Safe(sp.Address))
	}
	return op.openSource(ctx, sp, fetchFlags{})
}

func hostsOf(address string) []string {
	if scheme := schemeOf(address); scheme == "sqs" || scheme == "kinesis" { // A region is no host: the service and the endpoint count too.
		return []string{strings.ToLower(strings.TrimSpace(address))}
	}
	if _, rest, found := strings.Cut(address, "://"); found {
		address = rest
	}
	address, _, _ = strings.Cut(address[strings.LastIndex(address, "@")+1:], "/")
	return strings.FieldsFunc(strings.ToLower(address), func(r rune) bool { return r == ',' || r == ' ' })
}
