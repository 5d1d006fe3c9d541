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
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/samber/lo"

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
	// Outrun means that another setting counts.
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

// statedSize is in the setting of a result that is of another size.
const statedSize = "the stated size"

func (b *bench) setting(ctx context.Context, r row) (string, error) {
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
		setting += fmt.Sprintf(" **At %g times %s.**", b.scale, statedSize)
	} else if r.resized {
		setting += " **Not at " + statedSize + ".**"
	}
	if b.profiles != "" {
		setting += " With the CPU profiler on."
	}
	return setting + "\n", err
}

func rounded(f float64) string { return text.Count(int64(math.Round(f))) }

func (r row) markdown(result rowResult) string {
	var out strings.Builder
	hasRoom := slices.ContainsFunc(result.Entries, func(e *entry) bool { return len(e.Samples) > 0 && e.Samples[0].Room > 0 })
	ifRoom := func(cell string) string { return lo.Ternary(hasRoom, cell, "") }
	fmt.Fprintf(&out, "%s%s\n\n| Contender | Records | Runs | Records/s (lowest to highest) | Steady | Seconds | CPU s | Peak MB |%s\n|---|--:|--:|--:|--:|--:|--:|--:|%s\n",
		tableLead, r.title, ifRoom(" Room MB |"), ifRoom("--:|"))
	for _, e := range result.Entries {
		fmt.Fprintf(&out, "| %s | %s | %d | ", e.label(), e.Data, len(e.Samples))
		if len(e.Samples) == 0 {
			why := "not run: " + e.NotRun
			if e.Failed != "" {
				why = "**failed**: " + e.Failed
			}
			fmt.Fprintf(&out, "%s | | | | |%s\n", strings.ReplaceAll(why, "|", `\|`), ifRoom(" |"))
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
		room := " |"
		if size := median(sample.roomMegabytes); size > 0 {
			room = " " + rounded(size) + " |"
		}
		fmt.Fprintf(&out, "%s | %s | %.2f | %.1f | %.0f |%s\n", rate, steady, median(sample.seconds), median(func(s sample) float64 { return s.CPU }), median(megabytes), ifRoom(room))
	}
	fmt.Fprintf(&out, "\n`-only %s` took %.0f s.\n", r.name, result.Seconds)
	return out.String()
}

// summary returns the lines of a row's targets, met or missed.
func (r row) summary(result rowResult) (lines string) {
	title := r.title
	if strings.Contains(result.Setting, statedSize) {
		title += anotherSize
	}
	for _, judge := range r.targets {
		lines += fmt.Sprintf("| %s | %s |\n", title, judge(result).cells(result))
		title = ""
	}
	return lines
}

// verdicts is the table of the rows' targets.
func verdicts(all results, rows ...row) string {
	out := summaryHead
	for _, r := range rows {
		out += r.summary(all[r.name])
	}
	return out
}
