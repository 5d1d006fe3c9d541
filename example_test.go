package spillway_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"path/filepath"

	"github.com/twmb/franz-go/pkg/kfake"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/dlq"
	"github.com/spillway/spillway/drain"
	"github.com/spillway/spillway/replay"
	"github.com/spillway/spillway/replay/target"
	"github.com/spillway/spillway/replay/target/kafkatarget"
	"github.com/spillway/spillway/source/kafka"
	"github.com/spillway/spillway/staging/sqlite"
)

// A backlog is drained and replayed to a function. One record is rejected and
// holds the next of its key, until a redrive delivers both in order.
func Example() {
	ctx := context.Background()
	conn, stop := brokerWith("placed", "paid", "shipped")
	defer stop()
	folder := must(os.MkdirTemp("", "example"))
	defer func() { _ = os.RemoveAll(folder) }()

	src := must(kafka.Open(ctx, kafka.Config{Connection: conn}))
	defer src.Close()
	st := must(sqlite.Open(ctx, filepath.Join(folder, "spillway.db")))
	defer st.Close()
	drained := must(drain.Run(ctx, src, st, drain.Options{Topics: []string{"orders"}, From: must(drain.ParsePosition("earliest"))}))
	fmt.Println("staged", drained.Staged)

	fixed := false
	handle := target.Func(func(_ context.Context, d *target.Delivery) error {
		if string(d.Value) == "paid" && !fixed {
			return spillway.Rejected.Wrap(errors.New("unknown currency"))
		}
		fmt.Printf("handled %s\n", d.Value)
		return nil
	})
	replayed := must(replay.Run(ctx, st, handle, replay.Options{}))
	fmt.Println("dead", replayed.States[spillway.Dead], "held", replayed.States[spillway.Held])

	fixed = true
	desk := must(dlq.Open(ctx, st, "orders"))
	must(desk.Redrive(ctx, dlq.Selection{All: true}))
	must(replay.Run(ctx, st, handle, replay.Options{}))
	// Output:
	// staged 3
	// handled placed
	// dead 1 held 1
	// handled paid
	// handled shipped
}

// brokerWith starts a broker whose topic "orders" has the values, under one key.
func brokerWith(values ...string) (conn kafka.Connection, stop func()) {
	cluster := must(kfake.NewCluster(kfake.NumBrokers(1), kfake.SeedTopics(1, "orders")))
	conn = kafka.Connection{Brokers: cluster.ListenAddrs()}
	to := must(kafkatarget.New(conn, "orders"))
	defer to.Close()
	for _, value := range values {
		if err := to.Deliver(context.Background(), &target.Delivery{Record: spillway.Record{Key: []byte("A17"), Value: []byte(value)}}); err != nil {
			log.Fatal(err)
		}
	}
	return conn, cluster.Close
}

func must[T any](v T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return v
}
