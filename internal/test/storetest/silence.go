package storetest

import (
	"net/url"
	"testing"
	"time"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/database"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/internal/test/testserver"
)

// Silence checks that a store on a server gives up a connection that swallows
// all it is sent, and does not give up on a slow statement. sleep is one that takes 5 s.
func Silence(t *testing.T, address string, at func(address string) Opener, sleep string) {
	u, err := url.Parse(address)
	check(t, err)
	proxy := testserver.Proxy(t, u.Host)
	u.Host = proxy.Addr
	s := at(u.String()).Open(t)
	db := store.Of(s).DB()
	sp := Pending(t, s, "spill", Orders(0, 0, 10)...)
	p := Partitions(t, sp)[0]
	db.Silence = 3 * time.Second

	runs := 0
	check(t, db.Read(t.Context(), func(c *database.Conn) error {
		runs++
		_, err := c.Exec(sleep)
		return err
	}))
	want(t, "runs of a slow statement", runs, 1)

	runs = 0
	check(t, sp.Update(t.Context(), store.Lock{}, func(tx *store.Tx) error {
		runs++
		if runs == 1 {
			proxy.SetDelay(time.Hour)
			time.AfterFunc(2*time.Second, func() { proxy.SetDelay(0) }) // What was swallowed stays so.
		}
		_, err := tx.Audit("probe", nil)
		return err
	}))
	want(t, "the silent transaction ran again", runs > 1, true)
	want(t, "events", count(t, sp.Store(), "spillway_events"), 1)
	stage(t, sp, batch(p, 10, 20))
	WantLedger(t, sp, Counts{spillway.Pending: 10, spillway.Unclaimed: 10})
}
