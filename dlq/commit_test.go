package dlq_test

import (
	"context"
	"net/url"
	"testing"
	"time"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/dlq"
	"github.com/spillway/spillway/internal/test/storetest"
	"github.com/spillway/spillway/internal/test/testserver"
	"github.com/spillway/spillway/staging"
	"github.com/spillway/spillway/staging/postgres"
)

// The transaction runs again and finds the letter pending, by its own doing.
func TestARedriveWhoseCommitGetsNoAnswerReportsSuccess(t *testing.T) {
	t.Parallel()
	u := storetest.Must(url.Parse(testserver.Postgres(t)))
	open := storetest.Opener(func(ctx context.Context) (*staging.Store, error) { return postgres.Open(ctx, u.String()) })
	_, sp := incident(t, open.Open(t))
	proxy := testserver.Proxy(t, u.Host)
	u.Host = proxy.Addr
	desk := storetest.Must(dlq.Open(t.Context(), open.Open(t), ""))

	proxy.SetDelay(40 * time.Millisecond)
	var result dlq.Result
	done := make(chan error, 1)
	go func() {
		var err error
		result, err = desk.Redrive(t.Context(), dlq.Selection{IDs: ids("orders:2:1")})
		done <- err
	}()
	storetest.Eventually(t, "the redrive is committed", func() bool { return len(done) > 0 || len(trail(t, sp)) > 0 })
	proxy.Cut()
	proxy.SetDelay(0)
	same(t, "the error", <-done, "<nil>")
	same(t, "letters, freed records and events", []any{result.Letters, result.Freed, len(trail(t, sp))}, "[1 2 1]")
	storetest.WantLedger(t, sp, storetest.Counts{spillway.Delivered: 2, spillway.Dead: 2, spillway.Held: 2, spillway.Pending: 14})
}
