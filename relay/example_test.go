package relay_test

import (
	"context"
	"database/sql"
	"encoding/json"
	"log"

	_ "github.com/jackc/pgx/v5/stdlib"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/drain"
	"github.com/spillway/spillway/relay"
	"github.com/spillway/spillway/replay/target"
	"github.com/spillway/spillway/source/kafka"
	"github.com/spillway/spillway/staging/sqlite"
)

// orderService is a whole consumer: it updates the stock and inserts the order,
// in order for each key, behind a breaker, with retries and dead letters.
func orderService(ctx context.Context, broker, storeFile string, db *sql.DB) error {
	src, err := kafka.Open(ctx, kafka.Config{Connection: kafka.Connection{Brokers: []string{broker}}})
	if err != nil {
		return err
	}
	defer src.Close()
	st, err := sqlite.Open(ctx, storeFile)
	if err != nil {
		return err
	}
	defer st.Close()
	handle := target.Func(func(ctx context.Context, d *target.Delivery) error {
		var order struct {
			OrderID, SKU string
			Quantity     int
		}
		if err := json.Unmarshal(d.Value, &order); err != nil {
			return spillway.Rejected.Wrap(err) // A dead letter at once. Any other error is retried.
		}
		// One statement, in which an order that comes a second time takes no stock.
		_, err := db.ExecContext(ctx, `
			WITH new AS (INSERT INTO orders VALUES ($1, $2, $3) ON CONFLICT DO NOTHING RETURNING *)
			UPDATE stock SET units = units - new.quantity FROM new WHERE stock.sku = new.sku`,
			order.OrderID, order.SKU, order.Quantity)
		return err
	})
	_, err = relay.Run(ctx, src, st, handle, relay.Options{Drain: drain.Options{Group: "order-service"}})
	return err
}

func Example() {
	db, err := sql.Open("pgx", "postgres://localhost/shop")
	if err != nil {
		log.Fatal(err)
	}
	log.Fatal(orderService(context.Background(), "localhost:9092", "orders.db", db))
}
