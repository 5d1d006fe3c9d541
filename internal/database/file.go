package database

import (
	"context"
	"database/sql"
)

// AfterDeletion is the next step where a store has gone while a command was using it.
const AfterDeletion = `If it still held claimed records, bring it back, or follow "After a failover" in docs/reference/store.md. Otherwise run the command again`

// File is an [Adapter] whose database is files of this machine, which can be
// deleted while they are open, and whose disk can fill. It is optional.
type File interface {
	// BeforeWrite and AfterWrite run around each write, outside its transaction. They
	// fail if nobody who opens the store afterwards would see what the connection writes.
	BeforeWrite(ctx context.Context, conn *sql.Conn) error
	AfterWrite(ctx context.Context, conn *sql.Conn) error
	// NoRoom reports whether the disk is too full for any write.
	NoRoom() bool
	// Free returns the bytes left on the disk, or math.MaxInt64 where the system does not tell.
	Free() int64
	// TooLarge reports whether a transaction failed for want of room, so that a smaller one may succeed.
	TooLarge(err error) bool
	// UseReserve frees the room that is kept for deleting rows. [Adapter.Reclaim] sets it aside again.
	UseReserve(ctx context.Context) error
	// Unreclaimed reports whether [Adapter.Reclaim] has room to give back.
	Unreclaimed(ctx context.Context) (bool, error)
}

// NoRoom is that of a [File], and false for a server.
func (db *DB) NoRoom() bool {
	file, ok := db.Adapter.(File)
	return ok && file.NoRoom()
}

// TooLarge is that of a [File], and false for a server.
func (db *DB) TooLarge(err error) bool {
	file, ok := db.Adapter.(File)
	return ok && err != nil && file.TooLarge(err)
}

// UseReserve is that of a [File], and does nothing for a server.
func (db *DB) UseReserve(ctx context.Context) error {
	if file, ok := db.Adapter.(File); ok {
		return db.Explain(file.UseReserve(ctx))
	}
	return nil
}

// Unreclaimed is that of a [File], and false for a server.
func (db *DB) Unreclaimed(ctx context.Context) (bool, error) {
	if file, ok := db.Adapter.(File); ok {
		return file.Unreclaimed(ctx)
	}
	return false, nil
}

// write is transact between the checks of a [File].
func (c *Conn) write(begin string, fn func(*Conn) error) error {
	file, ok := c.db.Adapter.(File)
	if !ok {
		return c.transact(begin, fn)
	}
	if err := file.BeforeWrite(c.ctx, c.Raw); err != nil {
		return c.db.Explain(err)
	}
	if err := c.transact(begin, fn); err != nil {
		return err
	}
	return c.db.Explain(file.AfterWrite(c.ctx, c.Raw))
}
