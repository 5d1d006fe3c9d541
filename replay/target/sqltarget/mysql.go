package sqltarget

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/go-sql-driver/mysql"
	"github.com/google/uuid"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/database/mysqlconn"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/replay/target/internal/shape"
)

var mysqlDialect = &dialect{
	name: "mysql", syntax: syntax{quotes: "''\"\"``", backslash: true, hash: true}, begin: "START TRANSACTION", workers: 8,
	open: openMySQL, classify: classifyMySQL, check: checkMySQL, run: runMySQL, same: sameServer, impersonate: sameAccount,
}

var (
	errReplica       = errors.New("the server is read-only")
	errNoTransaction = errors.New("has no transactions, so a statement that is rolled back and repeated would take effect twice")
)

func openMySQL(address string) (*sql.DB, string, error) {
	server, err := mysqlconn.Parse(address)
	if err != nil {
		return nil, "", err
	}
	pool, err := server.Open("")
	return pool, server.Location, err
}

func classifyMySQL(err error) classification {
	n, state, message := mysqlconn.Number(err), "", ""
	if e, ok := errors.AsType[*mysql.MySQLError](err); ok {
		state, message = string(e.SQLState[:2]), e.Message
	}
	is := func(numbers ...uint16) bool { return slices.Contains(numbers, n) }
	switch advice := mysqlconn.LoginAdvice(err); {
	case advice != "":
		return misconfigured(advice)
	case errors.Is(err, errNoTransaction):
		return misconfigured("Change it with ALTER TABLE the_table ENGINE = InnoDB")
	case errors.Is(err, errReplica), is(1290, 1792, 1836):
		return misconfigured("Connect to the primary")
	case is(1142, 1143, 1227, 1370):
		return misconfigured("Grant the user that right, or connect as another")
	case is(1665):
		return misconfigured("Have an administrator set binlog_format to ROW or MIXED")
	// A full disk, a lock that is taken, and a statement's time limit.
	case mysqlconn.Passing(err), is(1021, 1114, 1969, 3024, 3572):
		return classification{class: spillway.Unavailable, deadlock: is(1213)}
	case valueAtFault(n, message):
		return classification{class: spillway.Rejected}
	// Text that a column's character set lacks, compared with that column. Two columns that do not go together fail the check.
	case is(1267, 1270) && strings.Contains(message, "COERCIBLE"), is(1271):
		return classification{class: spillway.Rejected, advice: "The record may hold a character, such as an emoji, that the column's character set lacks"}
	// Names that fit no column or fit two, and a column that no record fills. Their states are those of bad data.
	case is(1052, 1136, 1241, 1267, 1364), state == "42" && !is(1172), state == "0A", state == "3D":
		return misconfigured("Check --sql against the database")
	// Also a value that is too large, cut short or of the wrong kind, a view's check, and MySQL's CHECK.
	case state == "21", state == "22", state == "23", is(1153, 1172, 1265, 1366, 1369, 1411, 3819, 3854, 3988), errors.Is(err, mysql.ErrPktTooLarge):
		return classification{class: spillway.Rejected}
	case n == 0:
		return classification{advice: "Check the host and port, and that the server is up"}
	}
	return classification{class: spillway.Failed}
}

// valueAtFault knows the errors of a value whose SQLSTATE is that of a wrong statement, or says nothing.
func valueAtFault(number uint16, message string) bool {
	switch number {
	case 1118, 1301: // A row or a result that is too large.
	case 1300, 1525, 1977: // Text that is not valid in its character set, or for its type.
	case 1526, 1748: // No partition takes the row.
	case 1139: // A regular expression.
	case 3143, 3149, 3153, 3165: // A JSON path in MySQL.
	case 1064: // The query of a full-text search has a parser of its own, which words its errors so.
		return strings.HasPrefix(message, "syntax error, unexpected")
	case 1105:
		return strings.Contains(message, "max_allowed_packet")
	case 4035, 4036, 4037, 4038, 4039, 4040, 4041, 4042, 4043, 4044: // JSON in MariaDB. MySQL has other uses for these numbers.
		return strings.Contains(message, "JSON")
	default:
		return false
	}
	return true
}

