package database

import (
	"context"
	"database/sql"
)

// inserter runs the statements of one [Conn.Insert]. Most are the same, so where that pays it keeps the last prepared.
type inserter struct {
	*Conn
	last     string
	prepared *sql.Stmt
}

// run takes a statement without its first word, INSERT.
func (in *inserter) run(statement string, args []any) (err error) {
	if !in.dialect.InProcess {
		_, err = in.Exec("INSERT "+statement, args...)
		return err
	}
	if statement != in.last {
		in.close()
		// An error ends the whole transaction, so OR FAIL can spare the statement a journal of its own.
		if in.prepared, err = in.Raw.PrepareContext(in.ctx, in.bind("INSERT OR FAIL "+statement)); err != nil {
			return in.db.Explain(err)
		}
		in.last = statement
	}
	// The driver starts a goroutine for each statement whose context can be cancelled.
	_, err = in.prepared.ExecContext(context.WithoutCancel(in.ctx), args...)
	return in.db.Explain(err)
}

func (in *inserter) close() {
	if in.prepared != nil {
		_ = in.prepared.Close() // Its errors have been reported where it ran.
		in.prepared = nil
	}
}
