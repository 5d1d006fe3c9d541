//go:build unix

package e2e

import (
	"bufio"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/spillway/spillway/dlq"
)

func TestDeskStaysQuickAndBounded(t *testing.T) {
	t.Parallel()
	onEachStore(t, func(t *testing.T, s store) {
		letters := sized[int64](6000, 1_000_000)
		sh := newShell(t)
		sh.env = append(sh.env, "SPILLWAY_STORE="+s.address)
		writeExport(t, filepath.Join(sh.dir, "in.jsonl"), letters)
		run := func(within time.Duration, out any, args ...string) {
			t.Helper()
			p := sh.run(0, append([]string{"dlq", "--json"}, args...)...)
			p.decode(out)
			cpu := p.cmd.ProcessState.UserTime() + p.cmd.ProcessState.SystemTime()
			t.Logf("%s: %.2f s, %.2f s of CPU, peak RSS %d MiB", strings.Join(args, " "), p.took.Seconds(), cpu.Seconds(), p.peakRSS>>20)
			if p.peakRSS >= memoryLimit || *full && (within > 0 && p.took > within || within == 0 && p.peakRSS == 0) {
				t.Errorf("%s: want under %d MiB and %s", args[0], memoryLimit>>20, within)
			}
		}
		var out struct {
			Import dlq.Imported
			Change dlq.Result
			States states
		}
		var page dlq.Page
		var sum dlq.Summary
		var exported dlq.Exported
		run(0, &out, "import", "in.jsonl")
		run(time.Second, &page, "list")
		run(5*time.Second, &sum, "summary")
		if out.Import.Letters != letters || len(page.Letters) != 100 || page.Total != letters || sum.Count != letters || len(sum.Causes) != 3 || sum.Causes[2].Count != 1 {
			t.Fatalf("imported %d, listed %d of %d, and grouped as %+v", out.Import.Letters, len(page.Letters), page.Total, sum)
		}
		if run(time.Minute, &page, "list", "--cause", sum.Causes[2].ID); len(page.Letters) != 1 {
			t.Fatalf("the rare cause has %d letters, want 1", len(page.Letters))
		}
		run(0, &exported, "export", "--out", "out.jsonl")
		run(0, &out, "redrive", "--all")
		if exported.Letters != letters || out.Change.Letters != letters {
			t.Fatalf("exported %d and redrove %d, want %d", exported.Letters, out.Change.Letters, letters)
		}
	})
}

// writeExport writes letters of 300 bytes, with two common causes, and a third that only the last has.
func writeExport(t *testing.T, path string, letters int64) {
	f, err := os.Create(path)
	must(t, err)
	w, padding := bufio.NewWriter(f), strings.Repeat("x", 270)
	for i := range letters {
		message := fmt.Sprintf([]string{"HTTP 422: no sku %d", "HTTP 500: order %d is locked"}[i/partitions%2], i)
		if i == letters-1 {
			message = "HTTP 410: gone"
		}
		fmt.Fprintf(w, `{"topic":"orders","partition":%d,"offset":%d,"timestamp":"2026-12-25T03:00:00.000Z","key":"k%d","value":"{\"n\":%[3]d,\"pad\":\"%s\"}",`+
			`"dead_letter":{"class":"rejected","error":"%s","attempts":1,"first_at":"2026-12-25T03:00:01Z","last_at":"2026-12-25T03:00:01Z"}}`+"\n",
			i%partitions, i/partitions, i, padding, message)
	}
	must(t, w.Flush())
	must(t, f.Close())
}
