//go:build unix

package faulttest

import (
	"net/url"
	"testing"

	"github.com/spillway/spillway/internal/database/mysqlconn"
	"github.com/spillway/spillway/internal/testserver"
)

func init() { stores["mysql"] = mysqlStore }

func mysqlStore(t *testing.T) store {
	server := testserver.NewMySQL(t)
	direct := server.Database(t)
	address, err := url.Parse(direct)
	must(t, err)
	proxy := testserver.Proxy(t, address.Host)
	address.Host = proxy.Addr
	login, err := mysqlconn.Parse(direct)
	must(t, err)
	db, err := login.Open("")
	must(t, err)
	t.Cleanup(func() { db.Close() })
	return store{address.String(), proxy, db, server.Stop, server.Start}
}
