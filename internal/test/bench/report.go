package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"runtime"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/spillway/spillway/internal/text"
)

// results holds the latest result of each row, by its name.
type results map[string]rowResult

type rowResult struct {
	// Setting describes the machine, the servers and the flags.
	Setting string   `json:"setting"`
	Seconds float64  `json:"seconds"`
	Entries []*entry `json:"contenders"`
}

type entry struct {
	Name    string   `json:"name"`
	Setting string   `json:"setting,omitempty"`
	Data    string   `json:"data"`
	Samples []sample `json:"runs"`
	// Outrun means that another setting was faster in the first round.
	Outrun bool   `json:"outrun,omitempty"`
	NotRun string `json:"not_run,omitempty"`
	Failed string `json:"failed,omitempty"`
}

func (e *entry) label() string {
	if e.Setting == "" {
		return e.Name
	}
	return e.Name + " (" + e.Setting + ")"
}

func loadResults(path string) (results, error) {
	all := results{}
	file, err := os.ReadFile(path)
	if err == nil {
		err = json.Unmarshal(file, &all)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("read %s: %w; remove it to start afresh", path, err)
	}
	return all, nil
}

func (all results) save(path string) error {
	file, err := json.MarshalIndent(all, "", " ")
	if err != nil {
		return err
	}
	return os.WriteFile(path, file, 0o644)
}

func (b *bench) setting(ctx context.Context) (string, error) {
	conn, err := pgx.Connect(ctx, b.Postgres)
	if err != nil {
		return "", err
	}
	defer conn.Close(ctx)
	var version, settings string
	err = conn.QueryRow(ctx, `SELECT split_part(current_setting('server_version'), ' ', 1), string_agg(name || '=' || current_setting(name), ', ')
		FROM unnest('{fsync,synchronous_commit,full_page_writes,shared_buffers,max_wal_size}'::text[]) name`).Scan(&version, &settings)
	setting := fmt.Sprintf("%d cores of %s, %.0f GiB, %s %s/%s. Kafka %s. PostgreSQL %s with %s.", runtime.NumCPU(), procField("cpuinfo", "model name"),
		float64(leadingNumber([]byte(procField("meminfo", "MemTotal"))))/(1<<20), runtime.Version(), runtime.GOOS, runtime.GOARCH, kafkaVersion, version, settings)
	if b.scale != 1 {
		setting += fmt.Sprintf(" **At %g times the stated size.**", b.scale)
	}
	if b.profiles != "" {
		setting += " With the CPU profiler on."
	}
	return setting + "\n", err
}

func rounded(f float64) string { return text.Count(int64(math.Round(f))) }

func (r row) markdown(result rowResult) string {
	var out strings.Builder
	fmt.Fprintf(&out, "### %s\n\n| Contender | Records | Runs | Records/s (lowest to highest) | Steady | Seconds | CPU s | Peak MB |\n|---|--:|--:|--:|--:|--:|--:|--:|\n", r.title)
	for _, e := range result.Entries {
		fmt.Fprintf(&out, "| %s | %s | %d | ", e.label(), e.Data, len(e.Samples))
		if len(e.Samples) == 0 {
			why := "not run: " + e.NotRun
			if e.Failed != "" {
				why = "**failed**: " + e.Failed
			}
			fmt.Fprintf(&out, "%s | | | | |\n", strings.ReplaceAll(why, "|", `\|`))
			continue
		}
		median := func(figure func(sample) float64) float64 { return spreadOf(e.Samples, figure).median }
		var rate, steady string
		if s := spreadOf(e.Samples, sample.rate); s.high > 0 {
			rate = fmt.Sprintf("%s (%s to %s)", rounded(s.median), rounded(s.low), rounded(s.high))
		}
		if s := median(func(s sample) float64 { return s.Steady }); s > 0 {
			steady = rounded(s)
		}
		fmt.Fprintf(&out, "%s | %s | %.2f | %.1f | %.0f |\n", rate, steady, median(sample.seconds), median(func(s sample) float64 { return s.CPU }), median(megabytes))
	}
	fmt.Fprintf(&out, "\n`-only %s` took %.0f s.\n", r.name, result.Seconds)
	return out.String()
}

// verdicts is the table of the rows' targets, met or missed.
func verdicts(all results, rows ...row) string {
	var out strings.Builder
	out.WriteString("| Work | Against | Target | Measured | |\n|---|---|---|---|---|\n")
	for _, r := range rows {
		title := r.title
		if strings.Contains(all[r.name].Setting, "times the stated size") {
			title += " (at another size)"
		}
		for _, judge := range r.targets {
			fmt.Fprintf(&out, "| %s | %s |\n", title, judge(all[r.name]).cells(all[r.name]))
			title = ""
		}
	}
	return out.String()
}

// markdown states the setting again wherever it differs from that of the row before.
func (b *bench) markdown(all results) string {
	out, setting := verdicts(all, b.rows()...), ""
	for _, r := range b.rows() {
		result, ran := all[r.name]
		if !ran {
			continue
		}
		if result.Setting != setting {
			setting = result.Setting
			out += "\nWhat follows ran on " + setting
		}
		out += "\n" + r.markdown(result)
	}
	return out
}

// writePage replaces all that follows the page's Results heading.
func (b *bench) writePage(all results) error {
	if b.page == "" {
		return nil
	}
	const heading = "\n## Results\n"
	page, err := os.ReadFile(b.page)
	if err != nil {
		return err
	}
	method, _, _ := strings.Cut(string(page), heading)
	return os.WriteFile(b.page, []byte(method+heading+"\n"+b.markdown(all)), 0o644)
}
