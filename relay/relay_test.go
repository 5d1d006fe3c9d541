package relay_test

import (
	"context"
	"database/sql"
	"errors"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway/internal/demo/orders"
	"github.com/spillway/spillway/internal/test/testserver"
	"github.com/spillway/spillway/source/kafka"
)

func TestMain(m *testing.M) { os.Exit(testserver.Main(m)) }

func TestTheExampleServiceKeepsStock(t *testing.T) {
	db, err := sql.Open("pgx", testserver.Postgres(t))
	require.NoError(t, err)
	defer db.Close()
	db.SetMaxOpenConns(8)
	k := testserver.Embedded(t)
	topic := orders.Topic{Connection: kafka.Connection{Brokers: k.Addrs}, Name: k.Topic(t, 4, nil), Orders: orders.NewGenerator(orders.Spec{})}
	require.NoError(t, topic.Consume(t.Context(), 0, "order-service", orders.NewInventory()))
	require.NoError(t, topic.Produce(t.Context(), 300, nil))
	_, err = db.Exec("CREATE TABLE orders (id text PRIMARY KEY, sku text, quantity int); CREATE TABLE stock (sku text PRIMARY KEY, units int)")
	require.NoError(t, err)
	for sku, units := range topic.Orders.Tally().Units {
		_, err := db.Exec("INSERT INTO stock VALUES ($1, $2)", sku, units)
		require.NoError(t, err)
	}

	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	ended := make(chan error, 1)
	go func() { ended <- orderService(ctx, k.Addr, filepath.Join(t.TempDir(), "orders.db"), db) }()
	var inserted, left int
	for ; inserted < 300 && len(ended) == 0; time.Sleep(50 * time.Millisecond) {
		require.NoError(t, db.QueryRow("SELECT (SELECT count(*) FROM orders), (SELECT sum(abs(units)) FROM stock)").Scan(&inserted, &left))
	}
	cancel()
	if err := <-ended; !errors.Is(err, context.Canceled) || inserted != 300 || left != 0 {
		t.Fatalf("the service ended with %v, after %d orders, with the stock off by %d", err, inserted, left)
	}
}
