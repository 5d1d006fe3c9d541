// Package pulsar is the driver for Pulsar.
package pulsar

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"os"
	"slices"
	"strings"

	"github.com/spillway/spillway/internal/broker/driver"
	"github.com/spillway/spillway/internal/broker/pulsar/pulsarconn"
	"github.com/spillway/spillway/internal/errkind"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/replay/target"
	"github.com/spillway/spillway/replay/target/pulsartarget"
	"github.com/spillway/spillway/source"
	"github.com/spillway/spillway/source/pulsar"
)

const (
	tokenVariable       = "SPILLWAY_PULSAR_TOKEN"
	tokenFileVariable   = "SPILLWAY_PULSAR_TOKEN_FILE"
	adminVariable       = "SPILLWAY_PULSAR_ADMIN"
	targetAdminVariable = "SPILLWAY_PULSAR_TARGET_ADMIN"
	schemaOption        = "?schema-version="
)

// Driver is a [driver.Driver], a [driver.Authenticator] and a [driver.TopicMatcher].
type Driver struct{}

func (Driver) Info() driver.Info {
	return driver.Info{
		Name: "pulsar", Schemes: []string{"pulsar", "pulsar+ssl"}, Topic: "topic", Cluster: "cluster", AddressHolds: "the brokers, and perhaps /tenant/namespace",
		NoPeek: "Pulsar shows which messages a subscription has yet to acknowledge only to a consumer of that subscription, which takes them from the application",
		Login: driver.LoginInfo{
			Variables: []string{tokenVariable, tokenFileVariable, adminVariable}, Replacements: []string{tokenVariable},
			NoSASL: "Spillway logs in to Pulsar with a token or a client certificate, not with SASL: set " + tokenVariable,
		},
		Guard: driver.GuardInfo{Relation: "is", Harm: "Messages written there would follow newer ones, and every other subscription would see them twice"},
	}
}

func (Driver) Parse(address string, isTarget bool) (driver.Endpoint, error) {
	if isTarget {
		address, _, _ = strings.Cut(address, schemaOption)
	}
	c, topic, err := pulsar.ParseAddress(address)
	if err != nil && !isTarget {
		err = fmt.Errorf("-b: %w", err)
	}
	return driver.Endpoint{Servers: c.Servers, Scope: c.Namespace, Topic: topic, Secret: c.Token, TLS: c.TLS}, err
}

func settings(e driver.Endpoint) pulsarconn.Settings {
	s := pulsarconn.Settings{Servers: e.Servers, Namespace: e.Scope, Token: e.Secret, TLS: e.TLS, Admin: strings.TrimSpace(os.Getenv(targetAdminVariable))}
	if e.HasSourceLogin {
		s.TokenFile, s.Admin = os.Getenv(tokenFileVariable), strings.TrimSpace(os.Getenv(adminVariable))
	}
	return s
}

func (Driver) CompleteLogin(e *driver.Endpoint, from driver.Endpoint) error {
	token := strings.TrimSpace(os.Getenv(tokenVariable))
	if token != "" && os.Getenv(tokenFileVariable) != "" {
		return errkind.Usage("set only one of %s and %s", tokenVariable, tokenFileVariable)
	}
	e.Secret = cmp.Or(e.Secret, from.Secret, token)
	return nil
}

func (Driver) MissesLogin(from, to driver.Endpoint) bool {
	return to.Secret == "" && cmp.Or(from.Secret, os.Getenv(tokenVariable), os.Getenv(tokenFileVariable)) != ""
}

// announceToken says where a token goes that the address does not show: to another host, or out of TLS.
func announceToken(env driver.Env, s pulsarconn.Settings) error {
	admin, err := s.AdminURL()
	if err != nil {
		return errkind.Usage("%v", err)
	}
	if s.Token == "" && s.TokenFile == "" {
		return nil
	}
	var unencrypted []string
	if s.TLS == nil {
		unencrypted = append(unencrypted, s.Address())
	}
	if admin.Scheme != "https" {
		unencrypted = append(unencrypted, admin.String())
	}
	if len(unencrypted) > 0 {
		env.NotifyOnce(fmt.Sprintf("The Pulsar token goes in clear text to %s.", text.Safe(strings.Join(unencrypted, " and "))))
	}
	if admin.Scheme == "https" && !slices.ContainsFunc(s.Servers, func(server string) bool {
		host, _, _ := net.SplitHostPort(server) // ParseAddress has joined them.
		return strings.EqualFold(host, admin.Hostname())
	}) {
		env.NotifyOnce(fmt.Sprintf("The Pulsar token also goes to the admin API at %s.", text.Safe(admin.String())))
	}
	return nil
}

func (Driver) OpenSource(ctx context.Context, env driver.Env, from driver.Endpoint) (source.Source, error) {
	if err := announceToken(env, settings(from)); err != nil {
		return nil, err
	}
	return pulsar.Open(ctx, pulsar.Connection(settings(from)))
}

func (Driver) NewTarget(_ context.Context, env driver.Env, _, to driver.Endpoint) (target.Target, error) {
	if err := announceToken(env, settings(to)); err != nil {
		return nil, err
	}
	made, err := pulsartarget.New(pulsar.Connection(settings(to)), to.Topic)
	if _, version, assumes := strings.Cut(to.Address, schemaOption); err == nil && assumes {
		err = made.AssumeSchema(version)
	}
	return made, err
}
