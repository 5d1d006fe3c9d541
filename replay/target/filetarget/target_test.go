package filetarget

import (
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/record/jsonl"
	"github.com/spillway/spillway/internal/test/brokertest"
	"github.com/spillway/spillway/replay/target"
)

func newTarget(t *testing.T, path string) *Target {
	to, err := New(path)
	require.NoError(t, err)
	t.Cleanup(func() { _ = to.Close() })
	return to
}

// records returns n deliveries, and the lines that they should become.
func records(n, size int) (batch []*target.Delivery, lines string) {
	var b []byte
	for i := range n {
		d := &target.Delivery{Record: spillway.Record{
			Topic: "orders", Partition: 12, Offset: int64(100 + i), Key: []byte{0xff},
			Value: []byte(`{"a":"}\` + strings.Repeat("x", size)), Headers: []spillway.Header{{Key: "h"}},
		}}
		batch, b = append(batch, d), append(jsonl.AppendRecord(b, &d.Record), '\n')
	}
	return batch, string(b)
}

func content(t *testing.T, path string) string {
	b, err := os.ReadFile(path)
	require.NoError(t, err)
	return string(b)
}

func TestAppendsInOrder(t *testing.T) {
	path := filepath.Join(t.TempDir(), "out.jsonl")
	batch, lines := records(1000, 1000)
	to := newTarget(t, path)
	require.NoError(t, to.Check(t.Context()))
	require.NoError(t, to.Sync(t.Context()))
	require.NoFileExists(t, path)

	require.Nil(t, to.DeliverBatch(t.Context(), batch))
	require.NoError(t, to.Sync(t.Context()))
	require.True(t, lines == content(t, path))
	require.Nil(t, to.DeliverBatch(t.Context(), batch))
	require.NoError(t, to.Close())
	require.True(t, lines+lines == content(t, path))
	brokertest.RequireClass(t, spillway.Misconfigured, to.Deliver(t.Context(), batch[0]), "closed")
	require.NoError(t, to.Close())
}

// afterAppending returns what a file that held before holds in front of a new line.
func afterAppending(t *testing.T, path, before string) string {
	require.NoError(t, os.WriteFile(path, []byte(before), 0o600))
	_, line := records(1, 0)
	out, err := open(path)
	require.NoError(t, err)
	require.NoError(t, out.write([]byte(line)))
	require.NoError(t, out.close())
	kept, ok := strings.CutSuffix(content(t, path), line)
	require.True(t, ok)
	return kept
}

func TestTornLineOfOursIsRemoved(t *testing.T) {
	path := filepath.Join(t.TempDir(), "out.jsonl")
	_, line := records(1, 0)
	for cut := range len(line) - 1 {
		require.Equal(t, line, afterAppending(t, path, line+line[:cut]), "cut at %d", cut)
	}
	_, large := records(1, 300_000)
	assert.Empty(t, afterAppending(t, path, large[:200_000]))
	assert.Equal(t, line, afterAppending(t, path, line+line[:150]+"\x00\x00\x00"))
}

func TestAnyOtherLastLineIsKept(t *testing.T) {
	path := filepath.Join(t.TempDir(), "out.jsonl")
	_, line := records(1, 0)
	whole := strings.TrimSuffix(line, "\n")
	for _, before := range []string{
		"notes", whole, line + whole + " # checked", line + "notes", line + `{"id":"a:1:2"}`, line + `{"id":"a","b`, `{"id":"a`, "{}\n" + `{"id":"a`,
	} {
		assert.Equal(t, before+"\n", afterAppending(t, path, before))
	}
}

func TestCheckNamesTheCause(t *testing.T) {
	folder := t.TempDir()
	store := filepath.Join(folder, "spillway.db")
	require.NoError(t, os.WriteFile(store, []byte("SQLite format 3\x00"), 0o600))
	batch, _ := records(1, 0)
	for path, want := range map[string]string{
		folder: "it is a folder", filepath.Join(folder, "missing", "out"): "there is no folder", store: "binary",
	} {
		brokertest.RequireClass(t, spillway.Misconfigured, newTarget(t, path).Check(t.Context()), want)
		brokertest.RequireClass(t, spillway.Misconfigured, newTarget(t, path).Deliver(t.Context(), batch[0]), want)
	}
	assert.Equal(t, "SQLite format 3\x00", content(t, store))
	_, err := New("")
	assert.ErrorContains(t, err, "no path")
}

func TestFailedWriteIsNeverForgotten(t *testing.T) {
	path := filepath.Join(t.TempDir(), "out.jsonl")
	batch, _ := records(1000, 1000)
	to := newTarget(t, path)
	require.NoError(t, to.Deliver(t.Context(), batch[0]))
	writable := to.out.file
	readOnly, err := os.Open(path)
	require.NoError(t, err)

	to.out.file = readOnly
	errs := to.DeliverBatch(t.Context(), batch)
	require.Len(t, errs, len(batch))
	for _, err := range errs {
		brokertest.RequireClass(t, spillway.Misconfigured, err, "run the same command again")
	}

	to.out.file = writable
	require.NoError(t, readOnly.Close())
	brokertest.RequireClass(t, spillway.Misconfigured, to.Sync(t.Context()), "out.jsonl")
	brokertest.RequireClass(t, spillway.Misconfigured, to.Deliver(t.Context(), batch[0]), "out.jsonl")
	brokertest.RequireClass(t, spillway.Misconfigured, to.Close(), "out.jsonl")
}

func TestTwoReplaysShareAFile(t *testing.T) {
	path := filepath.Join(t.TempDir(), "out.jsonl")
	batch, lines := records(1000, 5000)
	var wg sync.WaitGroup
	for range 2 {
		wg.Go(func() {
			to := newTarget(t, path)
			assert.Nil(t, to.DeliverBatch(t.Context(), batch))
			assert.NoError(t, to.Close())
		})
	}
	wg.Wait()
	seen := map[string]int{}
	for line := range strings.Lines(content(t, path)) {
		seen[line]++
	}
	require.Len(t, seen, len(batch))
	for line := range strings.Lines(lines) {
		require.Equal(t, 2, seen[line])
	}
}
