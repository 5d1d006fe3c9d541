package cli

import (
	"context"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/spillway/spillway/internal/database"
	"github.com/spillway/spillway/internal/database/container"
	"github.com/spillway/spillway/internal/errkind"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/source"
	"github.com/spillway/spillway/staging"
	"github.com/spillway/spillway/staging/mysql"
	"github.com/spillway/spillway/staging/postgres"
	"github.com/spillway/spillway/staging/s3"
	"github.com/spillway/spillway/staging/sqlite"
)

// stores opens a store by the scheme of its address. An address without one is a SQLite file.
var stores = map[string]func(context.Context, string) (*staging.Store, error){
	"postgres":   postgres.Open,
	"postgresql": postgres.Open,
	"mysql":      mysql.Open,
	"mariadb":    mysql.Open,
	"sqlite": func(ctx context.Context, address string) (*staging.Store, error) {
		_, path, _ := strings.Cut(address, ":")
		return sqlite.Open(ctx, strings.TrimPrefix(path, "//"))
	},
}

// schemeOf returns what comes before an address's first colon, in lower case.
func schemeOf(address string) string {
	scheme, _, found := strings.Cut(address, ":")
	if !found {
		return ""
	}
	return strings.ToLower(scheme)
}

func (op *opener) openStore(ctx context.Context) (*staging.Store, error) {
	address := strings.TrimSpace(op.settings.store)
	open := stores[schemeOf(address)]
	switch {
	case open != nil:
	case address == "" || address == ":memory:":
		return nil, errkind.Usage("--store must name a file or a database, since the records have to outlast this process")
	case strings.Contains(address, ":/") && len(schemeOf(address)) > 1, strings.Contains(address, "password="), strings.Contains(address, "dbname="):
		return nil, errkind.Usage("--store %s is of no kind that Spillway knows. Give a SQLite file's name, or a URL that begins with one of: %s",
			text.RedactURL(address), strings.Join(slices.Sorted(maps.Keys(stores)), ", "))
	default:
		open = sqlite.Open
	}
	st, err := open(ctx, address)
	if err != nil {
		return nil, err
	}
	op.keep(st)
	s3.Enable(st)
	inner := store.Of(st)
	inner.SetCommand(op.settings.commandLine())
	inner.DB().Notify = op.out.notify
	if _, frees := op.settings.cmd.Annotations[freesSpace]; inner.DB().NoRoom() && !frees {
		op.out.notifyOnce("The disk of store " + st.Location() + " is full. Make room before a drain or a replay: spillway purge deletes a settled spill, and works on a full disk.")
	}
	return st, nil
}

// checkStoreLasts refuses to claim records into a default file that may vanish with
// its container, and warns of any other file whose disk is known to put them at risk.
func (op *opener) checkStoreLasts(ctx context.Context, st *staging.Store) error {
	if !op.settings.given("store") && container.Inside(os.Getenv, os.Stat) {
		return errkind.Usage("this is a container, where the default store %s may vanish with it, and the claimed records too. Give --store a database, or a file on a volume that lasts", defaultStore)
	}
	adapter := store.Of(st).DB().Adapter
	examiner, ok := adapter.(database.Examiner)
	if _, isFile := adapter.(database.File); !ok || !isFile { // A server's adapter refuses by itself to stage what it would not flush.
		return nil
	}
	for _, check := range examiner.Examine(ctx, false) {
		if check.Name != "Durability" || check.Result != source.Failed && check.Result != source.Warning {
			continue
		}
		if check.Result == source.Failed && !op.settings.given("store") {
			return errkind.Usage("the default store %s cannot be trusted with claimed records: %s. %s", st.Location(), check.Detail, check.Fix)
		}
		op.out.notifyOnce("Store " + st.Location() + " may not keep the claimed records: " + check.Detail + ". " + check.Fix + ".")
	}
	return nil
}
