package postgres

import (
	"context"

	"github.com/spillway/spillway/internal/database"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/source"
)

var _ database.Examiner = (*adapter)(nil)

// Examine only reads the catalog and the server's settings.
func (a *adapter) Examine(ctx context.Context, exists bool) []source.Check {
	return append([]source.Check{a.checkRights(ctx, exists)}, a.checkSettings(ctx)...)
}

func (a *adapter) checkRights(ctx context.Context, exists bool) source.Check {
	check := source.Check{Name: "Rights", Result: source.Passed}
	var role, schema, denied string
	var mayCreate bool
	err := a.pool.QueryRowContext(ctx, `SELECT quote_ident(current_user), coalesce(quote_ident(current_schema()), ''),
		coalesce(has_schema_privilege(current_schema(), 'CREATE'), false),
		coalesce((SELECT string_agg(oid::regclass::text, ', ' ORDER BY relname) FROM pg_class
			WHERE relkind = 'r' AND relname LIKE 'spillway\_%' AND pg_table_is_visible(oid)
			AND NOT (has_table_privilege(oid, 'SELECT') AND has_table_privilege(oid, 'INSERT')
				AND has_table_privilege(oid, 'UPDATE') AND has_table_privilege(oid, 'DELETE'))), '')`).Scan(&role, &schema, &mayCreate, &denied)
	role, schema = text.Safe(role), text.Safe(schema)
	switch {
	case err != nil:
		check.Result, check.Detail = source.Unchecked, text.Safe(err.Error())
	case exists && denied != "":
		check.Result, check.Detail = source.Failed, "role "+role+" may not read and write every table of the store"
		check.Fix = "Have the tables' owner run: GRANT SELECT, INSERT, UPDATE, DELETE ON " + text.Safe(denied) + " TO " + role
	case exists:
		check.Detail = "role " + role + " may read and write the store's tables"
	case mayCreate:
		check.Detail = "role " + role + " may create tables in schema " + schema
	default:
		check.Result, check.Detail = source.Failed, "role "+role+" may not create tables in the first schema of its search_path, or that does not exist"
		check.Fix = "Have an administrator run CREATE SCHEMA spillway AUTHORIZATION " + role + ", then add ?search_path=spillway to --store"
	}
	return check
}

func (a *adapter) checkSettings(ctx context.Context) []source.Check {
	var readOnly, fsync, fullPages, commit string
	err := a.pool.QueryRowContext(ctx, `SELECT current_setting('transaction_read_only'), current_setting('fsync'),
		current_setting('full_page_writes'), current_setting('synchronous_commit')`).Scan(&readOnly, &fsync, &fullPages, &commit)
	if err != nil {
		return []source.Check{{Name: "Durability", Result: source.Unchecked, Detail: text.Safe(err.Error())}}
	}
	writable := source.Check{Name: "Writable", Result: source.Passed, Detail: "the server takes writes"}
	if readOnly == "on" {
		writable.Result, writable.Detail = source.Failed, "the server is a standby, or default_transaction_read_only is on"
		writable.Fix = "Point --store at the primary, with a role that may write"
	}
	flushed := source.Check{Name: "fsync", Result: source.Passed, Detail: "on"}
	if fsync != "on" {
		flushed.Result, flushed.Detail = source.Failed, "off, so a crash of the machine can lose records that are already claimed"
		flushed.Fix = fixFsync
		if a.allowUnflushed {
			flushed.Result, flushed.Fix = source.Warning, "Have an administrator turn it on"
		}
	} else if fullPages != "on" {
		flushed.Result, flushed.Detail = source.Warning, "on, but full_page_writes is off, so a crash can damage the tables"
		flushed.Fix = "Turn full_page_writes on, unless the storage rules out torn pages"
	}
	synchronous := source.Check{Name: "synchronous_commit", Result: source.Passed, Detail: text.Safe(commit)}
	if commit == "off" {
		synchronous.Detail = "off, but Spillway turns it on in its own transactions"
	}
	return []source.Check{writable, flushed, synchronous}
}
