package mysql

import (
	"errors"

	"github.com/go-sql-driver/mysql"

	"github.com/spillway/spillway/internal/database"
	"github.com/spillway/spillway/internal/database/mysqlconn"
)

const (
	fixFlush   = "Have an administrator run SET GLOBAL innodb_flush_log_at_trx_commit = 1, or accept that risk with ?allow-unflushed=true in --store"
	fixPacket  = "Have an administrator run SET GLOBAL max_allowed_packet = 1073741824, then run the same command again"
	fixRights  = "Have an administrator run: GRANT SELECT, INSERT, UPDATE, DELETE, CREATE, DROP, ALTER, INDEX, CREATE VIEW ON the_database.* TO the_user"
	fixReplica = "This server is read-only: point --store at the primary"
	fixBinlog  = "Have an administrator set binlog_format to ROW or MIXED"
)

// refusal is a setting of the server with which records cannot be staged.
type refusal struct{ why, fix string }

func (r *refusal) Error() string { return r.why }

func (a *adapter) Transient(err error) bool {
	unsent := err.Error() == "bad connection" // The driver does not export this error, of a connection that is cut during the login.
	return database.Disconnected(err) || unsent || mysqlconn.Passing(err) || errors.Is(err, mysql.ErrInvalidConn)
}

func (a *adapter) Advice(err error) string {
	if r, ok := errors.AsType[*refusal](err); ok {
		return r.fix
	}
	if advice := mysqlconn.LoginAdvice(err); advice != "" {
		return advice
	}
	switch n := mysqlconn.Number(err); {
	case n == 1142, n == 1143:
		return fixRights
	case n == 1146:
		return "The store's tables have been dropped. " + database.AfterDeletion
	case n == 1153, errors.Is(err, mysql.ErrPktTooLarge):
		return fixPacket
	case n == 1021, n == 1114:
		return "What was committed is safe: make room on the database's disk, then run the same command again"
	case n == 1290, n == 1792, n == 1836:
		return fixReplica
	case n == 1665:
		return fixBinlog
	case n == 1286:
		return "The store needs InnoDB: use a server that has it"
	case n == 0:
		return "Check the host and port in --store, and that the server is up; then run the same command again"
	}
	return ""
}
