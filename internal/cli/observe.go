package cli

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"strings"
	"sync"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/errkind"
	"github.com/spillway/spillway/internal/metrics"
	"github.com/spillway/spillway/internal/status/notify"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/internal/text/progress"
	"github.com/spillway/spillway/replay"
	"github.com/spillway/spillway/staging"
)

// beginObserving sets up the log, and the hook and the metrics if they are asked for.
func (a *app) beginObserving() error {
	level := slog.LevelInfo
	switch strings.ToLower(a.settings.logLevel) {
	case "info":
	case "debug":
		level = slog.LevelDebug
	default:
		return errkind.Usage("--log-level must be info or debug")
	}
	switch options := (&slog.HandlerOptions{Level: level}); strings.ToLower(a.settings.logFormat) {
	case "json":
		a.out.log = slog.New(slog.NewJSONHandler(a.out.stderr, options))
		a.out.meter, a.out.structured = progress.NewLogged(a.out.log), true
	case "text":
		a.out.meter = progress.New(a.out.stderr)
		if level == slog.LevelDebug {
			a.out.log = slog.New(slog.NewTextHandler(a.out.meter, options))
		}
	default:
		return errkind.Usage("--log-format must be text or json")
	}
	var err error
	if a.hook, err = a.settings.openHook(a.out.notify); err != nil {
		return err
	}
	if err := a.beginNotices(); err != nil || a.settings.metrics == "" {
		return err
	}
	return notify.Quotable(a.serveMetrics())
}

func (a *app) serveMetrics() error {
	address, err := net.ResolveTCPAddr("tcp", a.settings.metrics)
	if err != nil {
		return errkind.Usage("--metrics must be an address such as :9464 or 127.0.0.1:9464: %v", err)
	}
	listener, err := net.ListenTCP("tcp", address)
	if err != nil {
		return fmt.Errorf("--metrics: %w. Give another address; port 0 picks a free one", err)
	}
	opener := a.open.fork(&printer{meter: progress.NewLogged(slog.New(slog.DiscardHandler))}) // Scrapes run concurrently with the command.
	var st *staging.Store
	a.exporter = newExporter(a.open, func(ctx context.Context) (_ *staging.Store, err error) {
		if st == nil {
			st, err = opener.openStore(ctx)
		}
		return st, err
	})
	ctx, stop := context.WithCancel(context.Background())
	var serving sync.WaitGroup
	serving.Go(func() { _ = serveUntil(ctx, listener, a.exporter) }) // The work goes on without its metrics, and Prometheus notices.
	a.stopMetrics = func() {
		stop()
		serving.Wait()
		_ = a.exporter.Close()
		opener.close()
	}
	a.out.notify("Metrics are at http://" + listener.Addr().String() + "/metrics")
	return nil
}

func newExporter(op *opener, open func(context.Context) (*staging.Store, error)) *metrics.Exporter {
	return metrics.New(metrics.Config{Store: open, OpenSource: op.sourceOpener(), Spill: op.settings.drainName()})
}

// observeReplay adds the notices, the metrics and the debug log to a replay's options.
func (a *app) observeReplay(opts *replay.Options, spill string, forwards bool) {
	a.noticeReplay(opts)
	measure := func(replay.Call) {}
	if e := a.exporter; e != nil {
		show := opts.Progress
		var report func(replay.Progress)
		report, measure = e.Replay(spill, forwards)
		opts.Observe, opts.Progress = measure, func(p replay.Progress) {
			report(p)
			show(p)
		}
	}
	if log := a.out.log; log != nil && log.Enabled(context.Background(), slog.LevelDebug) {
		opts.Observe = func(c replay.Call) {
			measure(c)
			fields := []any{"id", c.ID.String(), "seconds", c.Took.Seconds(), "retry", c.Retry, "fallback", c.Fallback}
			if c.Err != nil {
				fields = append(fields, "class", spillway.ClassOf(c.Err), "error", text.Safe(c.Err.Error()))
			}
			log.Debug("sent", fields...)
		}
	}
}
