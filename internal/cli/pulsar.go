package cli

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"os"
	"slices"
	"strings"

	"github.com/spillway/spillway/internal/broker/pulsar/pulsarconn"
	"github.com/spillway/spillway/internal/errkind"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/replay/target"
	"github.com/spillway/spillway/replay/target/pulsartarget"
	"github.com/spillway/spillway/source"
	"github.com/spillway/spillway/source/kafka"
	"github.com/spillway/spillway/source/pulsar"
)

const (
	pulsarTokenVariable       = "SPILLWAY_PULSAR_TOKEN"
	pulsarTokenFileVariable   = "SPILLWAY_PULSAR_TOKEN_FILE"
	pulsarAdminVariable       = "SPILLWAY_PULSAR_ADMIN"
	pulsarTargetAdminVariable = "SPILLWAY_PULSAR_TARGET_ADMIN"
)

func init() {
	for _, scheme := range []string{"pulsar", "pulsar+ssl"} {
		sources[scheme], targets[scheme] = openPulsar, newPulsarTarget
	}
}

func openPulsar(ctx context.Context, op *opener, address string, _ fetchFlags) (source.Source, error) {
	conn, topic, err := pulsar.ParseAddress(address)
	if err != nil {
		return nil, errkind.Usage("-b: %v", err)
	} else if topic != "" {
		return nil, errkind.Usage("-b takes only the brokers, and perhaps /tenant/namespace: name the topic with -t")
	}
	op.remindOfLogin(conn.Token, pulsarTokenVariable)
	if err := op.securePulsar(&conn); err != nil {
		return nil, err
	}
	if err := op.announcePulsarLogin(conn); err != nil {
		return nil, err
	}
	return pulsar.Open(ctx, conn)
}

// securePulsar adds the source's admin API and TLS, and its token if the address has none.
func (op *opener) securePulsar(conn *pulsar.Connection) error {
	token, file := strings.TrimSpace(os.Getenv(pulsarTokenVariable)), os.Getenv(pulsarTokenFileVariable)
	if token != "" && file != "" {
		return errkind.Usage("set only one of %s and %s", pulsarTokenVariable, pulsarTokenFileVariable)
	}
	conn.Token, conn.TokenFile, conn.Admin = cmp.Or(conn.Token, token), file, strings.TrimSpace(os.Getenv(pulsarAdminVariable))
	secured, err := secure(kafka.Connection{}, "--command-config", op.settings.security.file, op.settings.security.override)
	if err == nil && secured.SASL != nil {
		return errkind.Usage("Spillway logs in to Pulsar with a token or a client certificate, not with SASL: set %s", pulsarTokenVariable)
	}
	conn.TLS = cmp.Or(secured.TLS, conn.TLS)
	return err
}

// announcePulsarLogin says where a token goes that the address does not show: to another host, or out of TLS.
func (op *opener) announcePulsarLogin(conn pulsar.Connection) error {
	settings := pulsarconn.Settings(conn)
	admin, err := settings.AdminURL()
	if err != nil {
		return errkind.Usage("%v", err)
	}
	if conn.Token == "" && conn.TokenFile == "" {
		return nil
	}
	var open []string
	if conn.TLS == nil {
		open = append(open, settings.Address())
	}
	if admin.Scheme != "https" {
		open = append(open, admin.String())
	}
	if len(open) > 0 {
		op.out.notifyOnce(fmt.Sprintf("The Pulsar token goes in clear text to %s.", text.Safe(strings.Join(open, " and "))))
	}
	if admin.Scheme == "https" && !slices.ContainsFunc(conn.Servers, func(server string) bool {
		host, _, _ := net.SplitHostPort(server) // ParseAddress has joined them.
		return strings.EqualFold(host, admin.Hostname())
	}) {
		op.out.notifyOnce(fmt.Sprintf("The Pulsar token also goes to the admin API at %s.", text.Safe(admin.String())))
	}
	return nil
}

func newPulsarTarget(op *opener, flag, address string) (target.Target, error) {
	address, version, assumes := strings.Cut(address, "?schema-version=")
	conn, topic, err := pulsar.ParseAddress(address)
	if err != nil {
		return nil, err
	}
	o := &op.settings.security
	from, _, _ := pulsar.ParseAddress(op.settings.brokerOf(o.spill)) // A source of another kind has no servers.
	known := func(server string) bool { return slices.Contains(from.Servers, server) }
	if !slices.ContainsFunc(conn.Servers, func(server string) bool { return !known(server) }) {
		conn.Token, conn.TLS = cmp.Or(conn.Token, from.Token), cmp.Or(conn.TLS, from.TLS)
		if err := op.securePulsar(&conn); err != nil {
			return nil, err
		}
	} else {
		conn.Admin = strings.TrimSpace(os.Getenv(pulsarTargetAdminVariable))
		if conn.Token == "" && cmp.Or(from.Token, os.Getenv(pulsarTokenVariable), os.Getenv(pulsarTokenFileVariable)) != "" || o.anyFlag() {
			op.out.notify(fmt.Sprintf("%s names another address than the source's, so it gets neither the source's TLS nor its login.", flag))
		}
	}
	if conn.TLS, err = o.targetTLS(flag, conn.TLS); err != nil {
		return nil, err
	}
	if err := op.announcePulsarLogin(conn); err != nil {
		return nil, err
	}
	if force, _ := op.settings.cmd.Flags().GetBool("force"); !force && topic != "" && len(from.Servers) > 0 { // A command without the flag cannot be forced.
		if err := op.refuseOwnPulsarTopic(flag, from, conn, topic); err != nil {
			return nil, err
		}
	}
	to, err := pulsartarget.New(conn, topic)
	if err == nil && assumes {
		err = to.AssumeSchema(version)
	}
	return to, err
}
