package testserver

import (
	"strings"
	"testing"
)

// StandbyServer is an asynchronous standby of a PostgreSQL.
type StandbyServer struct {
	*PostgresServer
	// Link carries the primary's log to it. While that is down, it falls behind.
	Link *ProxyServer
}

// Standby starts a standby of a server from [NewPostgres], for this test alone.
func (p *PostgresServer) Standby(t testing.TB) StandbyServer {
	t.Helper()
	s := StandbyServer{postgresAt(FreePort(t)), Proxy(t, p.addr)}
	closeAfter(t, s)
	must(t, s.createProcess(t.Context(), []string{"-c", postgresConnections}, "pg_basebackup",
		"--write-recovery-conf --checkpoint=fast --no-sync --no-manifest --dbname "+strings.Replace(p.URL, p.addr, s.Link.Addr, 1)))
	s.Start(t)
	return s
}

// Promote makes the standby a primary, with what it has received.
func (s StandbyServer) Promote(t testing.TB) {
	t.Helper()
	must(t, s.exec(t.Context(), "SELECT pg_promote(true, 170)"))
}
