package evidence

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strconv"
	"strings"
	"time"

	"github.com/spillway/spillway/internal/concurrent"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/lag"
)

const (
	liveDumps   = 3
	toolTimeout = time.Minute
	// gcShare is the share of time in collections from which they are named as a cause.
	gcShare = 0.2
)

// Attach takes thread dumps of a running JVM, a second apart, and reads its heap
// use and GC time. Each dump stops the JVM for a moment.
func Attach(ctx context.Context, pid int) ([]Dump, lag.Finding, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	id := strconv.Itoa(pid)
	if err := checkJVM(ctx, pid); err != nil {
		return nil, lag.Finding{}, err
	}
	samples := make(chan string, 1)
	go func() {
		output, _ := jdkTool(ctx, "jstat", "-gc", "-t", id, "1000", "4") // The finding says so if this gave nothing.
		samples <- output
	}()
	var dumps []Dump
	for i := range liveDumps {
		if i > 0 {
			_ = concurrent.Sleep(ctx, time.Second) // The dump fails at the end of ctx.
		}
		output, err := jdkTool(ctx, "jcmd", id, "Thread.print", "-l")
		if err != nil {
			return nil, lag.Finding{}, fmt.Errorf("dump the threads of process %d: %w. Run this as the JVM's user, or send the JVM kill -3 and give its output to --threads", pid, err)
		}
		more, err := ParseDumps(strings.NewReader(output))
		if err != nil {
			return nil, lag.Finding{}, fmt.Errorf("read jcmd's answer for process %d: %w", pid, err)
		}
		dumps = append(dumps, more...)
	}
	flags, _ := jdkTool(ctx, "jcmd", id, "VM.flags") // Without them, the heap's limit is left out.
	return dumps, memory(<-samples, flags), ctx.Err()
}

// checkJVM guards other programs: jcmd attaches with SIGQUIT, which ends most of them, and takes 0 for every JVM.
func checkJVM(ctx context.Context, pid int) error {
	notJVM := fmt.Errorf("process %d is not a running JVM; jcmd -l lists those that are", pid)
	if pid <= 0 {
		return notJVM
	}
	if runtime.GOOS != "linux" {
		list, err := jdkTool(ctx, "jcmd", "-l")
		if err == nil && !strings.Contains("\n"+list, fmt.Sprintf("\n%d ", pid)) {
			return notJVM
		}
		return err
	}
	maps, err := os.ReadFile(fmt.Sprintf("/proc/%d/maps", pid))
	if errors.Is(err, fs.ErrPermission) {
		return fmt.Errorf("process %d is another user's; run this as that user", pid)
	}
	if !bytes.Contains(maps, []byte("/libjvm.so")) {
		return notJVM
	}
	return nil
}

func jdkTool(ctx context.Context, name string, args ...string) (string, error) {
	path, err := exec.LookPath(name)
	if home := os.Getenv("JAVA_HOME"); err != nil && home != "" {
		path, err = exec.LookPath(filepath.Join(home, "bin", name))
	}
	if err != nil {
		return "", fmt.Errorf("%s, which comes with a JDK, is neither on PATH nor in JAVA_HOME", name)
	}
	limited, cancel := context.WithTimeout(ctx, toolTimeout)
	defer cancel()
	cmd := exec.CommandContext(limited, path, append([]string{"-J-Xmx64m", "-J-XX:TieredStopAtLevel=1", "-J-Duser.language=en", "-J-Duser.country=US"}, args...)...)
	// These hold the application's agents and ports, which the tool would try to start too.
	cmd.Env = append(os.Environ(), "JAVA_TOOL_OPTIONS=", "_JAVA_OPTIONS=", "JDK_JAVA_OPTIONS=")
	output, err := cmd.CombinedOutput()
	switch {
	case err == nil:
		return string(output), nil
	case ctx.Err() != nil:
		return "", ctx.Err()
	case limited.Err() != nil:
		return "", fmt.Errorf("%s had no answer in %s", name, text.Duration(toolTimeout))
	}
	if why := toolFailure.Find(output); why != nil {
		return "", fmt.Errorf("%s: %s", name, text.Safe(text.Clip(string(why), 200)))
	}
	return "", fmt.Errorf("%s: %w", name, err)
}

var (
	toolFailure = regexp.MustCompile(`\w+Exception: [^\r\n]*`)
	maxHeap     = regexp.MustCompile(`-XX:MaxHeapSize=(\d{1,18})`)
)

// memory judges the output of jstat -gc -t and jcmd VM.flags.
func memory(samples, flags string) lag.Finding {
	f := lag.Finding{Cause: "jvm_memory", Weight: lag.WeightNote, Next: "Memory is not the cause."}
	rows := jstatRows(samples)
	if len(rows) < 2 || rows[len(rows)-1]["Timestamp"] <= rows[0]["Timestamp"] {
		f.Evidence = "Heap use and GC time could not be read: jstat gave no figures, as with -XX:-UsePerfData or -XX:+PerfDisableSharedMem."
		f.Next = "Look at the JVM's GC log, or its metrics."
		return f
	}
	first, last := rows[0], rows[len(rows)-1]
	seconds := last["Timestamp"] - first["Timestamp"]
	share := min(max(last["GCT"]-first["GCT"], 0)/seconds, 1)
	f.Evidence = "The heap holds " + text.Bytes(int64(last["S0U"]+last["S1U"]+last["EU"]+last["OU"])<<10)
	if m := maxHeap.FindStringSubmatch(flags); m != nil {
		limit, _ := strconv.ParseInt(m[1], 10, 64) // The pattern admits only what fits.
		f.Evidence += " of at most " + text.Bytes(limit)
	}
	f.Evidence += fmt.Sprintf(". GC took %.0f%% of the last %s, with %s; since the start it has taken %s.",
		share*100, text.Span(seconds), plural(int(last["FGC"]-first["FGC"]), "full collection"), text.Span(last["GCT"]))
	if share >= gcShare {
		// It ranks above the threads' findings, since collections stall threads wherever they are.
		f.Cause, f.Weight = "gc_pressure", lag.WeightCause+15
		f.Next = "Raise -Xmx, or hold less in memory: lower max.poll.records and fetch.max.bytes, and bound the application's queues. jcmd PID GC.class_histogram shows what fills the heap."
	}
	return f
}

func jstatRows(output string) (rows []map[string]float64) {
	var header []string
	for line := range strings.Lines(output) {
		words := strings.Fields(line)
		if len(words) > 0 && words[0] == "Timestamp" {
			header = words
		} else if len(header) > 0 && len(words) == len(header) {
			row := map[string]float64{}
			for i, word := range words {
				if n, err := strconv.ParseFloat(word, 64); err == nil && n >= 0 && n < 1e15 { // A collector shows - for what it lacks.
					row[header[i]] = n
				}
			}
			rows = append(rows, row)
		}
	}
	return rows
}
