package replay

import (
	"context"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/record/expression"
	"github.com/spillway/spillway/replay/internal/schedule"
)

// place gives an item its lane. A corrected record stays in the lane of its
// original, ahead of the records that it held, unless the original had none.
func (j *judge) place(ctx context.Context, it *schedule.Item, view *expression.View, original spillway.Record, corrected bool) error {
	if corrected && j.orderKey != nil {
		err := j.assignLane(it, expression.NewView(ctx, new(original), j.decoder))
		if err != nil && spillway.ClassOf(err) != spillway.Rejected || it.Lane != schedule.OwnLane(it.Offset) {
			return err
		}
	}
	return j.assignLane(it, view)
}

// rewrite gives an item the value and headers of Options.Rewrite.
func (j *judge) rewrite(ctx context.Context, it *schedule.Item) (err error) {
	if j.rewriter == nil {
		return nil
	}
	defer func() {
		if p := recover(); p != nil {
			err = panicked(p)
		}
	}()
	value, headers, err := j.rewriter(ctx, &it.Record)
	if err == nil {
		it.Value, it.Headers = value, headers
	}
	return err
}
