package postgres

import (
	"context"
	"database/sql"
	"encoding/binary"
	"errors"
	"io"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/stdlib"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/database"
	"github.com/spillway/spillway/internal/record/jsonl"
)

// allowUnflushed is Spillway's own option in an address, which the server never sees.
const allowUnflushed = "allow-unflushed"

var errUnflushed = errors.New("fsync is off, so a crash could lose records that are already claimed")

const fixFsync = "Have an administrator run ALTER SYSTEM SET fsync = on; SELECT pg_reload_conf(), or accept that risk with ?" + allowUnflushed + "=true in --store"

func (a *adapter) Copy(ctx context.Context, conn *sql.Conn, batches []database.Rows) error {
	if err := a.checkFlushes(ctx, conn); err != nil {
		return err
	}
	return conn.Raw(func(raw any) error {
		rows := &copyStream{batches: batches, buffer: []byte("PGCOPY\n\xff\r\n\x00" + "\x00\x00\x00\x00" + "\x00\x00\x00\x00")}
		_, err := raw.(*stdlib.Conn).Conn().PgConn().CopyFrom(ctx, rows, "COPY spillway_staged ("+database.StagedColumns+") FROM STDIN BINARY")
		return err
	})
}

func (a *adapter) CopyPacks(ctx context.Context, conn *sql.Conn, rows []database.PackRow) error {
	if err := a.checkFlushes(ctx, conn); err != nil {
		return err
	}
	return conn.Raw(func(raw any) error {
		_, err := raw.(*stdlib.Conn).Conn().CopyFrom(ctx, pgx.Identifier{"spillway_packs"}, database.PackColumns,
			pgx.CopyFromSlice(len(rows), func(i int) ([]any, error) { return rows[i].Values(), nil }))
		return err
	})
}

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

// copyStream reads as rows in COPY's binary format. It spares the allocation
// for each column that pgx's own encoder needs.
type copyStream struct {
	batches []database.Rows
	next    int // The index of the next record in batches[0].
	buffer  []byte
	sent    int
	ended   bool
}

func (s *copyStream) Read(p []byte) (int, error) {
	if s.sent == len(s.buffer) {
		if s.ended {
			return 0, io.EOF
		}
		s.buffer, s.sent = s.buffer[:0], 0
		s.fill(len(p) - 1024) // So that the last row mostly fits too.
	}
	n := copy(p, s.buffer[s.sent:])
	s.sent += n
	return n, nil
}

func (s *copyStream) fill(size int) {
	for !s.ended && len(s.buffer) <= max(size, 0) {
		switch {
		case len(s.batches) == 0:
			s.buffer, s.ended = append(s.buffer, 0xff, 0xff), true
		case s.next == len(s.batches[0].Records):
			s.batches, s.next = s.batches[1:], 0
		default:
			s.buffer = appendRow(s.buffer, s.batches[0].Part, &s.batches[0].Records[s.next])
			s.next++
		}
	}
}

func appendRow(b []byte, part int64, r *spillway.Record) []byte {
	be := binary.BigEndian
	b = be.AppendUint16(b, 7)
	b = be.AppendUint32(be.AppendUint32(b, 4), uint32(part))
	b = be.AppendUint64(be.AppendUint32(b, 8), uint64(r.Offset))
	b = be.AppendUint64(be.AppendUint32(b, 8), uint64(r.Timestamp.UnixMilli()))
	b = appendField(appendField(b, r.Key), r.Value)
	if len(r.Headers) == 0 {
		b = appendField(b, nil)
	} else {
		at := len(b)
		b = jsonl.AppendHeaders(be.AppendUint32(b, 0), r.Headers)
		be.PutUint32(b[at:], uint32(len(b)-at-4))
	}
	if r.NativeID == "" {
		return appendField(b, nil)
	}
	return appendField(b, []byte(r.NativeID))
}

func appendField(b, field []byte) []byte {
	if field == nil {
		return append(b, 0xff, 0xff, 0xff, 0xff)
	}
	return append(binary.BigEndian.AppendUint32(b, uint32(len(field))), field...)
}
