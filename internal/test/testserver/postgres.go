package testserver

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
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

	port int
	node node
	dir  *scratch
}

var sharedPostgres shared[*PostgresServer]

// Postgres returns the URL of a new, empty database, dropped when the test
// ends, on the PostgreSQL that all tests of this binary share.
func Postgres(t testing.TB) string {
	t.Helper()
	skipIfShort(t, "PostgreSQL")
	p, err := sharedPostgres.get(func(inContainer bool) (*PostgresServer, error) {
		return startPostgres(context.Background(), 0, inContainer, "-c", postgresConnections)
	})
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
	must(t, err)
	closeAfter(t, p)
	return p
}

// StartPostgres starts a PostgreSQL on a loopback port, a free one if port is
// 0, and waits until it serves clients. The caller closes it; ctx bounds only
// the start.
func StartPostgres(ctx context.Context, port int) (*PostgresServer, error) {
	return startPostgres(ctx, port, false)
}

func startPostgres(ctx context.Context, port int, inContainer bool, flags ...string) (*PostgresServer, error) {
	port, err := reservePort(port)
	if err != nil {
		return nil, fmt.Errorf("start PostgreSQL: %w", err)
	}
	p := &PostgresServer{port: port}
	p.URL = p.url("postgres")
	if inContainer {
		p.node = &container{request: postgresContainer(port)}
	} else {
		err = p.createProcess(ctx, flags)
	}
	if err == nil {
		err = p.start(ctx)
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("start PostgreSQL: %w", err), p.Close())
	}
	return p, nil
}

// Stop ends the server as a crash would: connections drop, and the next start
// recovers from the write-ahead log.
func (p *PostgresServer) Stop(t testing.TB) {
	t.Helper()
	must(t, p.node.kill())
}

// Start starts a stopped server on the same port and data, and waits for it.
func (p *PostgresServer) Start(t testing.TB) {
	t.Helper()
	must(t, p.start(context.Background()))
}

// Restart is Stop and then Start.
func (p *PostgresServer) Restart(t testing.TB) {
	t.Helper()
	p.Stop(t)
	p.Start(t)
}

// Close stops a server from [StartPostgres] and removes its data.
func (p *PostgresServer) Close() error {
	var err error
	if p.node != nil {
		err = p.node.remove()
	}
	return errors.Join(err, p.dir.remove())
}

func (p *PostgresServer) url(database string) string {
	return fmt.Sprintf("postgres://%s:%s@%s/%s?sslmode=disable", postgresUser, postgresPassword, loopback(p.port), database)
}

func (p *PostgresServer) exec(ctx context.Context, sql string) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	conn, err := pgx.Connect(ctx, p.URL)
	if err != nil {
		return err
	}
	defer conn.Close(ctx)
	if _, err := conn.Exec(ctx, sql); err != nil {
		return fmt.Errorf("%s: %w", sql, err)
	}
	return nil
}

func (p *PostgresServer) start(ctx context.Context) error {
	if err := p.node.start(ctx); err != nil {
		return err
	}
	return await(ctx, "PostgreSQL at "+loopback(p.port), []node{p.node}, func(ctx context.Context) error {
		return p.exec(ctx, "SELECT 1")
	})
}

func (p *PostgresServer) createProcess(ctx context.Context, serverFlags []string) error {
	bin, err := findPostgres()
	if err != nil {
		return err
	}
	if p.dir, err = newScratch("", "postgres"); err != nil {
		return err
	}
	// PostgreSQL refuses to run as root.
	asOwner, err := unprivileged(p.dir.path)
	if err != nil {
		return err
	}
	command := func(ctx context.Context, name string, args ...string) *exec.Cmd {
		cmd := exec.CommandContext(ctx, filepath.Join(bin, name), append(args, "-D", filepath.Join(p.dir.path, "data"))...)
		cmd.Dir = p.dir.path
		asOwner(cmd)
		return cmd
	}
	passwordFile := filepath.Join(p.dir.path, "password")
	if err := os.WriteFile(passwordFile, []byte(postgresPassword), 0o644); err != nil {
		return err
	}
	if err := os.Chmod(passwordFile, 0o644); err != nil { // A strict umask would hide it from dir's owner.
		return err
	}
	flags := append(strings.Fields(postgresInitFlags), "--auth=scram-sha-256", "--username="+postgresUser, "--pwfile="+passwordFile)
	if _, err := run(command(ctx, "initdb", flags...)); err != nil {
		return err
	}
	p.node = &process{
		command: func() *exec.Cmd {
			listen := []string{"-h", "127.0.0.1", "-p", strconv.Itoa(p.port), "-c", "unix_socket_directories="}
			return command(context.Background(), "postgres", append(listen, serverFlags...)...)
		},
		log: filepath.Join(p.dir.path, "postgres.log"),
		// Unlike SIGKILL, this also ends the back ends and frees shared memory.
		fatal: syscall.SIGQUIT,
	}
	return nil
}

// findPostgres returns the folder of the server's programs. Debian keeps them off PATH.
func findPostgres() (string, error) {
	if initdb, err := exec.LookPath("initdb"); err == nil {
		if initdb, err = filepath.EvalSymlinks(initdb); err == nil {
			return filepath.Dir(initdb), nil
		}
	}
	if found, _ := filepath.Glob("/usr/lib/postgresql/[1-9][0-9]/bin/initdb"); len(found) > 0 {
		return filepath.Dir(slices.Max(found)), nil
	}
	return "", errors.New("initdb is neither on PATH nor in /usr/lib/postgresql/*/bin; " +
		"install PostgreSQL 13 or later (apt-get install postgresql, or brew install postgresql)")
}
