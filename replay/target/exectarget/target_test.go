//go:build unix

package exectarget

import (
	"context"
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/record/jsonl"
	"github.com/spillway/spillway/internal/test/brokertest"
	"github.com/spillway/spillway/replay/target"
)

const ok = `echo '{"id":"orders:0:7","status":"ok"}'`

// program is a shell script, and the lines of its standard error.
type program struct {
	*Target
	mu   sync.Mutex
	said []string
}

func file(t *testing.T, content string, mode os.FileMode) string {
	path := filepath.Join(t.TempDir(), "a handler")
	require.NoError(t, os.WriteFile(path, []byte(content), mode))
	return "'" + path + "'"
}

func open(t *testing.T, command string) *program {
	p := &program{}
	var err error
	p.Target, err = New(Config{Command: command, Workers: 2, Stderr: func(line string) {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.said = append(p.said, line)
	}})
	return brokertest.Closing(t, p, err)
}

func script(t *testing.T, source string) *program { return open(t, "sh "+file(t, source, 0o600)) }

func delivery(value string) *target.Delivery {
	return &target.Delivery{Record: spillway.Record{Topic: "orders", Offset: 7, Timestamp: time.UnixMilli(1), Value: []byte(value)}, IdempotencyKey: "once"}
}

func (p *program) deliver(value string, within time.Duration) error {
	ctx, cancel := context.WithTimeout(context.Background(), within)
	defer cancel()
	return p.Deliver(ctx, delivery(value))
}

func TestRecordArrivesAsData(t *testing.T) {
	p := script(t, `while read -r line; do printf '%s\n' "$line" >&2; `+ok+`; done; printf 'bye\033' >&2`)
	const value = "$(exit 1)\n`exit 1`'\"\x00"
	require.NoError(t, p.deliver(value, time.Minute))
	require.NoError(t, p.Close())
	require.Len(t, p.said, 2)
	got, err := jsonl.ParseRecord([]byte(p.said[0]))
	require.NoError(t, err)
	assert.True(t, got.Equal(&delivery(value).Record), "%+v", got)
	assert.Contains(t, p.said[0], `"idempotency_key":"once"`)
	assert.Equal(t, `bye\x1b`, p.said[1])
}

func TestCopiesAreKeptAndBounded(t *testing.T) {
	p := script(t, "echo started >&2; while read -r line; do "+ok+"; done")
	var calls sync.WaitGroup
	for range 50 {
		calls.Go(func() { assert.NoError(t, p.deliver("x", time.Minute)) })
	}
	calls.Wait()
	require.NoError(t, p.Close())
	assert.Contains(t, []int{1, 2}, len(p.said))
}

func TestEachClass(t *testing.T) {
	for _, class := range []spillway.Class{spillway.Rejected, spillway.Failed, spillway.Unavailable, spillway.Misconfigured} {
		answer, _ := json.Marshal(map[string]any{"id": "orders:0:7", "status": class, "error": "no stock", "retry_after": 1.5})
		err := script(t, `read -r line; printf '\n%s\r\n' '`+string(answer)+"'").deliver("x", time.Minute)
		brokertest.RequireClass(t, class, err, "no stock")
		if class == spillway.Unavailable {
			var failure *spillway.Failure
			require.ErrorAs(t, err, &failure)
			assert.Equal(t, 1500*time.Millisecond, failure.RetryAfter)
		}
	}
}

func TestWrongPrograms(t *testing.T) {
	large := strings.Repeat("x", 1<<20) // More than a pipe holds.
	for source, want := range map[string]string{
		"echo 'syntax error' >&2; exit 2":                           "before it read a record (exit status 2; its last words: syntax error)",
		"head -n 1 >/dev/null":                                      "without an answer",
		"echo debug; sleep 600":                                     "printed `debug`",
		`echo '{"id":"orders:0:6","status":"ok"}'; sleep 600`:       "no answer for record orders:0:7",
		`echo '{"id":"orders:0:7"}'; sleep 600`:                     "status must be",
		"dd if=/dev/zero bs=1000 count=1000 2>/dev/null; sleep 600": "standard error",
	} {
		for _, value := range []string{"x", large} {
			brokertest.RequireClass(t, spillway.Misconfigured, script(t, source).deliver(value, time.Minute), want)
		}
	}
	brokertest.RequireClass(t, spillway.Misconfigured, open(t, "no-such-program --token s3cret").Check(t.Context()), "cannot start the program no-such-program: ")
	brokertest.RequireClass(t, spillway.Misconfigured, open(t, file(t, "#!/bin/sh\n", 0o600)).Check(t.Context()), "chmod +x")
	brokertest.RequireClass(t, spillway.Misconfigured, open(t, file(t, "#!/bin/sh\r\n", 0o700)).deliver("x", time.Minute), "CRLF")
}

func TestCrashAndHangCostOneCopy(t *testing.T) {
	p := script(t, `while read -r line; do case $line in
		*crash*) sleep 600 & echo boom >&2; exit 3;;
		*hang*) sleep 600;;
		*last*) `+ok+`; exit;;
	esac; `+ok+`; done`)
	brokertest.RequireClass(t, spillway.Failed, p.deliver("crash", time.Minute), "exit status 3; its last words: boom")
	require.NoError(t, p.deliver("x", time.Minute))
	brokertest.RequireClass(t, spillway.Unavailable, p.deliver("hang", 100*time.Millisecond), "no answer in time")
	require.NoError(t, p.deliver("last", time.Minute))
	require.NoError(t, p.deliver("x", time.Minute), "a copy that ends between records fails none")
}

func TestMissingFlush(t *testing.T) {
	p := open(t, `sed 's/.*/{"id":"orders:0:7","status":"ok"}/'`)
	brokertest.RequireClass(t, spillway.Misconfigured, p.deliver("x", time.Second), "Flush standard output")
}

func TestSplitCommand(t *testing.T) {
	words, err := splitCommand(` python3  "my \"a\".py" '' a\ b --x='$1 | 2'` + "\r\n")
	require.NoError(t, err)
	assert.Equal(t, []string{"python3", `my "a".py`, "", "a b", "--x=$1 | 2"}, words)
	for command, want := range map[string]string{" ": "name the program", "a | b": "no shell", "a 'b": "never closed", "A=/s3cret b": "export"} {
		_, err := splitCommand(command)
		assert.ErrorContains(t, err, want)
	}
}
