package replay

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/record/jsonl"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/replay/internal/schedule"
	"github.com/spillway/spillway/replay/target"
	"github.com/spillway/spillway/staging"
)

const (
	defaultPreviews, maxPreviews = 3, 100
	// maxLooked bounds the search for records that pass the filter.
	maxLooked = 100_000
)

// Preview is what a replay would begin with.
type Preview struct {
	Requests []Request `json:"requests"`
	// Looked counts the records that were looked at to find them, and Filtered those that the filter or the maximum age would drop.
	Looked   int64 `json:"looked_at"`
	Filtered int64 `json:"filtered"`
	// Expired counts those of Filtered that are too old.
	Expired int64 `json:"expired,omitempty"`
	// MissingField, if not empty, is why a replay would not begin: see [StoppedMissingField]. There are then no requests.
	MissingField string `json:"missing_field,omitempty"`
}

// Request is what would be sent for one record, or why that record would be a dead letter.
type Request struct {
	ID    spillway.ID `json:"id"`
	Text  string      `json:"request,omitempty"`
	Error string      `json:"error,omitempty"`
}

var errEnough = errors.New("enough records")

// DryRun makes the checks of [Run], and returns the requests for the first
// records that pass the filter: Options.Limit of them, or three. It sends and
// changes nothing, and does not work out which would be held, duplicates or superseded, or would go first.
func DryRun(ctx context.Context, st *staging.Store, to target.Target, opts Options) (Preview, error) {
	opts.Feeding, opts.Progress = nil, nil
	r := &run{opts: opts, target: to}
	snap, err := r.check(ctx, store.Of(st))
	preview := Preview{Requests: []Request{}}
	if err != nil {
		return preview, err
	}
	defer r.notifyWarnings()
	preview.MissingField, err = r.checkFields(ctx, snap)
	if err != nil || preview.MissingField != "" {
		return preview, err
	}
	maxAge := *cmp.Or(opts.Priorities.MaxAge, &snap.Settings.Priorities.MaxAge)
	want := int(min(cmp.Or(opts.Limit, defaultPreviews), maxPreviews))
	for _, p := range snap.Partitions {
		err = r.scan(ctx, p, store.All, func(batch []*schedule.Item) error {
			for _, it := range batch {
				preview.Looked++
				if it.Drop != "" {
					preview.Filtered++
				} else if maxAge > 0 && it.OlderThan(maxAge, time.Now()) {
					preview.Filtered, preview.Expired = preview.Filtered+1, preview.Expired+1
				} else {
					request, err := r.request(ctx, it)
					if err != nil {
						return err
					}
					preview.Requests = append(preview.Requests, request)
				}
				if len(preview.Requests) == want || preview.Looked == maxLooked {
					return errEnough
				}
			}
			return nil
		}, slices.Concat(opts.Include, []spillway.State{spillway.Pending})...)
		if errors.Is(err, errEnough) {
			break
		} else if err != nil {
			return preview, err
		}
	}
	return preview, nil
}

func (r *run) request(ctx context.Context, it *schedule.Item) (Request, error) {
	request, err := Request{ID: it.ID()}, it.Fault
	if previewer, ok := r.target.(target.Previewer); ok && err == nil {
		request.Text, err = previewer.Preview(ctx, []*target.Delivery{&it.Delivery})
	} else if err == nil {
		request.Text = text.Safe(string(jsonl.AppendRecord(nil, &it.Record)))
	}
	if it.Fault != nil || err != nil && spillway.ClassOf(err) == spillway.Rejected {
		request.Error, err = text.Safe(err.Error()), nil
	}
	return request, err
}
