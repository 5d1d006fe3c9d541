package cli

import (
	"crypto/rand"
	"database/sql"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/samber/lo"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/spillway/spillway/drain"
	"github.com/spillway/spillway/internal/test/testserver"
	"github.com/spillway/spillway/lag/plan"
)

// backlogRig is a store, and a broker on which the group order-service has a backlog.
type backlogRig struct {
	*storeRig
	broker, topic string
}

func newBacklogRig(t *testing.T, n int, value func(i int) []byte) backlogRig {
	r, k := rigOf(t), testserver.Embedded(t)
	topic := k.Topic(t, 1, nil)
	require.NoError(t, k.Client(t).ProduceSync(t.Context(), lo.Times(n, func(i int) *kgo.Record { return &kgo.Record{Topic: topic, Value: value(i)} })...).FirstErr())
	var offsets kadm.Offsets
	offsets.AddOffset(topic, 0, 0, -1)
	require.NoError(t, k.Admin(t).CommitAllOffsets(t.Context(), "order-service", offsets))
	return backlogRig{r, k.Addr, topic}
}

func (r backlogRig) on(command string, more ...string) []string {
	return append([]string{command, "-b", r.broker, "-g", "order-service"}, more...)
}

func (r backlogRig) decode(args []string, v any) {
	stdout, _ := r.streams(append(args, "--json"), 0)
	require.NoError(r.t, json.Unmarshal([]byte(stdout), v))
}

func compressible(i int) []byte { return fmt.Appendf(nil, `{"order":%d,"note":"%250s"}`, i, "") }

func TestASpillKeepsItsLayout(t *testing.T) {
	r, folder := newBacklogRig(t, 10, compressible), t.TempDir()
	stopped := filepath.Join(t.TempDir(), "stopped")
	refused := func(flag []string, words ...string) {
		for _, command := range [][]string{r.on("drain"), r.on("drain", "--dry-run"), r.on("relay", "--hand-back", "--to", r.to), r.on("recover", "--yes", "--sample", "0")} {
			r.says(r.run(slices.Concat(command, flag, []string{"--stop-command", "echo >" + stopped}), 2), words...)
		}
		require.NoFileExists(t, stopped)
	}
	refused([]string{"--pack-to", ""}, "--pack-to is empty")
	refused([]string{"--pack=false", "--pack-to", folder}, "leave one out")
	refused([]string{"--pack-to", "gs://bucket"}, "of no kind")
	refused([]string{"--pack-to", "~somebody/packs"}, "give the whole path")

	r.run(r.on("drain", "--copy-only", "--spill", "rows"), 0)
	refused([]string{"--spill", "rows", "--pack"}, "has a row for each record", "leave --pack out")
	settings := tempFile(t, "spillway.yaml", "pack-to: '"+folder+"'\n")
	refused([]string{"--spill", "rows", "--pack", "--config", settings}, "leave --pack out")
	r.run(r.on("drain", "--copy-only", "--spill", "rows", "--config", settings), 0, "count only for a new spill")
	r.run(r.on("drain", "--dry-run", "--pack=false", "--config", settings), 0, "overrides the setting", "Layout: a row")

	r.run(r.on("drain", "--copy-only", "--config", settings), 0, "with packs in "+folder)
	refused([]string{"--pack=false"}, "leave --pack=false out")
	refused([]string{"--pack-to", t.TempDir()}, "leave --pack-to out")
	r.run(r.on("drain", "--copy-only", "--pack"), 0, "with packs in "+folder)
	r.run([]string{"drain", "-g", "order-service"}, 0, "with packs in "+folder, "Claimed 10")
}

func TestTheFolderOfPacksIsNamedUntilItIsPurged(t *testing.T) {
	r, place := newBacklogRig(t, 10, compressible), filepath.Join(t.TempDir(), "packs")
	r.run(r.on("drain", "--copy-only", "--pack-to", place), 0)
	folder := lo.Must(filepath.Glob(filepath.Join(place, "*")))[0]
	r.run([]string{"status"}, 0, "packs in "+folder)
	r.run([]string{"report", "--out", "-"}, 0, "kept as packs in", filepath.Base(folder))
	r.says(r.run([]string{"purge"}, 2), "To be deleted, with all that is in it: "+folder)

	require.NoError(t, os.Rename(place, place+"-unmounted"))
	r.says(r.run([]string{"purge", "--yes"}, 1), "not all of its packs are deleted")
	r.says(r.run([]string{"purge", "--yes", "--force"}, 0), "NOT DELETED: folder "+filepath.Base(folder))
	require.NoError(t, os.Rename(place+"-unmounted", place))

	r.run(r.on("drain", "--copy-only", "--pack-to", place), 0)
	r.says(r.run([]string{"purge", "--yes"}, 0), "Deleted 1 object of packs")
	require.Equal(t, []string{folder}, lo.Must(filepath.Glob(filepath.Join(place, "*"))))
}

