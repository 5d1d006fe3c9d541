package postgres

import (
	"context"
	"database/sql"
	"errors"
)

// allowUnflushed is Spillway's own option in an address, which the server never sees.
const allowUnflushed = "allow-unflushed"

var errUnflushed = errors.New("fsync is off, so a crash could lose records that are already claimed")

const fixFsync = "Have an administrator run ALTER SYSTEM SET fsync = on; SELECT pg_reload_conf(), or accept that risk with ?" + allowUnflushed + "=true in --store"

// checkFlushes asks for each batch: the setting may change, and so may the server.
func (a *adapter) checkFlushes(ctx context.Context, conn *sql.Conn) error {
	if a.allowUnflushed {
		return nil
	}
	var fsync string
	if err := conn.QueryRowContext(ctx, "SELECT current_setting('fsync')").Scan(&fsync); err != nil {
		return err
	}
	if fsync != "on" {
		return errUnflushed
	}
	return nil
}