func checkMySQL(ctx context.Context, conn *sql.Conn, s *statement) error {
	var readOnly bool
	if err := conn.QueryRowContext(ctx, mysqlconn.ReadOnlyQuery).Scan(&readOnly); err != nil {
		return err
	} else if readOnly {
		return errReplica
	}
	prepared, err := conn.PrepareContext(ctx, s.text)
	if err != nil {
		return err
	}
	if err := prepared.Close(); err != nil {
		return err
	}
	written := writtenTable.FindStringSubmatch(s.text)
	if written == nil {
		return nil
	}
	var engine string
	err = conn.QueryRowContext(ctx, `SELECT t.engine FROM information_schema.tables t JOIN information_schema.engines e ON e.engine = t.engine
		WHERE t.table_schema = coalesce(nullif(?, ''), database()) AND t.table_name = ? AND e.transactions <> 'YES'`, written[1], written[2]).Scan(&engine)
	if errors.Is(err, sql.ErrNoRows) {
		return nil
	} else if err != nil {
		return err
	}
	return fmt.Errorf("the %s table %s %w", engine, written[2], errNoTransaction)
}

// writtenTable finds the database, if it is named, and the first table that a statement changes.
var writtenTable = regexp.MustCompile(`(?i)^(?:INSERT|REPLACE|UPDATE|DELETE)(?:\s+(?:LOW_PRIORITY|HIGH_PRIORITY|QUICK|IGNORE|INTO|FROM)\b)*` +
	"\\s*(?:`?([\\pL\\pN_$-]+)`?\\.)?`?([\\pL\\pN_$-]+)")

// runMySQL sends a fraction as its digits, which a DECIMAL column reads exactly, and a time as MySQL writes it.
func runMySQL(ctx context.Context, conn *sql.Conn, statements []*statement, rows []row) (culprit int, err error) {
	for _, r := range rows {
		for _, parameters := range r {
			for i, value := range parameters {
				switch v := value.(type) {
				case float64:
					parameters[i] = asText(v)
				case timestamp:
					if at, err := time.Parse(time.RFC3339Nano, string(v)); err == nil {
						parameters[i] = at.UTC().Format("2006-01-02 15:04:05.999999")
					}
				}
			}
		}
	}
	if err := execute(ctx, conn, "SAVEPOINT spillway"); err != nil {
		return shape.Unknown, err
	}
	culprit, err = runEach(ctx, conn, statements, rows)
	if err == nil {
		return culprit, nil
	}
	if incomplete := rollBack(ctx, conn); incomplete {
		return shape.Unknown, fmt.Errorf("after an error (%v), some changes could not be rolled back, and stay: a table that the statements change %w", err, errNoTransaction) //nolint:errorlint // The first error must not decide the class.
	}
	return culprit, err
}

// rollBack rolls the statements back, and reports whether they have changed a table without transactions.
// The check cannot see one behind a join, a view, a trigger or a procedure, but a rollback does.
// Where the server has ended the transaction itself, it does not say.
func rollBack(ctx context.Context, conn *sql.Conn) (incomplete bool) {
	const incompleteRollback = 1196
	if execute(ctx, conn, "ROLLBACK TO SAVEPOINT spillway") != nil {
		return false
	}
	rows, err := conn.QueryContext(ctx, "SHOW WARNINGS")
	if err != nil {
		return false
	}
	defer rows.Close()
	for rows.Next() {
		var level, message string
		var code int
		if rows.Scan(&level, &code, &message) == nil && code == incompleteRollback {
			return true
		}
	}
	_ = rows.Err() // The connection is lost, and the statements' own error stands.
	return false
}

// sameServer sees whether we can see a lock that the store takes, which a replica could not.
func sameServer(ctx context.Context, ours, store *sql.Conn) (same bool, err error) {
	lock := uuid.NewString()
	var database string
	if err := store.QueryRowContext(ctx, "SELECT database(), get_lock(?, 0)", lock).Scan(&database, new(bool)); err != nil {
		return false, err
	}
	err = ours.QueryRowContext(ctx, "SELECT is_used_lock(?) IS NOT NULL AND CAST(database() AS BINARY) = ?", lock, []byte(database)).Scan(&same)
	_, errRelease := store.ExecContext(ctx, "DO release_lock(?)", lock)
	return same, errors.Join(err, errRelease)
}

// sameAccount needs no impersonation, since the sessions have the same settings. But neither can take on the other's rights.
func sameAccount(ctx context.Context, ours, store *sql.Conn) (d impersonation, err error) {
	var accounts [2]string
	for i, conn := range []*sql.Conn{ours, store} {
		if err := conn.QueryRowContext(ctx, "SELECT current_user()").Scan(&accounts[i]); err != nil {
			return d, err
		}
	}
	if accounts[0] != accounts[1] {
		d.whyNot = text.Safe("the target logs in as " + accounts[0] + " and the store as " + accounts[1] + ". For exactly once, give both the same user")
	}
	return d, nil
}
