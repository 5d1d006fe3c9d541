package cli

import (
	"os"

	"github.com/spillway/spillway/internal/database"
	"github.com/spillway/spillway/internal/database/container"
	"github.com/spillway/spillway/internal/errkind"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/source"
)

// checkStoreLasts refuses to claim records into a default file that may vanish with
// its container, and warns of any other file whose disk is known to put them at risk.
func (op *opener) checkStoreLasts() error {
	if !op.settings.given("store") && container.Inside(os.Getenv, os.Stat) {
		return errkind.Usage("this is a container, where the default store %s may vanish with it, and the claimed records too. Give --store a database, or a file on a volume that lasts", defaultStore)
	}
	ctx := op.settings.cmd.Context()
	st, err := op.openStore(ctx)
	if err != nil {
		return err
	}
	defer st.Close()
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
