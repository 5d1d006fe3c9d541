package evidence

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway/lag"
)

func TestFilesOfAnotherKind(t *testing.T) {
	dir := t.TempDir()
	file := func(name, content string, size int64) string {
		path := filepath.Join(dir, name)
		if err := os.WriteFile(path, []byte(content), 0o600); err != nil || os.Truncate(path, max(size, int64(len(content)))) != nil {
			t.Fatal("cannot write ", path)
		}
		return path
	}
	for path, want := range map[string][2]string{
		dir:                                {"folder", "folder"},
		file("big", "", maxSize+1):         {"limit of 256 MiB", "limit of 256 MiB"},
		file("gz", "\x1f\x8b\x08\x00", 99): {"binary", "binary"},
		file("csv", "a,b\nhunter2,2", 0):   {"no Java thread dump", "does not look like a log"},
	} {
		_, errDump := ReadFile(t.Context(), path, nil, ParseDumps)
		_, errLog := ReadFile(t.Context(), path, nil, ParseLog)
		for i, err := range []error{errDump, errLog} {
			if err == nil || !strings.Contains(err.Error(), want[i]) || !strings.Contains(err.Error(), path) || strings.Contains(err.Error(), "hunter2") {
				t.Errorf("%s: got %v, want %q", path, err, want[i])
			}
		}
	}
}

const jstat = "Timestamp S0U EU OU FGC GCT\n10.0 - 1024.0 1024.0 0 1.0\n12.0 - 1024.0 2048.0 3 %s\n"

func TestMemory(t *testing.T) {
	for samples, want := range map[string]string{
		fmt.Sprintf(jstat, "1.02"): "jvm_memory: The heap holds 3 MiB of at most 4 MiB. GC took 1% of the last 2 s",
		fmt.Sprintf(jstat, "2.0"):  "gc_pressure: The heap holds 3 MiB of at most 4 MiB. GC took 50% of the last 2 s, with 3 full collections",
		"1 not found":              "jvm_memory: Heap use and GC time could not be read",
	} {
		wantFirst(t, samples, []lag.Finding{memory(samples, "-XX:MaxHeapSize=4194304")}, nil, want)
	}
}

func FuzzMemory(f *testing.F) {
	f.Add(fmt.Sprintf(jstat, "2.0"))
	f.Fuzz(func(t *testing.T, samples string) {
		if got := memory(samples, samples).Evidence; strings.Contains(got, "NaN") || strings.Contains(got, "Inf") {
			t.Error(got)
		}
	})
}

func TestProbe(t *testing.T) {
	t.Parallel()
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch r.URL.Path {
		case "/slow":
			time.Sleep(slow)
		case "/down":
			http.Error(w, "hunter2", http.StatusServiceUnavailable)
		case "/moved":
			http.Redirect(w, r, "/down", http.StatusFound)
		case "/hung":
			<-r.Context().Done()
		case "/broken":
			panic(http.ErrAbortHandler)
		}
	}))
	defer server.Close()
	for _, c := range []struct {
		path, cause, evidence string
		timeout               time.Duration
	}{
		{"/slow", "slow_dependency", "one thread handles at most", time.Minute},
		{"/down", "dependency_failing", "6 of 6 calls", time.Minute},
		{"/moved", "", "it answered HTTP 302", time.Minute},
		{"/hung", "dependency_failing", "no answer in 100ms", 100 * time.Millisecond},
		{"/broken", "dependency_failing", "the connection broke", time.Minute},
	} {
		u, err := ParseProbe(strings.Replace(server.URL, "//", "//ann:hunter2@", 1) + c.path + "?token=hunter2")
		require.NoError(t, err)
		f, _, err := Probe(t.Context(), u, c.timeout)
		wantFirst(t, c.path, []lag.Finding{f}, err, c.cause)
		if !strings.Contains(f.Evidence, c.evidence) {
			t.Errorf("%s: want %q in %s", c.path, c.evidence, f.Evidence)
		}
	}
	for _, address := range []string{"inventory:8080", "postgres://ann:hunter2@db", "http://ann:hunter2", "http://ann:12/hunter2@inventory", "http:///x"} {
		if _, err := ParseProbe(address); err == nil || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s: %v", address, err)
		}
	}
}
