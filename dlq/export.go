package dlq

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/record/jsonl"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/internal/text"
)

// ExportOptions says which dead letters to write, and how.
type ExportOptions struct {
	Filter
	// CSV writes a table to read in a spreadsheet, where otherwise it is JSON Lines, which [ImportFile] reads.
	CSV bool
	// Progress, if set, is called now and then with the count so far.
	Progress func(letters int64)
}

// Exported is what an export has written.
type Exported struct {
	Letters int64 `json:"letters"`
	// Holds counts the records that wait behind them, which are not in the export.
	Holds   int64   `json:"holds"`
	Skipped Skipped `json:"skipped,omitzero"`
	// Missing are the letters that were left out because their records have been deleted.
	Missing Skipped `json:"missing,omitzero"`
}

// letterJSON is the field dead_letter of a line, beside those of its record.
type letterJSON struct {
	Class    spillway.Class  `json:"class"`
	Error    string          `json:"error"`
	Cause    string          `json:"cause"`
	CauseID  string          `json:"cause_id"`
	Attempts int             `json:"attempts"`
	First    time.Time       `json:"first_at"`
	Last     time.Time       `json:"last_at"`
	History  []store.Attempt `json:"history"`
	// Correction is nil for a letter that has none.
	Correction *jsonl.Correction `json:"correction,omitempty"`
}

// Export writes the letters that are neither redriven nor discarded, in order of ID. It changes nothing.
func (d *Desk) Export(ctx context.Context, to io.Writer, opts ExportOptions) (done Exported, err error) {
	if err := opts.Validate(); err != nil {
		return done, err
	}
	snap, err := d.spill.Snapshot(ctx)
	if err != nil {
		return done, err
	}
	w := bufio.NewWriterSize(to, 256<<10)
	if opts.CSV {
		if _, err := w.WriteString(csvHeader); err != nil {
			return done, err
		}
	}
	var line []byte
	err = d.scan(ctx, snap.Partitions, spillway.ID{}, opts.Filter, &done.Skipped, func(p *store.Partition, letters []*store.Letter) (bool, error) {
		holds, err := d.spill.HeldCounts(ctx, p.ID, store.OffsetsOf(letters))
		if err != nil {
			return false, err
		}
		if opts.Progress != nil {
			opts.Progress(done.Letters)
		}
		return true, d.eachRecord(ctx, p, letters, func(l *store.Letter, r *spillway.Record) (err error) {
			if r == nil {
				return done.Missing.note(idOf(p, l.Offset), errNoRecord)
			}
			if opts.CSV {
				line, err = d.appendRow(ctx, line[:0], newLetter(p, l, holds[l.Offset]), current(p, l, r))
			} else {
				line, err = appendLine(line[:0], l, r)
			}
			if err == nil {
				_, err = w.Write(line)
				done.Letters, done.Holds = done.Letters+1, done.Holds+holds[l.Offset]
			}
			return err
		})
	})
	if err != nil {
		return done, err
	}
	return done, w.Flush()
}

func appendLine(line []byte, l *store.Letter, r *spillway.Record) ([]byte, error) {
	about := letterJSON{l.Class, l.Error, l.Cause, causeName(store.CauseID(l.Cause)), l.Attempts, l.First, l.Last, l.History, nil}
	if l.Correction > 0 {
		about.Correction = &jsonl.Correction{Number: l.Correction, Value: l.Corrected}
	}
	b, err := json.Marshal(about)
	line = jsonl.AppendRecord(line, r)
	line = append(append(line[:len(line)-1], `,"dead_letter":`...), b...)
	return append(line, "}\n"...), err
}

// csvHeader begins with a byte order mark, without which Excel takes UTF-8 for the local code page.
const csvHeader = "\uFEFFid,timestamp,key,class,cause_id,cause,error,attempts,first_at,last_at,holds,corrections,value,headers\r\n"

func (d *Desk) appendRow(ctx context.Context, row []byte, l Letter, r *spillway.Record) ([]byte, error) {
	value, _, err := d.toJSON(ctx, r.Value, r.Headers)
	if err != nil && spillway.ClassOf(err) != spillway.Rejected {
		return nil, fmt.Errorf("decode %s: %w", text.Safe(l.ID.String()), err)
	} else if err != nil {
		value = r.Value
	}
	timestamp := r.Timestamp.UTC().Format(time.RFC3339Nano)
	if r.Timestamp.UnixMilli() == -1 { // The record has none.
		timestamp = ""
	}
	for _, s := range []string{
		l.ID.String(), timestamp, string(r.Key), string(l.Class), l.CauseID, l.Cause, l.Error, strconv.Itoa(l.Attempts),
		l.First.Format(time.RFC3339Nano), l.Last.Format(time.RFC3339Nano), strconv.FormatInt(l.Holds, 10), strconv.Itoa(l.Corrections),
		string(value), string(jsonl.AppendHeaders(nil, r.Headers)),
	} {
		row = append(row, `"`+strings.ReplaceAll(cell(s), `"`, `""`)+`",`...)
	}
	return append(row[:len(row)-1], "\r\n"...), nil
}

var (
	// formula also looks after a semicolon, at which the spreadsheets of many countries begin a cell.
	formula = regexp.MustCompile(`(^|;)([\s\p{Z}"]*[=+\-@＝＋－＠])`)
	// rounded is text that a spreadsheet would take for a number, and change.
	rounded = regexp.MustCompile(`^(0\d+|\d{12,}|\d+[eE]\d+)$`)
)

// cell returns text that a spreadsheet shows, and does not run.
func cell(s string) string {
	const longest = 16_000 // With a quote after each semicolon, that is within Excel's 32,767.
	s = text.Clip(text.Safe(s[:min(len(s), 4*longest+4)]), longest)
	if rounded.MatchString(s) {
		return "'" + s
	}
	return formula.ReplaceAllString(s, "$1'$2")
}
