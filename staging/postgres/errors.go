package postgres

import (
	"errors"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/spillway/spillway/internal/database"
)

const checkPassword = "Check the user and the password, which may come from the address, PGPASSWORD or ~/.pgpass"

var errPathIgnored = errors.New("the search_path in the address has not reached the server")

func sqlState(err error) string {
	if e, ok := errors.AsType[*pgconn.PgError](err); ok {
		return e.Code
	}
	return ""
}

func (a *adapter) Transient(err error) bool {
	switch code := sqlState(err); code {
	case "":
		_, connect := errors.AsType[*pgconn.ConnectError](err)
		return database.Disconnected(err) || connect || pgconn.SafeToRetry(err) || errors.Is(err, pgconn.ErrConnClosed)
	case "40001", "40P01", // A conflict or a deadlock.
		"57P01", "57P02", "57P03", "57P05", // The server is stopping or starting, or has ended the session.
		"25P03", // The transaction was idle for too long.
		"53300": // Too many connections.
		return true
	default:
		return strings.HasPrefix(code, "08") // The connection failed.
	}
}

func (a *adapter) Advice(err error) string {
	switch {
	case errors.Is(err, errUnflushed):
		return fixFsync
	case errors.Is(err, errPathIgnored), strings.Contains(err.Error(), "unsupported startup parameter"):
		return "A pooler such as PgBouncer does not pass settings on. Take them out of --store and PGOPTIONS, and put them on the role: ALTER ROLE the_role SET search_path = spillway"
	case strings.Contains(err.Error(), "authentication failed"): // PgBouncer gives that no code of its own.
		return checkPassword
	}
	switch sqlState(err) {
	case "28P01", "28000":
		return checkPassword
	case "3D000":
		return "Create the database, or check its name in --store"
	case "42501", "3F000":
		if strings.Contains(err.Error(), "for table") {
			return "Have the owner of the store's tables grant this role SELECT, INSERT, UPDATE and DELETE on them"
		}
		return "The role needs a schema that it may create tables in: CREATE SCHEMA spillway AUTHORIZATION the_role, then add ?search_path=spillway to --store"
	case "42P01":
		return "The store's tables have been dropped. " + database.AfterDeletion
	case "53100":
		return "What was committed is safe: make room on the database's disk, then run the same command again"
	case "25006":
		return "This server is a standby: point --store at the primary"
	case "":
		return "Check the host and port in --store, and that the server is up; then run the same command again"
	}
	return ""
}
