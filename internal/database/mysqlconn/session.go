package mysqlconn

import (
	"context"
	"crypto/tls"
	"database/sql"
	"database/sql/driver"
	"errors"
	"time"

	"github.com/go-sql-driver/mysql"
)

// session leaves nothing that matters to the server's defaults. Its wait_timeout
// frees the locks of a client that has frozen or been cut off.
const session = "SET NAMES utf8mb4; SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED; " +
	"SET SESSION sql_mode = 'TRADITIONAL', time_zone = '+00:00', autocommit = 1, completion_type = 0, " +
	"sql_safe_updates = 0, sql_select_limit = 18446744073709551615, wait_timeout = 60"

// Open returns a pool that has not connected yet. Each connection first runs setup, unless that is empty.
func (s *Server) Open(setup string) (*sql.DB, error) {
	c := s.config.Clone()
	c.ClientFoundRows = true // Or an UPDATE that changes nothing would seem to have found no row.
	c.InterpolateParams, c.MultiStatements = true, true
	c.MaxAllowedPacket = 0 // The server's.
	c.Logger = &mysql.NopLogger{}
	inner, err := mysql.NewConnector(c)
	if err != nil {
		return nil, err
	}
	if setup != "" {
		setup = "; " + setup
	}
	pool := sql.OpenDB(connector{inner, session + setup})
	pool.SetConnMaxIdleTime(25 * time.Second)
	return pool, nil
}

type connector struct {
	driver.Connector
	setup string
}

// Connect bounds the whole login. The driver's own timeout bounds only the dial.
func (c connector) Connect(ctx context.Context) (driver.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	conn, err := c.Connector.Connect(ctx)
	if err != nil {
		return nil, err
	}
	if _, err := conn.(driver.ExecerContext).ExecContext(ctx, c.setup, nil); err != nil {
		_ = conn.Close()
		return nil, err
	}
	return conn, nil
}

// Number returns the server's number for an error, or 0 for one that it did not give.
func Number(err error) uint16 {
	if e, ok := errors.AsType[*mysql.MySQLError](err); ok {
		return e.Number
	}
	return 0
}

// Passing reports whether the server has refused for a reason that may pass by itself.
func Passing(err error) bool {
	switch Number(err) {
	case 1205, 1213, 3058, // A lock's timeout, or a deadlock.
		1040, 1203, 1226, // Too many connections.
		1047, 1053, 1317, 1927, 4031, // The server is not ready, is stopping, or has ended the session.
		1158, 1159, 1160, 1161: // The network.
		return true
	}
	return false
}

// LoginAdvice returns the next step if the address or the account is wrong, and otherwise nothing.
func LoginAdvice(err error) string {
	if _, untrusted := errors.AsType[*tls.CertificateVerificationError](err); untrusted {
		return "Check the host's name, and give the server's authority as ?ssl-ca=FILE"
	}
	switch n := Number(err); {
	case n == 1045, n == 1698, n == 1130:
		return "Check the user, the hosts that it may log in from, and the password, which may come from the address or MYSQL_PWD"
	case n == 1044, n == 1049:
		return "Create the database and grant it to the user, or check its name"
	case n == 3159, errors.Is(err, mysql.ErrNoTLS):
		return "Make ssl-mode in the address agree with the server"
	}
	return ""
}

// ReadOnlyQuery says whether the server is read-only, as a replica is.
const ReadOnlyQuery = "SELECT CAST(@@global.read_only AS CHAR) NOT IN ('0', 'OFF')"
