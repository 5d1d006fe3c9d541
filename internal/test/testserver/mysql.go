package testserver

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/go-sql-driver/mysql"
)

// MySQLServer is a running MariaDB, or the mysqld that TEST_MYSQLD names. Its
// defaults are the worst for a store: Latin-1, MyISAM and no strict mode.
type MySQLServer struct{ server }

// Tests that run at once share its connections. A server of one test's own has the default.
var sharedMySQL = shared(func(bool) (*MySQLServer, error) { return startMySQL("--max-connections=400") })

// MySQL returns the URL of a new, empty database on the server that all tests
// of this binary share. It is always a local process.
func MySQL(t testing.TB) string {
	t.Helper()
	skipIfShort(t, "MariaDB")
	m, err := sharedMySQL()
	must(t, err)
	return m.Database(t)
}

// NewMySQL starts a server for this test alone, with more flags.
func NewMySQL(t testing.TB, flags ...string) *MySQLServer {
	t.Helper()
	skipIfShort(t, "MariaDB")
	m, err := startMySQL(flags...)
	return closeAfter(t, m, err)
}

// Database returns the URL of a new, empty database, for a user with all rights.
func (m *MySQLServer) Database(t testing.TB) string {
	t.Helper()
	name := uniqueName(t, "_")
	must(t, m.exec(context.Background(), "CREATE DATABASE `"+name+"`"))
	return fmt.Sprintf("mysql://%s:%s@%s/%s", postgresUser, postgresPassword, m.addr, name)
}

func (m *MySQLServer) exec(ctx context.Context, statement string) error {
	config := mysql.NewConfig()
	config.User, config.Passwd, config.Addr, config.Logger = postgresUser, postgresPassword, m.addr, &mysql.NopLogger{}
	connector, err := mysql.NewConnector(config)
	if err != nil {
		return err
	}
	db := sql.OpenDB(connector)
	defer db.Close()
	_, err = db.ExecContext(ctx, statement)
	return err
}

func startMySQL(flags ...string) (*MySQLServer, error) {
	m := &MySQLServer{server{name: "MySQL"}}
	m.ready = func(ctx context.Context) error { return m.exec(ctx, "DO 1") }
	err := m.create(flags)
	if err == nil {
		err = m.start(context.Background())
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("start MySQL: %w", err), m.Close())
	}
	return m, nil
}

func (m *MySQLServer) create(flags []string) error {
	daemon, err := findDaemon(cmp.Or(os.Getenv("TEST_MYSQLD"), "mariadbd"))
	if err != nil {
		return err
	}
	port, err := ReservePort(0)
	if err != nil {
		return err
	}
	m.addr = loopback(port)
	if m.dir, err = newScratch("", "mysql"); err != nil {
		return err
	}
	in := func(name string) string { return filepath.Join(m.dir.path, name) }
	// A server empties its tmpdir as it starts, so it shares that with no other.
	common := []string{"--no-defaults", "--datadir=" + in("data"), "--tmpdir=" + m.dir.path, "--loose-innodb-log-file-size=32M", "--loose-innodb-use-native-aio=0"}
	if os.Geteuid() == 0 {
		common = append(common, "--user=root")
	}
	install := exec.Command(daemon, append(common, "--initialize-insecure")...)
	if strings.Contains(filepath.Base(daemon), "mariadb") {
		install = exec.Command("mariadb-install-db", append(common, "--skip-test-db", "--skip-name-resolve", "--force")...)
	}
	if _, err := run(install); err != nil {
		return err
	}
	account := "CREATE USER IF NOT EXISTS " + postgresUser + " IDENTIFIED BY '" + postgresPassword + "';\nGRANT ALL ON *.* TO " + postgresUser + " WITH GRANT OPTION;\n"
	if err := os.WriteFile(in("init.sql"), []byte(account), 0o600); err != nil {
		return err
	}
	args := append(common, "--bind-address=127.0.0.1", "--port="+strconv.Itoa(port), "--socket="+in("socket"), "--init-file="+in("init.sql"),
		"--loose-mysqlx=OFF", "--skip-name-resolve", "--character-set-server=latin1", "--default-storage-engine=MyISAM", "--sql-mode=")
	args = append(args, flags...)
	m.node = &process{command: func() *exec.Cmd { return exec.Command(daemon, args...) }, log: in("server.log"), fatal: syscall.SIGKILL}
	return nil
}

// findDaemon also looks in /usr/sbin, which Debian keeps off a user's PATH.
func findDaemon(name string) (string, error) {
	for _, place := range []string{name, "/usr/sbin/" + name} {
		if path, err := exec.LookPath(place); err == nil {
			return path, nil
		}
	}
	return "", fmt.Errorf("%s is neither on PATH nor in /usr/sbin; install it with: make setup", name)
}
