package sqltarget

import (
	"context"
	"database/sql"
	"fmt"
	"maps"
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5/stdlib"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/text"
)

// sameLocks sees whether a lock that the store takes is in our way. A copy of
// the database has the same tables and the same identifier, but other locks.
func sameLocks(ctx context.Context, ours, store *sql.Conn) (bool, error) {
	key := rand.Int64()
	if _, err := store.ExecContext(ctx, "SELECT pg_advisory_xact_lock($1)", key); err != nil {
		return false, err
	}
	var free bool
	err := ours.QueryRowContext(ctx, "SELECT pg_try_advisory_xact_lock($1)", key).Scan(&free)
	return !free, err
}

// settingsQuery gives the settings that can change what a statement does. An
// application's own, such as app.tenant, are in no list: their names come from
// the addresses, in $1, and from ALTER ROLE and ALTER DATABASE.
const settingsQuery = `
	SELECT name, coalesce(current_setting(name, true), '') FROM (
		SELECT name FROM pg_settings WHERE context = 'user' OR name = 'session_replication_role'
		UNION SELECT name FROM (
			SELECT split_part(unnest(setconfig), '=', 1) FROM pg_db_role_setting UNION SELECT unnest($1::text[])
		) AS own (name) WHERE name LIKE '%.%'
	) AS names
	WHERE name !~ '^(application_name|client_|default_transaction_(read_only|deferrable)|idle_|synchronous_commit|tcp_|transaction_)'
	UNION ALL SELECT 'role', current_user::text`

// ownSetting finds such a name as a parameter of the address, or within its options.
var ownSetting = regexp.MustCompile(`(?:^|\s|-c|--)(\w+(?:\.\w+)+)=`)

// impersonatePostgres takes on our role and each setting of ours that differs, and tries that once.
func impersonatePostgres(ctx context.Context, ours, store *sql.Conn) (d impersonation, err error) {
	own := slices.Concat(ownSettings(ours), ownSettings(store))
	want, err := readSettings(ctx, ours, own)
	if err != nil {
		return d, err
	}
	have, err := readSettings(ctx, store, own)
	if err != nil {
		return d, err
	}
	const isolation = "default_transaction_isolation"
	if want[isolation] != "read committed" {
		return impersonation{whyNot: "the target's transactions are " + text.Safe(want[isolation]) + ", and the store's are read committed"}, nil
	}
	var on, off []string
	for _, name := range slices.Sorted(maps.Keys(want)) {
		if theirs, visible := have[name]; visible && theirs != want[name] && name != isolation {
			on, off = append(on, setLocal(name, want[name])), append(off, setLocal(name, theirs))
		}
	}
	if len(on) == 0 {
		return d, nil
	}
	// A deferred trigger would otherwise run at the commit, as the store's role.
	slices.Reverse(off)
	d = impersonation{on: strings.Join(on, "; "), off: "SET CONSTRAINTS ALL IMMEDIATE; " + strings.Join(off, "; ")}
	if err = execute(ctx, store, d.on+"; "+d.off); err != nil && classifyPostgres(err).class == spillway.Misconfigured {
		why := "the store's connection cannot act as the target's does (" + err.Error() + ")"
		if want["role"] != have["role"] {
			why += fmt.Sprintf(". For exactly once, run: GRANT %q TO %q", want["role"], have["role"])
		}
		return impersonation{whyNot: text.Safe(why)}, nil
	}
	return d, err
}

func ownSettings(conn *sql.Conn) (names []string) {
	_ = conn.Raw(func(raw any) error { // A connection that is closed fails the next query.
		for name, value := range raw.(*stdlib.Conn).Conn().Config().RuntimeParams {
			for _, match := range ownSetting.FindAllStringSubmatch(name+"="+value, -1) {
				names = append(names, match[1])
			}
		}
		return nil
	})
	return names
}

func readSettings(ctx context.Context, conn *sql.Conn, own []string) (map[string]string, error) {
	rows, err := conn.QueryContext(ctx, settingsQuery, "{"+strings.Join(own, ",")+"}")
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	settings := map[string]string{}
	for rows.Next() {
		var name, value string
		if err := rows.Scan(&name, &value); err != nil {
			return nil, err
		}
		settings[name] = value
	}
	return settings, rows.Err()
}

func setLocal(name, value string) string {
	escape := strings.NewReplacer(`\`, `\\`, `'`, `''`).Replace
	return "SELECT pg_catalog.set_config(E'" + escape(name) + "', E'" + escape(value) + "', true)"
}
