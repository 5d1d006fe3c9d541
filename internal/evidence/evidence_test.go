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

	"github.com/spillway/spillway/internal/text/properties"
	"github.com/spillway/spillway/lag"
)

func joins(format string, times int) (log string) {
	for i := range times {
		log += fmt.Sprintf(format+" INFO [Consumer groupId=shop] Successfully joined group with generation Generation{generationId=%[1]d}\n", i+1)
	}
	return log
}

var logs = map[string]string{
	"03:00:00 INFO max.poll.interval.ms = 300000 onError=skip":                                                                           "log_summary: In 1 line: 0 exceptions, 0 poll time-outs, 0 rebalances",
	"ERROR failed\njava.sql.SQLException: password=hunter2\n\tat shop.BadException.of(A.java:1)\nCaused by: java.net.ConnectException\n": "exceptions: The log names 1 exception: java.sql.SQLException (1). Their causes: java.net.ConnectException (1).",
	`{"level":"ERROR","stack":"shop.StockException: hunter2\n\tat shop.A.a(A.java:1)"}`:                                                  "exceptions: The log names 1 exception: shop.StockException (1).",
	"INFO up\r\njava.lang.OutOfMemoryError: Java heap space\r\n":                                                                         "out_of_memory: The log has 1 out-of-memory error, the last on line 2 of 2.",
	joins("2026-12-25 03:0%d:00", 5):                                                                                                     "rebalancing: The log has 5 rebalances, the last on line 5 of 5 (2026-12-25 03:05:00).",
	joins("2026-12-0%d 03:00:00", 5):                                                                                                     "log_summary: In 5 lines: 0 exceptions, 0 poll time-outs, 5 rebalances",
	strings.Repeat(joins("2026-12-25 03:0%d:00", 1), 8):                                                                                  "log_summary: In 8 lines: 0 exceptions, 0 poll time-outs, 1 rebalance,",
	"costTime=10\ncostTime: 20 ms\n{\"costTime\":30}\ncost_time=0.04s\ncostTime=50000us":                                                 "processing_time: costTime of 5 records: median 30ms, p90 50ms, p99 50ms, most 50ms. At the mean of 30ms, one thread handles at most 33.3/s",
	"costTime=5,000ms key=hunter2\ncostTime：5000, shop":                                                                                  "slow_processing: costTime of 2 records: median 5s",
	"INFO " + strings.Repeat("x", 3*maxLine) + "\ncostTime=7":                                                                            "processing_time: costTime of 1 record: median 7ms",
}

func TestLog(t *testing.T) {
	for input, want := range logs {
		log, err := ParseLog(strings.NewReader(input))
		if err != nil {
			t.Fatalf("%.200s: %v", input, err)
		}
		wantFirst(t, input, log.Findings(), nil, want)
	}
}

func FuzzLog(f *testing.F) {
	for input := range logs {
		f.Add(input[:min(len(input), 1000)])
	}
	f.Fuzz(func(t *testing.T, input string) {
		if log, err := ParseLog(strings.NewReader(input)); err == nil {
			wantPrintable(t, log.Findings())
			if log.Cost() < 0 {
				t.Errorf("a cost of %v", log.Cost())
			}
		}
	})
}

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

var configs = map[string]string{
	"group.id=shop\nssl.key.password=hunter2":                      "The poll, fetch and session settings look sound.",
	"max.poll.records=5000":                                        "max.poll.records=5000 and max.poll.interval.ms=300000 leave 60ms for each record.",
	"spring.kafka.consumer.fetch-min-size=1MB":                     "fetch.min.bytes=1000000 makes",
	"spring.kafka.consumer.properties[session.timeout.ms]=6000":    "With session.timeout.ms=6000",
	"session.timeout.ms=6000\ngroup.protocol=consumer":             "The poll, fetch and session settings look sound.",
	"KAFKA_SESSION_TIMEOUT_MS=600000":                              "With session.timeout.ms=600000, the partitions",
	"partition.assignment.strategy=org.apache.kafka.RangeAssignor": "partition.assignment.strategy names no cooperative",
	"max.poll.records=${hunter2}":                                  "Not checked, since the value is no number that the client takes: max.poll.records.",
	"max.poll.records=0":                                           "Not checked",
}

func parseConfig(content string) (*Config, error) {
	settings, err := properties.Parse(content)
	if err != nil {
		return nil, err
	}
	return ParseConfig(settings)
}

func TestConfig(t *testing.T) {
	for content, want := range configs {
		c, err := parseConfig(content)
		if err != nil {
			t.Fatalf("%s: %v", content, err)
		}
		wantFirst(t, content, c.Findings(0), nil, "consumer_config: "+want)
	}
	c, _ := parseConfig("group.id=shop")
	if got := all(c.Findings(5 * time.Second)); !strings.Contains(got, "Set max.poll.records to 30 or less") {
		t.Errorf("at 5 s a record: %s", got)
	}
	for _, content := range []string{"", "server.port=80", "a.max.poll.records=1\nb.max.poll.records=2"} {
		if _, err := parseConfig(content); err == nil {
			t.Errorf("%q was accepted", content)
		}
	}
}

func FuzzConfig(f *testing.F) {
	for content := range configs {
		f.Add(content, int64(time.Second))
	}
	f.Fuzz(func(t *testing.T, content string, cost int64) {
		if c, err := parseConfig(content); err == nil {
			wantPrintable(t, c.Findings(time.Duration(cost)))
		}
	})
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

func TestALongLogIsReadWholeWithAnyLineEnd(t *testing.T) {
	for _, end := range []string{"\n", "\r\n", "\r"} {
		log, err := ParseLog(strings.NewReader(strings.Repeat("INFO costTime=5"+end, 5000)))
		require.NoError(t, err)
		if log.lines != 5000 || len(log.costs) != 5000 {
			t.Errorf("with %q: %d lines and %d costs, want 5000 of each", end, log.lines, len(log.costs))
		}
	}
}
