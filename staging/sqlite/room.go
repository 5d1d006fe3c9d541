package sqlite

import (
	"context"
	"crypto/rand"
	"database/sql"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"syscall"

	codes "modernc.org/sqlite/lib"

	"github.com/spillway/spillway/internal/database"
	"github.com/spillway/spillway/internal/database/disk"
	"github.com/spillway/spillway/internal/text"
)

// Even a DELETE needs room: it goes to the log first, and the log can be reused only
// once the file has grown by all that the log holds. So the adapter keeps a reserve
// for a purge, keeps the log empty on a disk that is nearly full, and stages no batch
// that the file could not then take in.
const (
	reserveSuffix = "-reserve"
	reserveBytes  = 1 << 20
	// lowRoom is several times what the log holds between two of SQLite's own checkpoints.
	lowRoom = 256 << 20
	// workRoom is what staging leaves free, so that a replay can save its progress.
	workRoom = 512 << 10
	// cacheBytes is at most how much of a transaction is not yet in the log.
	cacheBytes = 3000 << 10
	// leastRoom is about what the smallest write takes, with the -shm file.
	leastRoom = 128 << 10
	// vacuumPages bounds a transaction of Reclaim, and so the log.
	vacuumPages = 2000
)

var errNoRoom = errors.New("there is no room for the next batch of records")

var _ database.File = (*adapter)(nil)

// beside returns the path of a file that belongs to the store. SQLite keeps its own where a link leads.
func beside(path, suffix string) string {
	if target, err := filepath.EvalSymlinks(path); err == nil {
		path = target
	}
	return path + suffix
}

func sizeOf(path string) int64 {
	info, err := os.Stat(path)
	if err != nil {
		return 0
	}
	return info.Size()
}

// Free returns the bytes left on the disk. Where the system does not tell, only a failed write does.
func (a *adapter) Free() int64 {
	d, err := disk.Of(filepath.Dir(beside(a.path, "")))
	if err != nil || !d.Sized {
		return math.MaxInt64
	}
	return d.Free
}

func (a *adapter) NoRoom() bool { return a.Free() < leastRoom }

func (a *adapter) TooLarge(err error) bool {
	extended := extendedCode(err)
	return code(err) == codes.SQLITE_FULL || extended == codes.SQLITE_IOERR_WRITE || extended == codes.SQLITE_IOERR_SHMSIZE
}

// full reports whether an error is surely that of a full disk.
func (a *adapter) full(err error) bool {
	return code(err) == codes.SQLITE_FULL || errors.Is(err, errNoRoom) || errors.Is(err, syscall.ENOSPC) ||
		(code(err) == codes.SQLITE_IOERR || code(err) == codes.SQLITE_CANTOPEN) && a.NoRoom()
}

func (a *adapter) fullAdvice() string {
	if a.purging.Load() {
		return fmt.Sprintf("Its disk is full, and even a purge needs a little room. Nothing is damaged: free %s there, but leave the store's -wal file alone, then run the same command again",
			text.Bytes(sizeOf(beside(a.path, "-wal"))+reserveBytes))
	}
	return "Its disk is full. What was committed is safe: make room, as spillway purge does by deleting a settled spill, but leave the store's -wal file alone. Then run the same command again"
}

func (a *adapter) BeforeWrite(ctx context.Context, conn *sql.Conn) error {
	if err := checkFiles(conn, false); err != nil {
		return err
	}
	if !a.purging.Load() && !a.reserved.Load() {
		a.reserved.Store(a.keepReserve())
	}
	a.emptyLog(ctx, conn)
	return nil
}

func (a *adapter) AfterWrite(ctx context.Context, conn *sql.Conn) error {
	if err := checkFiles(conn, true); err != nil {
		return err
	}
	a.emptyLog(ctx, conn)
	return nil
}

// emptyLog moves the log into the file if room is short. The log keeps its size, and so holds room for the next write.
func (a *adapter) emptyLog(ctx context.Context, conn *sql.Conn) {
	free, mode := a.Free(), "PASSIVE"
	if free >= lowRoom {
		return
	}
	if free < 2*reserveBytes { // The log cannot grow, so it is worth a short wait for those who read it.
		mode = "RESTART"
	}
	_, _ = conn.ExecContext(context.WithoutCancel(ctx), "PRAGMA wal_checkpoint("+mode+")") // The commits are safe in the log either way.
}

// checkRoom fails if the disk could not hold the open transaction both in the log and in the file.
func (a *adapter) checkRoom(ctx context.Context, conn *sql.Conn) error {
	free := a.Free()
	if free >= lowRoom {
		return nil
	}
	var size int64
	if err := conn.QueryRowContext(ctx, "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size").Scan(&size); err != nil {
		return err
	}
	growth := max(0, size-sizeOf(a.path))
	if need := growth + min(growth, cacheBytes) + workRoom; growth > 0 && need > free {
		return fmt.Errorf("%w, which needs %s where %s is free", errNoRoom, text.Bytes(need), text.Bytes(free))
	}
	return nil
}

// keepReserve makes the reserve if the disk can spare it, and reports whether it is there.
func (a *adapter) keepReserve() bool {
	path := beside(a.path, reserveSuffix)
	if sizeOf(path) >= reserveBytes {
		return true
	}
	if a.Free() < reserveBytes+2*workRoom {
		return false
	}
	content := make([]byte, reserveBytes)
	_, _ = rand.Read(content) // It never fails. A file system that compresses would set no room aside for zeros.
	// What is there is removed first, so that nothing is ever written through a link.
	_ = os.Remove(path)
	file, err := os.OpenFile(path, os.O_CREATE|os.O_EXCL|os.O_WRONLY, 0o600)
	if err != nil {
		return false
	}
	_, err = file.Write(content)
	return errors.Join(err, file.Close()) == nil
}

func (a *adapter) UseReserve(context.Context) error {
	a.purging.Store(true)
	a.reserved.Store(false)
	if err := os.Remove(beside(a.path, reserveSuffix)); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

func (a *adapter) Unreclaimed(ctx context.Context) (bool, error) {
	unused, err := a.number(ctx, "PRAGMA freelist_count")
	return unused > 0, err
}

// Reclaim shortens the file in steps, since each page that has to move goes through the log.
func (a *adapter) Reclaim(ctx context.Context) error {
	db := &database.DB{Adapter: a}
	for step, before := vacuumPages, math.MaxInt; ; {
		var unused int
		err := db.Statement(ctx, func(c *database.Conn) error {
			if _, err := c.Row("PRAGMA freelist_count", nil, &unused); err != nil {
				return err
			}
			// It frees a page for each row that is asked of it.
			return c.Query(fmt.Sprintf("PRAGMA incremental_vacuum(%d)", step), nil, nil, func() bool { return true })
		})
		if db.TooLarge(err) && step > 1 {
			step = max(1, step/4)
			continue
		}
		if err != nil {
			return err
		}
		if unused <= step || unused >= before { // A file that was not made by Prepare may be unable to shrink.
			break
		}
		step, before = min(2*step, vacuumPages), unused
	}
	if err := a.exec(ctx, "PRAGMA wal_checkpoint(TRUNCATE)"); err != nil {
		return err
	}
	a.purging.Store(false)
	a.reserved.Store(a.keepReserve())
	return nil
}
