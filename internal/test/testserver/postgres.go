package testserver

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/jackc/pgx/v5"
)

const (
	postgresUser = "spillway"
	// The server demands a password, so that tests meet URLs that hold a secret.
	postgresPassword = "test-only-password"

	postgresInitFlags = "--no-sync --encoding=UTF8 --locale=C"
	// Tests that run at once share a server's connections. A server of one test's own has the default.
	postgresConnections = "max_connections=300"
)

// PostgresServer is a running PostgreSQL. It flushes each commit to disk, as
// a user's does.
type PostgresServer struct {
	// URL names an empty database, and a superuser with a password.
	URL string

	server
	port int
}

var sharedPostgres = shared(func(inContainer bool) (*PostgresServer, error) {
	return startPostgres(context.Background(), 0, inContainer, "-c", postgresConnections)
})

// Postgres returns the URL of a new, empty database, dropped when the test
// ends, on the PostgreSQL that all tests of this binary share.
func Postgres(t testing.TB) string {
	t.Helper()
	skipIfShort(t, "PostgreSQL")
	p, err := sharedPostgres()
	must(t, err)
	database := uniqueName(t, "_")
	quoted := pgx.Identifier{database}.Sanitize()
	must(t, p.exec(context.Background(), "CREATE DATABASE "+quoted))
	t.Cleanup(func() { must(t, p.exec(context.Background(), "DROP DATABASE IF EXISTS "+quoted+" WITH (FORCE)")) })
	return p.url(database)
}

// NewPostgres starts a PostgreSQL for this test alone.
func NewPostgres(t testing.TB) *PostgresServer {
	t.Helper()
	skipIfShort(t, "PostgreSQL")
	p, err := StartPostgres(context.Background(), 0)
	return closeAfter(t, p, err)
}

// StartPostgres starts a PostgreSQL on a loopback port, a free one if port is
// 0, and waits until it serves clients. The caller closes it; ctx bounds only
// the start.
func StartPostgres(ctx context.Context, port int) (*PostgresServer, error) {
	return startPostgres(ctx, port, false)
}

func startPostgres(ctx context.Context, port int, inContainer bool, flags ...string) (*PostgresServer, error) {
	port, err := ReservePort(port)
	if err != nil {
		return nil, fmt.Errorf("start PostgreSQL: %w", err)
	}
	p := postgresAt(port)
	if inContainer {
		p.node = &container{request: postgresContainer(port)}
	} else {
		err = p.createProcess(flags, func(f postgresFolder) error { return f.initialize(ctx) })
	}
	if err == nil {
		err = p.start(ctx)
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("start PostgreSQL: %w", err), p.Close())
	}
	return p, nil
}

func postgresAt(port int) *PostgresServer {
	p := &PostgresServer{server: server{name: "PostgreSQL", addr: loopback(port)}, port: port}
	p.URL = p.url("postgres")
	p.ready = func(ctx context.Context) error { return p.exec(ctx, "SELECT 1") }
	return p
}

// Configure changes the server's settings, and restarts it so that all of them apply.
func (p *PostgresServer) Configure(ctx context.Context, settings map[string]string) error {
	for name, value := range settings {
		if err := p.exec(ctx, fmt.Sprintf("ALTER SYSTEM SET %s = %s", pgx.Identifier{name}.Sanitize(), pgx.Identifier{value}.Sanitize())); err != nil {
			return err
		}
	}
	if err := p.node.kill(); err != nil {
		return err
	}
	return p.start(ctx)
}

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
	t.Cleanup(func() { must(t, s.Close()) })
	must(t, s.createProcess([]string{"-c", postgresConnections}, func(f postgresFolder) error {
		_, err := run(f.command(t.Context(), "pg_basebackup",
			"--write-recovery-conf", "--checkpoint=fast", "--no-sync", "--no-manifest", "--dbname", strings.Replace(p.URL, p.addr, s.Link.Addr, 1)))
		return err
	}))
	s.Start(t)
	return s
}

// Promote makes the standby a primary, with what it has received.
func (s StandbyServer) Promote(t testing.TB) {
	t.Helper()
	must(t, s.exec(t.Context(), "SELECT pg_promote(true, 170)"))
}

func (p *PostgresServer) url(database string) string {
	return fmt.Sprintf("postgres://%s:%s@%s/%s?sslmode=disable", postgresUser, postgresPassword, p.addr, database)
}

func (p *PostgresServer) exec(ctx context.Context, sql string) error {
	ctx, cancel := context.WithTimeout(ctx, waitLimit)
	defer cancel()
	return Execute(ctx, p.URL, sql)
}

// Execute runs statements, one after another, in the PostgreSQL database at a URL.
func Execute(ctx context.Context, url string, statements ...string) error {
	conn, err := pgx.Connect(ctx, url)
	if err != nil {
		return err
	}
	defer conn.Close(ctx)
	for _, statement := range statements {
		if _, err := conn.Exec(ctx, statement); err != nil {
			return fmt.Errorf("%s: %w", statement, err)
		}
	}
	return nil
}

// createProcess has fill make the data, and prepares the server that runs on it.
func (p *PostgresServer) createProcess(serverFlags []string, fill func(postgresFolder) error) error {
	folder, err := newPostgresFolder()
	if p.dir = folder.scratch; err != nil {
		return err
	}
	if err := fill(folder); err != nil {
		return err
	}
	p.node = &process{
		command: func() *exec.Cmd {
			listen := []string{"-h", "127.0.0.1", "-p", strconv.Itoa(p.port), "-c", "unix_socket_directories="}
			return folder.command(context.Background(), "postgres", append(listen, serverFlags...)...)
		},
		log: filepath.Join(p.dir.path, "postgres.log"),
		// Unlike SIGKILL, this also ends the back ends and frees shared memory.
		fatal: syscall.SIGQUIT,
	}
	return nil
}
