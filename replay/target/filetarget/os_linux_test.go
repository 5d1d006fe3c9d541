package filetarget

import (
	"context"
	"io"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/test/brokertest"
)

func TestFullDisk(t *testing.T) {
	batch, _ := records(1, 0)
	to := newTarget(t, "/dev/full")
	require.NoError(t, to.Deliver(t.Context(), batch[0]))
	for range 2 {
		brokertest.RequireClass(t, spillway.Misconfigured, to.Sync(t.Context()), "no space left")
	}
}

func TestDeletedFileIsNotDelivered(t *testing.T) {
	path := filepath.Join(t.TempDir(), "out.jsonl")
	batch, _ := records(1, 0)
	to := newTarget(t, path)
	require.NoError(t, to.Deliver(t.Context(), batch[0]))
	require.NoError(t, os.Remove(path))
	brokertest.RequireClass(t, spillway.Misconfigured, to.Sync(t.Context()), "deleted")
}

func TestNamedPipe(t *testing.T) {
	path := filepath.Join(t.TempDir(), "pipe")
	require.NoError(t, unix.Mkfifo(path, 0o600))
	batch, lines := records(1000, 1000)
	to := newTarget(t, path)
	require.NoError(t, to.Check(t.Context()))
	err := to.Deliver(t.Context(), batch[0])
	brokertest.RequireClass(t, spillway.Unavailable, err, "nothing is reading")

	reader, err := os.OpenFile(path, os.O_RDONLY|unix.O_NONBLOCK, 0)
	require.NoError(t, err)
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	errs := to.DeliverBatch(ctx, batch)
	taken := slices.IndexFunc(errs, func(err error) bool { return err != nil })
	require.Positive(t, taken)
	require.Equal(t, spillway.Unavailable, spillway.ClassOf(errs[taken]))
	require.Error(t, to.Sync(ctx))

	read := make(chan []byte)
	go func() {
		b, _ := io.ReadAll(reader)
		_ = reader.Close()
		read <- b
	}()
	require.Nil(t, to.DeliverBatch(t.Context(), batch[taken:]))
	require.NoError(t, to.Sync(t.Context()))
	require.NoError(t, to.Close())
	assert.True(t, lines == string(<-read), "each record once, in order")
}

func redirectStdout(t *testing.T, f *os.File) {
	stdout := os.Stdout
	os.Stdout = f
	t.Cleanup(func() {
		os.Stdout = stdout
		assert.NoError(t, f.Close(), "the target must leave it open")
	})
}

func TestStandardOutputWhoseReaderLeaves(t *testing.T) {
	reader, writer, err := os.Pipe()
	require.NoError(t, err)
	redirectStdout(t, writer)
	batch, line := records(1, 0)
	to := newTarget(t, "/dev/stdout")
	require.NoError(t, to.Deliver(t.Context(), batch[0]))
	require.NoError(t, to.Sync(t.Context()))
	got := make([]byte, len(line))
	_, err = io.ReadFull(reader, got)
	require.NoError(t, err)
	assert.Equal(t, line, string(got))

	require.NoError(t, reader.Close())
	require.NoError(t, to.Deliver(t.Context(), batch[0]))
	brokertest.RequireClass(t, spillway.Misconfigured, to.Sync(t.Context()), "broken pipe")
}

func TestStandardOutputSharesItsPosition(t *testing.T) {
	f, err := os.Create(filepath.Join(t.TempDir(), "out"))
	require.NoError(t, err)
	redirectStdout(t, f)
	batch, line := records(1, 0)
	to := newTarget(t, "/dev/stdout")
	require.NoError(t, to.Deliver(t.Context(), batch[0]))
	require.NoError(t, to.Close())
	_, err = f.WriteString("done\n")
	require.NoError(t, err)
	assert.Equal(t, line+"done\n", content(t, f.Name()))
}
