package cli

import (
	"errors"
	"io/fs"
	"os"
	"slices"

	"github.com/spillway/spillway/internal/database"
	"github.com/spillway/spillway/internal/errkind"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/source"
)

// checkStoreLasts refuses to claim records into a default file that may vanish with
// its container, and warns of any other file whose disk is known to put them at risk.
func (op *opener) checkStoreLasts() error {
	if !op.settings.given("store") && inContainer(os.Getenv, os.Stat) {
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

// inContainer takes a mark that cannot be looked for as found.
func inContainer(getenv func(string) string, stat func(string) (fs.FileInfo, error)) bool {
	for _, mark := range []string{"/.dockerenv", "/run/.containerenv"} {
		if _, err := stat(mark); !errors.Is(err, fs.ErrNotExist) {
			return true
		}
	}
	// Under containerd and the like there is no such file, and only the platform's own variables tell.
	return slices.ContainsFunc([]string{
		"container", "KUBERNETES_SERVICE_HOST", "ECS_CONTAINER_METADATA_URI", "ECS_CONTAINER_METADATA_URI_V4", "AWS_LAMBDA_FUNCTION_NAME",
		"K_SERVICE", "CLOUD_RUN_JOB", "CONTAINER_APP_NAME", "CONTAINER_APP_JOB_NAME", "NOMAD_ALLOC_ID", "DYNO",
	}, func(name string) bool { return getenv(name) != "" })
}
