package mysql

import (
	"context"
	"fmt"
	"strings"

	"github.com/spillway/spillway/internal/database"
	"github.com/spillway/spillway/internal/database/mysqlconn"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/source"
)

var _ database.Examiner = (*adapter)(nil)

// Examine runs nothing that writes: the server checks a statement's rights when it prepares it.
func (a *adapter) Examine(ctx context.Context, exists bool) []source.Check {
	return append([]source.Check{a.checkRights(ctx, exists)}, a.checkSettings(ctx)...)
}

func (a *adapter) checkRights(ctx context.Context, exists bool) source.Check {
	check := source.Check{Name: "Rights", Result: source.Passed, Detail: "the user may create tables"}
	statements := []string{"CREATE TABLE spillway_store (version integer)"}
	if exists {
		check.Detail, statements = "the user may read and write the store's tables", nil
		for _, pair := range strings.Fields("store.version spills.id partitions.id staged.part blocks.part dead_letters.part held.part " +
			"unique_keys.part conflicts.part workers.id events.id samples.spill") {
			table, column, _ := strings.Cut("spillway_"+pair, ".")
			for _, form := range []string{"SELECT %[2]s FROM %[1]s", "INSERT INTO %s (%s) VALUES (0)", "UPDATE %s SET %s = 0", "DELETE FROM %s WHERE %s = 0"} {
				statements = append(statements, fmt.Sprintf(form, table, column))
			}
		}
	}
	for _, statement := range statements {
		prepared, err := a.pool.PrepareContext(ctx, statement)
		if err == nil {
			err = prepared.Close()
		}
		if err != nil {
			check.Result, check.Detail = source.Unchecked, text.Safe(err.Error())
			if a.Advice(err) == fixRights {
				check.Result, check.Fix = source.Failed, fixRights
			}
			break
		}
	}
	return check
}

func (a *adapter) checkSettings(ctx context.Context) []source.Check {
	var readOnly, statementLog bool
	var flush int
	var packet int64
	var others string
	if err := a.pool.QueryRowContext(ctx, mysqlconn.ReadOnlyQuery+", @@log_bin AND @@binlog_format = 'STATEMENT', @@innodb_flush_log_at_trx_commit, @@max_allowed_packet, "+
		"(SELECT coalesce(group_concat(table_name), '')"+ownTables+" AND engine <> 'InnoDB')").Scan(&readOnly, &statementLog, &flush, &packet, &others); err != nil {
		return []source.Check{{Name: "Durability", Result: source.Unchecked, Detail: text.Safe(err.Error())}}
	}
	writable := source.Check{Name: "Writable", Result: source.Passed, Detail: "the server takes writes"}
	if readOnly {
		writable.Result, writable.Detail, writable.Fix = source.Failed, "read_only is on", fixReplica
	} else if statementLog {
		writable.Result, writable.Detail, writable.Fix = source.Failed, "binlog_format is STATEMENT, which rules out writes in READ COMMITTED", fixBinlog
	}
	flushed := source.Check{Name: "innodb_flush_log_at_trx_commit", Result: source.Passed, Detail: fmt.Sprint(flush)}
	if !flushes(flush) {
		flushed.Result, flushed.Fix = source.Failed, fixFlush
		flushed.Detail += ", so a crash can lose records that are already claimed"
		if a.server.AllowUnflushed {
			flushed.Result, flushed.Fix = source.Warning, "Have an administrator set it to 1"
		}
	}
	size := source.Check{Name: "max_allowed_packet", Result: source.Passed, Detail: text.Bytes(packet) + ", which bounds the size of a record"}
	if packet < 4<<20 {
		size.Result, size.Fix = source.Warning, fixPacket
	}
	checks := []source.Check{writable, flushed, size}
	if others != "" {
		checks = append(checks, source.Check{
			Name: "Engine", Result: source.Failed, Detail: "not InnoDB, and so without transactions: " + text.Safe(others),
			Fix: "For each, run: ALTER TABLE the_table ENGINE = InnoDB",
		})
	}
	return checks
}
