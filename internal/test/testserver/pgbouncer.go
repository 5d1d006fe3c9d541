package testserver

import (
	"fmt"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
)

// PgBouncer starts a pooler in transaction mode in front of the server of a
// PostgreSQL URL, with more lines of settings. It returns its host:port, which
// serves every database to that URL's user.
func PgBouncer(t testing.TB, address, settings string) string {
	t.Helper()
	skipIfShort(t, "PgBouncer")
	program, err := findDaemon("pgbouncer")
	must(t, err)
	u, err := url.Parse(address)
	must(t, err)
	password, _ := u.User.Password()
	port := FreePort(t)
	Program(t, "PgBouncer", loopback(port), func(dir string) *exec.Cmd {
		for name, content := range map[string]string{
			"users": fmt.Sprintf("%q %q\n", u.User.Username(), password),
			// Taking the server's connections in turn exposes whatever relies on a session.
			"pgbouncer.ini": fmt.Sprintf("[databases]\n* = host=%s port=%s\n[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = %d\nunix_socket_dir =\n"+
				"auth_type = scram-sha-256\nauth_file = users\npool_mode = transaction\nserver_round_robin = 1\nmax_client_conn = 400\n%s\n",
				u.Hostname(), u.Port(), port, settings),
		} {
			must(t, os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600))
			must(t, os.Chmod(filepath.Join(dir, name), 0o644))
		}
		asOwner, err := unprivileged(dir) // PgBouncer refuses to run as root.
		must(t, err)
		cmd := exec.Command(program, "pgbouncer.ini")
		cmd.Dir = dir
		asOwner(cmd)
		return cmd
	})
	return loopback(port)
}