func TestThePreviewsRoomIsWhatAPackedDrainTakes(t *testing.T) {
	for name, value := range map[string]func(int) []byte{
		"compressible": func(i int) []byte { return append(compressible(i), rand.Text()+rand.Text()...) },
		"random":       func(int) []byte { b := make([]byte, 300); _, _ = rand.Read(b); return b },
	} {
		t.Run(name, func(t *testing.T) {
			r := newBacklogRig(t, 10_000, value)
			var rows, packs, elsewhere drain.Plan
			r.decode(r.on("drain", "--dry-run"), &rows)
			r.decode(r.on("drain", "--dry-run", "--pack"), &packs)
			r.decode(r.on("drain", "--dry-run", "--pack-to", t.TempDir()), &elsewhere)
			require.Equal(t, []int64{*rows.RowsRoom, *rows.PacksRoom, *rows.LedgerRoom}, []int64{rows.Room, packs.Room, elsewhere.Room})
			require.Empty(t, rows.PackAdvice)
			var estimate plan.Estimate
			r.decode(r.on("plan", "--sample", "0"), &estimate)
			require.InEpsilon(t, packs.Room, *estimate.PacksRoom, 0.2)
			require.InEpsilon(t, rows.Room, *estimate.RowsRoom, 0.05)

			var purged drain.PurgeResult
			r.run(r.on("drain", "--copy-only", "--pack"), 0)
			r.decode([]string{"purge", "--yes"}, &purged)
			require.InEpsilon(t, packs.Room, purged.BytesBefore-purged.BytesAfter, 0.2)
			r.run(r.on("drain", "--copy-only", "--pack-to", t.TempDir()), 0)
			r.decode([]string{"purge", "--yes"}, &purged)
			require.InEpsilon(t, *elsewhere.ObjectBytes, purged.ObjectBytes, 0.05)
		})
	}
}

func TestPlanAdvisesPacksForALargeBacklog(t *testing.T) {
	r := rigOf(t)
	r.says(r.run([]string{"plan", "--lag", "1M"}, 0), "room for a drain unknown", "add --pack")
	r.run([]string{"plan", "--lag", "1M", "--json"}, 0, `"rows_room_bytes":null,"packs_room_bytes":null`)
	r.says(r.run([]string{"plan", "--lag", "1000", "--message-size", "1MiB"}, 0), "about 1.2 GiB as rows, at most 1.1 GiB as packs", "add --pack")
	require.NotContains(t, r.run([]string{"plan", "--lag", "999999", "--message-size", "300"}, 0), "--pack")
}

func TestWatchChecksItsPackFlagsAtTheStart(t *testing.T) {
	r := newBacklogRig(t, 1, compressible)
	r.run(r.on("watch", "--pack"), 2, "--protect-at")
	r.run(r.on("watch", "--protect-at", "60%", "--pack-to", "gs://bucket"), 2, "of no kind")
	r.says(r.run(r.on("watch", "--protect-at", "60%", "--pack-to", filepath.Join(t.TempDir(), "unmounted", "packs")), 1), "cannot take the copies")
}

func TestTheManualsQueriesSeeAPackedSpill(t *testing.T) {
	r := newBacklogRig(t, 1500, compressible)
	r.run(r.on("drain", "--pack"), 0)
	db := lo.Must(sql.Open("sqlite", r.path))
	defer db.Close()
	block := regexp.MustCompile("(?s)```sql\n(.*?);\\s*```").FindSubmatch(lo.Must(os.ReadFile("../../docs/reference/packs.md")))
	queries := strings.Split(string(block[1]), ";")
	require.Len(t, queries, 3)

	var topic string
	var number, staged, pending, packs, records, stored, oldest int64
	require.NoError(t, db.QueryRow(queries[0]).Scan(&topic, &number, &staged, &pending, new(int), new(int)))
	require.Equal(t, []any{r.topic, int64(1500), int64(1500)}, []any{topic, staged, pending})
	require.NoError(t, db.QueryRow(queries[1]).Scan(&topic, &number, &packs, &records, &stored, &oldest))
	require.EqualValues(t, 1500, records)
	require.Less(t, stored, int64(1500*100))
	require.ErrorIs(t, db.QueryRow(queries[2]).Scan(), sql.ErrNoRows)
}
