// Package shape holds what several targets do alike to records on their way out.
package shape

import (
	"context"
	"encoding/json"
	"slices"

	"github.com/spillway/spillway/internal/expression"
	"github.com/spillway/spillway/internal/record/jsonl"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/replay/target"
)

const previewLength = 1000

// View returns a delivery as a target's expressions see it.
func View(ctx context.Context, d *target.Delivery, decoder target.Decoder) *expression.View {
	return expression.NewView(ctx, &d.Record, decoder).Delivery(d.IdempotencyKey)
}

// AppendDelivery appends the record's JSON Lines form with its idempotency_key, without a newline.
func AppendDelivery(dst []byte, d *target.Delivery) []byte {
	key, _ := json.Marshal(d.IdempotencyKey) // Text always encodes.
	dst = jsonl.AppendRecord(dst, &d.Record)
	dst = append(dst[:len(dst)-1], `,"idempotency_key":`...)
	return append(append(dst, key...), '}')
}

// Shown returns record bytes as a part of one line of a preview.
func Shown(s string) string {
	short := text.Clip(s, previewLength)
	if short == s {
		return text.Safe(s)
	}
	return text.Safe(short) + " (" + text.Bytes(int64(len(s))) + ")"
}

// Only returns the result of a batch of one.
func Only(errs []error) error {
	if errs == nil {
		return nil
	}
	return errs[0]
}

// Results returns errs, or nil if it holds no error.
func Results(errs []error) []error {
	if slices.ContainsFunc(errs, func(err error) bool { return err != nil }) {
		return errs
	}
	return nil
}
