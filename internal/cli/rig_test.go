package cli

import (
	"context"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/internal/test/brokertest"
	"github.com/spillway/spillway/internal/test/storetest"
	"github.com/spillway/spillway/internal/test/testserver"
	"github.com/spillway/spillway/staging"
)

func run(ctx context.Context, args []string, stdin io.Reader, stdout, stderr io.Writer) int {
	return newApp(args, stdin, stdout, stderr).run(ctx)
}

// unwrapped returns an output in one line, so that a match does not depend on where lines break.
func unwrapped(output string) string { return strings.Join(strings.Fields(output), " ") }

// tempFile returns the path of a new file with this content.
func tempFile(t *testing.T, name, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	require.NoError(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

// storeRig is a store, and a file to deliver to.
type storeRig struct {
	t        *testing.T
	path, to string
	store    *staging.Store
	spill    *store.Spill
}

// rigOf returns a store with these records pending in a spill called orders. Without records it has no spill.
func rigOf(t *testing.T, records ...spillway.Record) *storeRig {
	t.Parallel()
	r := &storeRig{t: t, to: "file:" + filepath.Join(t.TempDir(), "out.jsonl")}
	r.store, r.path = brokertest.StoreFile(t)
	if len(records) > 0 {
		r.spill = storetest.Pending(t, r.store, "orders", records...)
	}
	return r
}

func newStoreRig(t *testing.T) *storeRig { return rigOf(t, storetest.Orders(0, 0, 10)...) }

// streams runs a command, checks its exit code and that it says each of the words, and returns what it printed.
func (r *storeRig) streams(args []string, code int, words ...string) (stdout, all string) {
	r.t.Helper()
	var out, errOut strings.Builder
	got := run(r.t.Context(), append(args, "--store", r.path), strings.NewReader(""), &out, &errOut)
	all = out.String() + errOut.String()
	r.t.Logf("%q\n%s", args, all)
	require.Equal(r.t, code, got, "the exit code")
	for _, w := range words {
		require.Contains(r.t, all, w)
	}
	return out.String(), all
}

// run is streams with standard output and standard error as one.
func (r *storeRig) run(args []string, code int, words ...string) string {
	r.t.Helper()
	_, all := r.streams(args, code, words...)
	return all
}

// says fails the test unless an output has each of the phrases, however its lines are folded.
func (r *storeRig) says(output string, phrases ...string) {
	r.t.Helper()
	for _, phrase := range phrases {
		require.Contains(r.t, unwrapped(output), phrase)
	}
}

// degrade has the fallback take the record at an offset.
func (r *storeRig) degrade(offset int64) {
	w := storetest.Replayer(r.t, r.spill)
	defer w.Leave()
	at := store.Ref{Part: storetest.Partitions(r.t, r.spill)[0].ID, Offset: offset}
	require.NoError(r.t, w.Settle(r.t.Context(), []store.Outcome{{Ref: at, State: spillway.Degraded}}, 0))
}

func recordsIn(t *testing.T, k *testserver.KafkaServer, topic string) int64 {
	t.Helper()
	ends, err := k.Admin(t).ListEndOffsets(t.Context(), topic)
	require.NoError(t, err)
	return ends[topic][0].Offset
}
