package httptarget

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"

	"github.com/google/uuid"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/replay/target"
	"github.com/spillway/spillway/replay/target/internal/shape"
)

const defaultBatchBytes = 1_000_000

var linesType = []string{"application/x-ndjson"}

// batching is how records share a request. With no records, each is sent bare.
type batching struct {
	records, bytes int
	lines          bool
}

func (t *Target) setBatching(c Config) error {
	switch {
	case c.Batch < 0 || c.BatchBytes < 0:
		return errors.New("--to-batch and --to-batch-bytes cannot be negative")
	case c.Batch == 0 && (c.BatchBytes > 0 || c.BatchLines):
		return errors.New("say how many records a request may hold, such as --to-batch 100")
	case c.Batch > 0 && t.template != nil:
		return errors.New("the records of a batch share one URL: leave out --to-batch, or the URL's {expression}")
	case c.Batch > 0 && (t.method == http.MethodGet || t.method == http.MethodHead):
		return fmt.Errorf("a %s has no body to hold a batch: leave out --to-batch, or --method", t.method)
	}
	t.batch = batching{c.Batch, cmp.Or(c.BatchBytes, defaultBatchBytes), c.BatchLines}
	return nil
}

// BatchSize is the most records that one request holds.
func (t *Target) BatchSize() int { return max(1, t.batch.records) }

// DeliverBatch sends the records in as few requests as the limits allow. One
// that is rejected or fails is halved, until each bad record has failed alone.
func (t *Target) DeliverBatch(ctx context.Context, batch []*target.Delivery) []error {
	errs := make([]error, len(batch))
	if t.batch.records == 0 {
		for i, d := range batch {
			errs[i] = t.Deliver(ctx, d)
		}
		return shape.Results(errs)
	}
	items, groups := t.pack(ctx, batch, errs)
	shape.Split(errs, func(indexes []int) (int, error) {
		return shape.Unknown, t.send(ctx, t.batchMessage(batch, items, indexes))
	}, groups...)
	return shape.Results(errs)
}

// pack returns each record as JSON, and the indexes of those that go in each
// request. It notes in errs the records that cannot be sent.
func (t *Target) pack(ctx context.Context, batch []*target.Delivery, errs []error) (items [][]byte, groups [][]int) {
	items = make([][]byte, len(batch))
	var group []int
	size := 1 // An array has a byte after each item, and one before the first.
	for i, d := range batch {
		items[i], errs[i] = t.item(ctx, d)
		if errs[i] != nil {
			continue
		}
		if len(group) > 0 && (len(group) == t.batch.records || size+len(items[i])+1 > t.batch.bytes) {
			groups, group, size = append(groups, group), nil, 1
		}
		group, size = append(group, i), size+len(items[i])+1
	}
	if len(group) > 0 {
		groups = append(groups, group)
	}
	return items, groups
}

// item returns one JSON value on one line, so that no record can pass for two.
func (t *Target) item(ctx context.Context, d *target.Delivery) ([]byte, error) {
	if t.body == nil {
		return shape.AppendDelivery(nil, d), nil
	}
	body, err := t.shapedBody(shape.View(ctx, d, t.decoder))
	if err != nil {
		return nil, err
	}
	var compact bytes.Buffer
	if err := json.Compact(&compact, text.TrimBOM(body)); err != nil {
		return nil, spillway.Rejected.Wrap(fmt.Errorf("--body: a batch holds JSON, and the result is not: %w", err))
	}
	return compact.Bytes(), nil
}

// batchMessage returns the message for some of a batch's items. Its Idempotency-Key is
// made of theirs, so that a part of a batch is not taken for a repeat of the whole.
func (t *Target) batchMessage(batch []*target.Delivery, items [][]byte, indexes []int) message {
	m := message{url: t.url, header: http.Header{"Content-Type": linesType}, records: len(indexes)}
	separator, keys := byte('\n'), []byte(nil)
	if !t.batch.lines {
		m.header["Content-Type"], m.body, separator = jsonType, []byte{'['}, ','
	}
	for _, i := range indexes {
		m.body = append(append(m.body, items[i]...), separator)
		keys = append(append(keys, batch[i].IdempotencyKey...), '\n')
	}
	if !t.batch.lines {
		m.body[len(m.body)-1] = ']'
	}
	if key := batch[indexes[0]].IdempotencyKey; key != "" && len(indexes) == 1 {
		m.header.Set("Idempotency-Key", t.keyField(key))
	} else if key != "" {
		m.header.Set("Idempotency-Key", t.keyField(uuid.NewSHA1(uuid.Nil, keys).String()))
	}
	return m
}
