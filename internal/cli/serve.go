package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"time"

	"github.com/spf13/cobra"

	"github.com/spillway/spillway/internal/console"
	"github.com/spillway/spillway/internal/database"
	"github.com/spillway/spillway/internal/errkind"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/source"
)

func newServe(a *app) *cobra.Command {
	var o serveFlags
	cmd := &cobra.Command{
		Use: "serve", GroupID: groupSteer, Args: cobra.NoArgs,
		Short: "Serve the web console and its JSON API",
		Long: `Serve one screen for the whole team: the ledgers of the store's spills, live charts, pause, resume
and tune, the dead letters, the audit trail and the calculator. It runs until it is interrupted, and
delivers nothing itself. Drains and replays do not depend on it.

It listens on loopback. Any other address needs a token, and so does --allow-host. It speaks plain
HTTP: on a network that you do not trust, use an SSH tunnel or a proxy with TLS.`,
		Example: `  spillway serve
  spillway serve --store postgres://db/spillway --listen :7745 --token-file token.txt --read-only`,
		RunE: func(cmd *cobra.Command, _ []string) error { return a.serve(cmd.Context(), &o) },
	}
	o.add(cmd.Flags())
	a.settings.schemas.add(cmd.Flags())
	return cmd
}

func (a *app) serve(ctx context.Context, o *serveFlags) error {
	for name, value := range map[string]string{"token": o.token, "token-file": o.tokenFile} {
		if a.settings.typed[name] && value == "" { // As an unset shell variable gives.
			return errkind.Usage("--%s is empty, which would leave the console open to every user of this machine. Give it a value, or leave it out", name)
		}
	}
	config, address, err := o.access()
	if err != nil {
		return err
	}
	if config.Decoder, err = a.open.decoder(); err != nil {
		return err
	}
	config.SuggestedFlags, config.Calculator = a.open.suggester("").Flags, calculator{}
	// Requests come side by side, so each open works on a copy, and a itself no longer changes.
	opener := a.open.fork(a.out)
	defer opener.close()
	config.OpenStore = opener.openStore
	config.OpenSource = func(ctx context.Context, sp *store.Spill) (source.Source, error) {
		return a.open.fork(a.out).openSourceOf(ctx, sp)
	}
	server := console.New(config)
	defer server.Close()
	exporter := a.newExporter(server.Store)
	defer exporter.Close()
	for _, route := range []string{"GET /metrics", "GET /healthz", "GET /readyz"} {
		server.Handle(route, exporter)
	}

	if _, err := server.Store(ctx); err != nil {
		if _, away := errors.AsType[*database.Error](err); !away {
			return err
		}
		a.out.notify(err.Error() + "\nThe console starts all the same, and keeps trying.")
	}
	listener, err := net.ListenTCP("tcp", address)
	if err != nil {
		return fmt.Errorf("%w. Give --listen another address; port 0 picks a free one", err)
	}
	defer listener.Close()
	if err := a.announce(o, listener.Addr().(*net.TCPAddr)); err != nil {
		return err
	}
	return serveUntil(ctx, listener, server)
}

func (a *app) announce(o *serveFlags, at *net.TCPAddr) error {
	out := struct {
		URL      string `json:"url"`
		ReadOnly bool   `json:"read_only"`
	}{o.url(at, a.settings.spillName()), o.readOnly}
	return a.out.print(out, func(w io.Writer) {
		fmt.Fprintf(w, "The console is at %s\n", out.URL)
		if o.readOnly {
			fmt.Fprintln(w, "It is read-only.")
		}
		if !at.IP.IsLoopback() {
			say(w, "Other machines can reach it with the token. That and the records cross the network unencrypted, unless a proxy adds TLS.")
		}
		fmt.Fprintln(w, "Press Ctrl-C to stop it.")
	})
}

// serveUntil serves until the context ends, and then gives the requests under way a few seconds.
func serveUntil(ctx context.Context, listener net.Listener, h http.Handler) error {
	server := &http.Server{
		Handler: h, ErrorLog: log.New(log.Writer(), "spillway: ", 0),
		ReadHeaderTimeout: 10 * time.Second, ReadTimeout: 90 * time.Second, IdleTimeout: 2 * time.Minute, MaxHeaderBytes: 32 << 10,
	}
	defer server.Close()
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(listener) }()
	select {
	case err := <-failed:
		return fmt.Errorf("serve the console on %s: %w", listener.Addr(), err)
	case <-ctx.Done():
	}
	last, cancel := context.WithTimeout(context.WithoutCancel(ctx), 3*time.Second)
	defer cancel()
	_ = server.Shutdown(last) // A change that is cut short has its counts so far in the audit trail.
	return ctx.Err()
}
