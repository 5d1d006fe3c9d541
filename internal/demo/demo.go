// Package demo plays a whole incident on one machine: an embedded broker with a
// backlog, a consumer that cannot keep up, and the real commands that get the orders through.
package demo

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/twmb/franz-go/pkg/kfake"

	"github.com/spillway/spillway/internal/demo/orders"
	"github.com/spillway/spillway/internal/errkind"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/source/kafka"
)

// The sizes of a backlog.
const (
	DefaultRecords = 10_000
	minRecords     = 100
	maxRecords     = 5_000_000
)

const (
	topic      = "orders"
	group      = "order-service"
	partitions = 8
	// catchupPartitions is also the number of catch-up consumers.
	catchupPartitions = 64
	// storeFile is not the default name, which a claim refuses in a container.
	storeFile = "demo.db"
)

// Config says what to play, and where to tell it.
type Config struct {
	// Records is the size of the backlog.
	Records int64
	// Executable is the spillway binary that runs the commands.
	Executable string
	// Story gets the narration and the commands' standard output; Log gets their standard error.
	Story, Log io.Writer
	// Keep leaves the servers running after the story, until the context ends.
	Keep bool
	// Done is given the result when the story ends well, before Keep waits.
	Done func(*Result) error
}

// Result is the outcome of a demo whose check passed.
type Result struct {
	Records  int64     `json:"records"`
	Seconds  float64   `json:"seconds"`
	Broker   string    `json:"broker"`
	Store    string    `json:"store"`
	Service  string    `json:"service"`
	Commands []Command `json:"commands"`
	// Produced and Applied also count the orders consumed before the incident.
	Produced orders.Tally  `json:"produced"`
	Applied  orders.Counts `json:"applied"`
	// Refused counts the calls that met the outage.
	Refused int64 `json:"refused"`
	// ByApplication and ByCatchup count the orders that the application and its catch-up consumers handled during the incident.
	ByApplication int64 `json:"by_application"`
	ByCatchup     int64 `json:"by_catchup"`
}

// incident is a demo in progress.
type incident struct {
	Config
	narrator *narrator
	dir      string
	topic    orders.Topic
	service  *orders.Service
	// consumed is how many orders the application got through before the backlog.
	consumed             int64
	application, catchup deployment
	shop                 *shop
	// fail ends the story with an error.
	fail   context.CancelCauseFunc
	result Result
}

// Run plays the demo. However it ends, it leaves no process and no file behind.
func Run(ctx context.Context, c Config) (err error) {
	switch n := c.Records; {
	case n < minRecords:
		return errkind.Usage("a backlog of %s is too small to share among the catch-up consumers: give --records %d or more", text.Plural(n, "record"), minRecords)
	case n > maxRecords:
		return errkind.Usage("the demo's broker keeps its records in memory, and %s are too many: give --records %s or fewer", text.Count(n), text.Count(maxRecords))
	}
	// A closed terminal or pipe would otherwise end the process before it has cleaned up.
	ctx, stop := signal.NotifyContext(ctx, syscall.SIGHUP)
	defer stop()
	brokenPipe := make(chan os.Signal, 1)
	signal.Notify(brokenPipe, syscall.SIGPIPE)
	defer signal.Stop(brokenPipe)

	in := &incident{Config: c, narrator: newNarrator(c.Story), consumed: c.Records / 10}
	if in.dir, err = os.MkdirTemp("", "spillway-demo-"); err != nil {
		return fmt.Errorf("make a folder for the demo's store: %w. Set TMPDIR to a folder that you can write to", err)
	}
	defer func() {
		left := os.RemoveAll(in.dir)
		err = errors.Join(err, left)
		if left == nil && ctx.Err() != nil {
			in.narrator.interject("Stopped the demo, and removed its files.")
		}
	}()
	broker, err := kfake.NewCluster(kfake.NumBrokers(1), kfake.SeedTopics(partitions, topic))
	if err != nil {
		return fmt.Errorf("start the demo's broker: %w", err)
	}
	defer broker.Close()
	if in.service, err = orders.Serve(0); err != nil {
		return err
	}
	defer in.service.Close()
	in.application = deployment{consumer: consumer{topic: topic, group: group}, name: "The application", file: "app.replicas", replicas: partitions}
	in.catchup = deployment{consumer: consumer{topic: topic + "-catchup", group: group + "-catchup"}, name: "Its copy", file: "copy.replicas"}
	in.topic = orders.Topic{Connection: kafka.Connection{Brokers: broker.ListenAddrs()}, Name: topic, Orders: orders.NewGenerator(in.spec())}
	in.result = Result{Records: c.Records, Broker: broker.ListenAddrs()[0], Store: in.storePath(), Service: in.service.URL}

	var playing context.Context
	playing, in.fail = context.WithCancelCause(ctx)
	if err = in.play(playing); err != nil {
		err = cmp.Or(ctx.Err(), context.Cause(playing), err)
	}
	in.fail(nil)
	_ = in.shop.close() // The story has had its error.
	return err
}

// spec has enough customers to spread evenly over the catch-up partitions, and dates the backlog as if the rush had brought it.
func (in *incident) spec() orders.Spec {
	every := in.orderEvery()
	return orders.Spec{Keys: int(max(in.Records/20, 2000)), Start: time.Now().Add(-time.Duration(in.consumed+in.Records) * every), Every: every}
}

func (in *incident) play(ctx context.Context) error {
	start := time.Now()
	in.introduce()
	for i, chapter := range chapters {
		if err := in.narrator.pause(ctx); err != nil {
			return err
		}
		in.narrator.heading(fmt.Sprintf("%d/%d  %s", i+1, len(chapters), chapter.title))
		if err := chapter.play(in, ctx); err != nil {
			return err
		}
	}
	in.result.Seconds = seconds(start)
	in.advise()
	if err := in.Done(&in.result); err != nil {
		return err
	}
	if in.Keep {
		return in.withConsole(ctx, in.keep)
	}
	in.conclude()
	return nil
}

func seconds(since time.Time) float64 { return float64(time.Since(since).Milliseconds()) / 1000 }
