package sqltarget

import (
	"context"
	"crypto/tls"
	"database/sql"
	"errors"
	"fmt"
	"net"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgtype"
	"github.com/jackc/pgx/v5/stdlib"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/replay/target/internal/shape"
)

var postgresDialect = &dialect{
	name: "postgres", syntax: syntax{numbered: true, quotes: `''""`, postgres: true}, workers: 8,
	begin: "BEGIN; SELECT set_config('synchronous_commit', 'on', true) WHERE current_setting('synchronous_commit') = 'off'",
	open:  openPostgres, classify: classifyPostgres, check: checkPostgres, run: runPostgres, same: sameLocks, impersonate: impersonatePostgres,
}

// strayAt matches a URL whose password has a bare / or #, and would be printed in part as the host or the database.
var strayAt = regexp.MustCompile(`^postgres(ql)?://[^/?#]*[/#][^?]*@`)

func openPostgres(address string) (*sql.DB, string, error) {
	config, err := pgx.ParseConfig(address)
	if err != nil || strayAt.MatchString(address) || !strings.Contains(address, "://") { // pgx's own error may quote the password.
		return nil, "", fmt.Errorf("%s is not a valid PostgreSQL address, or names a file that cannot be read. Write postgres://user@host:5432/database, with any special character in the password percent-encoded",
			text.Safe(text.RedactURL(address)))
	}
	if config.RuntimeParams["application_name"] == "" {
		config.RuntimeParams["application_name"] = "spillway"
	}
	delete(config.RuntimeParams, "allow-unflushed") // The store's address may serve as the target's, and the server would refuse this option of it.
	config.RuntimeParams["client_encoding"] = "UTF8"
	config.DefaultQueryExecMode = pgx.QueryExecModeCacheDescribe // A pooler in transaction mode would lose a named statement.
	if config.ConnectTimeout == 0 {
		config.ConnectTimeout = 5 * time.Second
	}
	host := net.JoinHostPort(config.Host, strconv.Itoa(int(config.Port)))
	return stdlib.OpenDB(*config), "postgres://" + config.User + "@" + host + "/" + config.Database, nil
}

var (
	inParameter = regexp.MustCompile(`(?m)^unnamed portal parameter \$\d`)
	// valueParsers are the server's source files that read a value, and never SQL.
	valueParsers = []string{"tsquery.c", "tsvector_parser.c", "jsonpath_scan.l", "jsonpath_gram.y", "hstore_io.c", "ltree_io.c", "ltxtquery_io.c"}
)

func classifyPostgres(err error) classification {
	e, ok := errors.AsType[*pgconn.PgError](err)
	if !ok {
		if _, untrusted := errors.AsType[*tls.CertificateVerificationError](err); untrusted {
			return misconfigured("Check the host's name, and sslrootcert")
		} else if _, connect := errors.AsType[*pgconn.ConnectError](err); connect {
			return classification{class: spillway.Unavailable, advice: "Check the host and port, and that the server is up"}
		}
		return classification{}
	}
	is := func(codes ...string) bool {
		return slices.ContainsFunc(codes, func(code string) bool { return strings.HasPrefix(e.Code, code) })
	}
	switch {
	// Too many rows, bad data, a constraint, a view's check, a value too large or too deep, and a policy that refuses this row.
	case is("21", "22", "23", "44", "54000", "54001"), is("42501") && e.Routine == "ExecWithCheckOptions":
		return classification{class: spillway.Rejected}
	// A parameter that its type cannot read, and a value in a language of its own, such as a text search.
	// Their codes are those of a wrong statement.
	case is("0A", "3F", "42") && !is("42501") && inParameter.MatchString(e.Where), is("42601") && slices.Contains(valueParsers, e.File):
		return classification{class: spillway.Rejected}
	// The connection, a conflict, no room, a lock that is taken, a shutdown or a time-out, and the server's disk.
	case is("08", "25P03", "40", "53", "55006", "55P03", "57", "58"):
		return classification{class: spillway.Unavailable, deadlock: is("40P01", "40001")}
	case is("28"):
		return misconfigured("Check the user and the password, which may come from the address, PGPASSWORD or ~/.pgpass")
	case is("3D"):
		return misconfigured("Check the database's name")
	case is("42501"):
		return misconfigured("Grant the role that right, or connect as another")
	case is("42P18", "42P08", "42725", "42804", "42883"):
		return misconfigured("Check the names, and give a parameter its type where that is unclear, as in {value.amount}::numeric")
	case is("25006"):
		return misconfigured("Connect to the primary, as a role that may write")
	case is("0A", "25", "2D", "3F", "42", "55"):
		return misconfigured("Check --sql against the database, and the search path")
	}
	return classification{class: spillway.Failed}
}

func withPgConn(conn *sql.Conn, fn func(*pgconn.PgConn) error) error {
	return conn.Raw(func(raw any) error { return fn(raw.(*stdlib.Conn).Conn().PgConn()) })
}

func checkPostgres(ctx context.Context, conn *sql.Conn, s *statement) error {
	var readOnly bool
	if err := conn.QueryRowContext(ctx, "SELECT current_setting('transaction_read_only')::bool").Scan(&readOnly); err != nil {
		return err
	} else if readOnly {
		return &pgconn.PgError{Severity: "ERROR", Code: "25006", Message: "the connection is read-only"}
	}
	return withPgConn(conn, func(pg *pgconn.PgConn) error {
		described, err := pg.Prepare(ctx, "", s.text, nil)
		if err != nil {
			return err
		}
		s.binary = make([]bool, len(described.ParamOIDs))
		for i, oid := range described.ParamOIDs {
			s.binary[i] = oid == pgtype.ByteaOID
		}
		if s.verb == "CALL" { // It has no plan.
			return nil
		}
		// Rights are checked with the plan. A value that is refused is only one of the nulls given here.
		_, err = pg.ExecParams(ctx, "EXPLAIN "+s.text, make([][]byte, len(s.parameters)), described.ParamOIDs, nil, nil).Close()
		if err != nil && slices.Contains([]spillway.Class{spillway.Rejected, spillway.Failed}, classifyPostgres(err).class) {
			return nil
		}
		return err
	})
}

// runPostgres sends all the rows in one trip. Parameters go as text, which the
// server reads exactly or refuses, where a driver would round to fit the column.
func runPostgres(ctx context.Context, conn *sql.Conn, statements []*statement, rows []row) (culprit int, err error) {
	var batch pgconn.Batch
	for _, r := range rows {
		for i, s := range statements {
			values, formats := make([][]byte, len(r[i])), make([]int16, len(r[i]))
			for j, value := range r[i] {
				if value != nil {
					values[j] = append([]byte{}, asText(value)...)
				}
				if s.binary[j] {
					formats[j] = pgtype.BinaryFormatCode
				}
			}
			batch.ExecParams(s.text, values, nil, formats, nil)
		}
	}
	done := 0
	err = withPgConn(conn, func(pg *pgconn.PgConn) error {
		results := pg.ExecBatch(ctx, &batch)
		for results.NextResult() {
			if _, err := results.ResultReader().Close(); err != nil {
				break
			}
			done++
		}
		return results.Close()
	})
	if err == nil || done == len(rows)*len(statements) {
		return shape.Unknown, err
	}
	return done / len(statements), err
}
