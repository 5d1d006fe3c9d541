package database

import (
	"context"
	"database/sql"
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// statementBytes bounds an INSERT of many rows, so that it fits any server's packet.
const statementBytes = 1 << 20

// Conn runs statements on one connection. A statement's placeholders are ?,
// and {now} is the database's clock.
type Conn struct {
	Raw     *sql.Conn
	ctx     context.Context
	db      *DB
	dialect Dialect
}

// Now stands for the database's clock among the values of [Conn.Insert].
type Now struct{}

// ForUpdate returns the end of a SELECT that locks its rows.
func (c *Conn) ForUpdate() string { return c.dialect.ForUpdate }

// Exec runs a statement, and returns how many rows it matched.
func (c *Conn) Exec(query string, args ...any) (int64, error) {
	result, err := c.exec(c.bind(query), c.inOneTrip(args)...)
	if err != nil {
		return 0, err
	}
	n, err := result.RowsAffected()
	return n, c.db.Explain(err)
}

// inOneTrip returns the arguments with [Dialect.Unprepared].
func (c *Conn) inOneTrip(args []any) []any {
	if c.dialect.Unprepared == nil || len(args) == 0 {
		return args
	}
	return append([]any{c.dialect.Unprepared}, args...)
}

func holdsBytes(dest any) bool {
	switch dest.(type) {
	case *[]byte, sql.Scanner:
		return true
	}
	return false
}

// exec runs a statement as it is written.
func (c *Conn) exec(statement string, args ...any) (result sql.Result, err error) {
	err = c.db.watched(c.ctx, func(ctx context.Context) error {
		result, err = c.Raw.ExecContext(ctx, statement, args...)
		return err
	})
	return result, err
}

// Query calls each for every row, after scanning it into dest. It stops when each returns false.
func (c *Conn) Query(query string, args, dest []any, each func() bool) error {
	if !slices.ContainsFunc(dest, holdsBytes) {
		args = c.inOneTrip(args)
	}
	return c.db.watched(c.ctx, func(ctx context.Context) error {
		rows, err := c.Raw.QueryContext(ctx, c.bind(query), args...)
		if err != nil {
			return err
		}
		defer rows.Close()
		for rows.Next() {
			if err := rows.Scan(dest...); err != nil {
				return err
			}
			if !each() {
				break
			}
		}
		return rows.Err()
	})
}

// Row scans a query's first row into dest, and reports whether there was one.
func (c *Conn) Row(query string, args []any, dest ...any) (found bool, err error) {
	err = c.Query(query, args, dest, func() bool { found = true; return true })
	return found, err
}

// List returns what row makes of each row of a query, after scanning it into dest.
func List[T any](c *Conn, query string, args, dest []any, row func() T) (list []T, err error) {
	err = c.Query(query, args, dest, func() bool {
		list = append(list, row())
		return true
	})
	return list, err
}

// Numbers returns the one column of a query's rows.
func (c *Conn) Numbers(query string, args ...any) ([]int64, error) {
	var n int64
	return List(c, query, args, []any{&n}, func() int64 { return n })
}

// InsertID runs the INSERT of one row, and returns the id that the database gave it.
func (c *Conn) InsertID(query string, args ...any) (id int64, err error) {
	if c.dialect.Returning {
		_, err = c.Row(query+" RETURNING id", args, &id)
		return id, err
	}
	result, err := c.exec(c.bind(query), args...)
	if err == nil {
		id, err = result.LastInsertId()
	}
	return id, c.db.Explain(err)
}

// Table describes the rows of an [Conn.Insert].
type Table struct {
	Name string
	// Keys are the first columns of each row, and a unique key of the table.
	Keys []string
	// Columns are the rest.
	Columns []string
	// Keep leaves a row that exists as it is, where otherwise it is overwritten.
	Keep bool
}

// Insert writes rows, many to a statement. No two may have the same keys.
func (c *Conn) Insert(t Table, rows [][]any) error {
	head := "INTO " + t.Name + " (" + strings.Join(slices.Concat(t.Keys, t.Columns), ", ") + ") VALUES "
	tail := c.dialect.Upsert(t.Keys, t.Columns)
	if t.Keep {
		tail = c.dialect.Upsert(t.Keys, nil)
	}
	statements := inserter{Conn: c}
	defer statements.close()
	args := make([]any, 0, min(len(rows)*(len(t.Keys)+len(t.Columns)), c.dialect.Arguments))
	var tuples []byte
	for len(rows) > 0 {
		args, tuples = args[:0], tuples[:0]
		for size := 0; len(rows) > 0 && len(args) < c.dialect.Arguments && size < statementBytes; rows = rows[1:] {
			tuples = append(tuples, '(')
			for _, value := range rows[0] {
				switch v := value.(type) {
				case Now:
					tuples = append(tuples, "{now},"...)
					continue
				case []byte:
					size, value = size+len(v), Bytes(v)
				case string:
					size += len(v)
				}
				tuples, args = append(tuples, "?,"...), append(args, value)
			}
			tuples = append(tuples[:len(tuples)-1], "),"...)
		}
		if err := statements.run(head+string(tuples[:len(tuples)-1])+tail, args); err != nil {
			return err
		}
	}
	return nil
}

// Copy inserts staged rows by the database's fastest way.
func (c *Conn) Copy(rows []Rows) error {
	return c.db.watched(c.ctx, func(ctx context.Context) error { return c.db.Copy(ctx, c.Raw, rows) })
}

func (c *Conn) bind(query string) string {
	query = strings.ReplaceAll(query, "{now}", c.dialect.Now)
	if !c.dialect.Numbered {
		return query
	}
	var b strings.Builder
	for i, piece := range strings.Split(query, "?") {
		if i > 0 {
			b.WriteString("$" + strconv.Itoa(i))
		}
		b.WriteString(piece)
	}
	return b.String()
}

// In returns "IN (1, 2, 3)". It matches nothing if there are no numbers.
func In(numbers []int64) string {
	if len(numbers) == 0 {
		return "IN (NULL)"
	}
	b := []byte("IN (")
	for _, n := range numbers {
		b = append(strconv.AppendInt(b, n, 10), ',')
	}
	b[len(b)-1] = ')'
	return string(b)
}

// Among returns a condition that a column holds one of the numbers. It names
// their range too: without that, PostgreSQL reads a whole partition of a table
// that has just been filled, and of which it has no statistics yet.
func Among(column string, numbers []int64) string {
	if len(numbers) == 0 {
		return column + " " + In(nil)
	}
	return fmt.Sprintf("%s BETWEEN %d AND %d AND %[1]s %[4]s", column, slices.Min(numbers), slices.Max(numbers), In(numbers))
}
