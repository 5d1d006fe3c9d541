package testserver

import (
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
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
	bin, err := findPostgres()
	must(t, err)
	s := StandbyServer{&PostgresServer{port: FreePort(t)}, Proxy(t, loopback(p.port))}
	s.URL = s.url("postgres")
	s.dir, err = newScratch("", "standby")
	must(t, err)
	closeAfter(t, s)
	asOwner, err := unprivileged(s.dir.path)
	must(t, err)
	command := func(name string, args ...string) *exec.Cmd {
		cmd := exec.Command(filepath.Join(bin, name), append(args, "-D", filepath.Join(s.dir.path, "data"))...)
		cmd.Dir = s.dir.path
		asOwner(cmd)
		return cmd
	}
	_, err = run(command("pg_basebackup", "--write-recovery-conf", "--checkpoint=fast", "--no-sync", "--no-manifest",
		"--dbname", strings.Replace(p.URL, loopback(p.port), s.Link.Addr, 1)))
	must(t, err)
	s.node = &process{
		command: func() *exec.Cmd {
			return command("postgres", "-h", "127.0.0.1", "-p", strconv.Itoa(s.port), "-c", "unix_socket_directories=", "-c", postgresConnections)
		},
		log: filepath.Join(s.dir.path, "postgres.log"), fatal: syscall.SIGQUIT,
	}
	s.Start(t)
	return s
}

// Promote makes the standby a primary, with what it has received.
func (s StandbyServer) Promote(t testing.TB) {
	t.Helper()
	must(t, s.exec(t.Context(), "SELECT pg_promote(true, 170)"))
}
