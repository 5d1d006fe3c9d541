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
)

func newServe(a *app) *cobra.Command {
	var access console.Access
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
		RunE: func(cmd *cobra.Command, _ []string) error { return runServe(cmd.Context(), a.open, a.out, access) },
	}
	f := cmd.Flags()
	f.SortFlags = false
	f.StringVar(&access.Listen, "listen", "127.0.0.1:7745", "the `ADDRESS` to listen on: host:port, or :port for every interface; port 0 picks a free one")
	f.BoolVar(&access.ReadOnly, "read-only", false, "refuse every change")
	f.StringVar(&access.TokenFile, "token-file", "", "a `FILE` with the token that every request must have")
	f.StringVar(&access.Token, "token", "", "the `TOKEN` itself; set it as SPILLWAY_SERVE_TOKEN, since other users can see a command line")
	f.StringSliceVar(&access.Hosts, "allow-host", nil, "a `NAME` by which the console is reached, such as a proxy's; may repeat")
	markSecret(f, "token")
	a.settings.schemas.add(f)
	return cmd
}

func runServe(ctx context.Context, op *opener, out *printer, access console.Access) error {
	for name, value := range map[string]string{"token": access.Token, "token-file": access.TokenFile} {
		if op.settings.typed[name] && value == "" { // As an unset shell variable gives.
			return errkind.Usage("--%s is empty, which would leave the console open to every user of this machine. Give it a value, or leave it out", name)
		}
	}
	address, err := access.Resolve()
	if err != nil {
		return err
	}
	decoder, err := op.decoder()
	if err != nil {
		return err
	}
	forked := op.fork(out) // A request may be the first to open the store.
	defer forked.close()
	server := console.New(console.Config{
		Access: access, Decoder: decoder, OpenStore: forked.openStore, OpenSource: op.sourceOpener(), SuggestedFlags: op.suggester("").Flags,
	})
	defer server.Close()
	exporter := newExporter(op, server.Store)
	defer exporter.Close()
	for _, route := range []string{"GET /metrics", "GET /healthz", "GET /readyz"} {
		server.Handle(route, exporter)
	}

	if _, err := server.Store(ctx); err != nil {
		if _, away := errors.AsType[*database.Error](err); !away {
			return err
		}
		out.notify(err.Error() + "\nThe console starts all the same, and keeps trying.")
	}
	listener, err := net.ListenTCP("tcp", address)
	if err != nil {
		return fmt.Errorf("%w. Give --listen another address; port 0 picks a free one", err)
	}
	defer listener.Close()
	if err := announce(out, listener.Addr().(*net.TCPAddr), op.settings.spillName(), access.ReadOnly); err != nil {
		return err
	}
	return serveUntil(ctx, listener, server)
}

func announce(out *printer, at *net.TCPAddr, spill string, readOnly bool) error {
	url := console.URL(at, spill)
	return out.print(struct {
		URL      string `json:"url"`
		ReadOnly bool   `json:"read_only"`
	}{url, readOnly}, func(w io.Writer) {
		fmt.Fprintf(w, "The console is at %s\n", url)
		if readOnly {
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
