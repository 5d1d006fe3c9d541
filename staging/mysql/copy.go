package mysql

import (
	"context"
	"database/sql"
	"fmt"

	"github.com/spillway/spillway/internal/database"
	"github.com/spillway/spillway/internal/text"
)

const (
	statementBytes = 1 << 20
	// overhead is more than a row takes in a statement, beside its bytes.
	overhead = 128
)

// flushes reports whether a value of innodb_flush_log_at_trx_commit puts each commit on disk. 3 is MariaDB's.
func flushes(setting int) bool { return setting == 1 || setting == 3 }

// checkStaging returns the server's max_allowed_packet. It asks for each batch: the settings may change, and so may the server.
func (a *adapter) checkStaging(ctx context.Context, conn *sql.Conn) (packet int, err error) {
	var flush int
	if err := conn.QueryRowContext(ctx, "SELECT @@max_allowed_packet, @@innodb_flush_log_at_trx_commit").Scan(&packet, &flush); err != nil {
		return 0, err
	}
	if !flushes(flush) && !a.server.AllowUnflushed {
		return 0, &refusal{fmt.Sprintf("innodb_flush_log_at_trx_commit is %d, so a crash could lose records that are already claimed", flush), fixFlush}
	}
	return packet, nil
}

func tooLarge(what string, size, packet int) error {
	return &refusal{fmt.Sprintf("%s takes %s, and the server's max_allowed_packet is %s, so it is not staged", what, text.Bytes(int64(size)), text.Bytes(int64(packet))), fixPacket}
}

func (a *adapter) CopyPacks(ctx context.Context, conn *sql.Conn, rows []database.PackRow) error {
	packet, err := a.checkStaging(ctx, conn)
	if err != nil {
		return err
	}
	for _, row := range rows {
		if size := len(row.Data) + len(row.Sizes) + 2*overhead; size > packet {
			return tooLarge(fmt.Sprintf("the pack of offsets %d to %d", row.From, row.To-1), size, packet)
		}
	}
	return database.InsertPacks(ctx, conn, "INSERT", rows)
}

func (a *adapter) Copy(ctx context.Context, conn *sql.Conn, batches []database.Rows) error {
	packet, err := a.checkStaging(ctx, conn)
	if err != nil {
		return err
	}
	var args []any
	var buffer [database.StagedWidth]any
	room, used := min(statementBytes, packet-1024), 0
	send := func() (err error) {
		if len(args) > 0 {
			_, err = conn.ExecContext(ctx, "INSERT "+database.InsertStaged(len(args)/database.StagedWidth), args...)
		}
		args, used = args[:0], 0
		return err
	}
	for _, batch := range batches {
		for i := range batch.Records {
			r := &batch.Records[i]
			row, size := database.AppendStaged(buffer[:0], batch.Part, r)
			size += overhead
			var err error
			switch escaped := 2 * size; {
			case size > packet:
				return tooLarge("record "+r.ID().String(), size, packet)
			case escaped > room:
				err = insertLarge(ctx, conn, row)
			case used+escaped > room:
				err = send()
				fallthrough
			default:
				args, used = append(args, row...), used+escaped
			}
			if err != nil {
				return err
			}
		}
	}
	return send()
}

// insertLarge sends a row's bytes as they are. Escaped, they might not fit a packet.
func insertLarge(ctx context.Context, conn *sql.Conn, row []any) error {
	statement, err := conn.PrepareContext(ctx, "INSERT "+database.InsertStaged(1))
	if err != nil {
		return err
	}
	defer statement.Close()
	_, err = statement.ExecContext(ctx, row...)
	return err
}
