package postgres

import (
	"context"
	"database/sql"
	"encoding/binary"
	"errors"
	"strconv"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/stdlib"
	"github.com/samber/lo"

	"github.com/spillway/spillway/internal/database"
)

// ReadRows takes one trip whatever the query's text, and passes on the driver's own bytes without a copy.
func (a *adapter) ReadRows(ctx context.Context, conn *sql.Conn, query string, args []int64, each func(*database.StagedRow) bool) error {
	params := lo.Map(args, func(n int64, _ int) []byte { return strconv.AppendInt(nil, n, 10) })
	return conn.Raw(func(raw any) error {
		result := raw.(*stdlib.Conn).Conn().PgConn().ExecParams(ctx, query, params, nil, nil, []int16{pgx.BinaryFormatCode})
		var row database.StagedRow
		var altered error
		for more := true; more && result.NextRow(); {
			v := result.Values()
			if len(v[0]) != 8 || len(v[1]) != 8 {
				altered = errors.New("record_offset or record_time in spillway_staged is no longer a bigint: restore the table's columns")
				break
			}
			row = database.StagedRow{
				Offset: int64(binary.BigEndian.Uint64(v[0])), Millis: int64(binary.BigEndian.Uint64(v[1])),
				Key: v[2], Value: v[3], Headers: v[4], NativeID: v[5],
			}
			more = each(&row)
		}
		if _, err := result.Close(); err != nil {
			return err
		}
		return altered
	})
}
