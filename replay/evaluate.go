package replay

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/cespare/xxhash/v2"
	"github.com/google/uuid"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/errkind"
	"github.com/spillway/spillway/internal/expression"
	"github.com/spillway/spillway/internal/record/envelope"
	"github.com/spillway/spillway/internal/record/pointer"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/replay/internal/schedule"
)

// evaluator applies the rules to a record, before it is scheduled.
type evaluator struct {
	order                       Order
	orderKey, filter, uniqueKey *expression.Program
	// A record is delayed by what delayBy gives, or else by delay.
	delayBy      *expression.Program
	delay        time.Duration
	decoder      Decoder
	rewriter     func(context.Context, *spillway.Record) ([]byte, []spillway.Header, error)
	spill        uuid.UUID
	sendPointers bool
	// imported means that the records are another's dead letters.
	imported bool
	// routes is nil unless the records are forwarded.
	routes *routes
	// ranking is that of the session, and changes while records are read.
	ranking atomic.Pointer[ranking]
}

// newEvaluator compiles the rules. The spill is nil where they are only to be checked.
func newEvaluator(rules store.Rules, o *Options, spill *store.Spill) (e *evaluator, err error) {
	e = &evaluator{order: Order(rules.Order), decoder: o.Decoder, rewriter: o.Rewrite, sendPointers: o.SendPointers}
	if spill != nil {
		e.imported = spill.Imported != ""
		if e.spill, err = uuid.Parse(spill.UUID); err != nil {
			return nil, fmt.Errorf("the UUID of spill %s is damaged (%w). Restore the store from a backup", spill.Name, err)
		}
	}
	if rules.Group != "" {
		if err := expression.CheckForwardedFilter(rules.Filter); err != nil {
			return nil, err
		}
	}
	delayBy := ""
	if e.delay, err = text.ParseDuration(rules.Delay); err != nil {
		if _, errNumber := strconv.ParseFloat(strings.TrimSpace(rules.Delay), 64); errNumber == nil {
			return nil, errkind.Usage("--delay: %v", err)
		}
		delayBy = strings.TrimSpace(rules.Delay)
	}
	for _, x := range []struct {
		flag, source string
		into         **expression.Program
	}{
		{"--order-key", rules.OrderKey, &e.orderKey},
		{"--filter", rules.Filter, &e.filter},
		{"--unique-key", rules.UniqueKey, &e.uniqueKey},
		{"--delay", delayBy, &e.delayBy},
	} {
		if x.source == "" {
			continue
		}
		if x.into != &e.filter {
			*x.into, err = expression.CompileStable(x.source)
		} else if e.filter, err = expression.Compile(x.source); err == nil {
			err = e.filter.CheckBool()
		}
		if err != nil {
			return nil, errkind.Usage("%s: %v", x.flag, err)
		}
	}
	return e, nil
}

// item returns a record ready for the scheduler. What is wrong with the record
// itself, or may be, becomes the item's Fault. The error is for what is not its fault,
// such as a schema registry that is away, and for a failure that leaves its key ID unknown.
func (e *evaluator) item(ctx context.Context, part int64, r spillway.Record, letter *store.Letter) (*schedule.Item, error) {
	if e.imported { // The rules and the target get the key that a letter had before it died.
		if died := envelope.Read(&r); died.Rekeyed {
			r.Key = died.Key
		}
	}
	it := &schedule.Item{KeyID: schedule.KeylessID(r.Offset)}
	it.Record, it.Redriven = r, letter != nil
	correction := 0
	if letter != nil && letter.Correction > 0 {
		it.Value, correction = letter.Corrected, letter.Correction
	}
	it.IdempotencyKey = e.idempotencyKey(&r, correction)

	var view *expression.View
	ranking := e.ranking.Load()
	if e.orderKey != nil || e.filter != nil || e.uniqueKey != nil || e.delayBy != nil || ranking.readsRecords() {
		view = expression.NewView(ctx, &it.Record, e.decoder)
	}
	err := e.assignKeyID(ctx, it, view, r, correction > 0)
	errKey := err
	if !e.sendPointers && (err == nil || spillway.ClassOf(err) == spillway.Rejected) {
		it.Fault = refusePointer(&it.Record) // Before the filter, which would test the pointer and not the payload.
		if it.Fault != nil {
			return it, nil
		}
	}
	if e.filter != nil {
		switch pass, errFilter := e.filter.Bool(view); {
		case errFilter != nil:
			err = fmt.Errorf("--filter: %w", errFilter)
		case !pass:
			it.Drop = spillway.Filtered
			return it, nil
		}
	}
	if errKey != nil && spillway.ClassOf(errKey) != spillway.Rejected {
		return it, errKey
	}
	if errRank := ranking.rank(it, view); errRank != nil {
		return it, errRank
	}
	if err == nil {
		err = e.setDue(it, view)
	}
	if err == nil && e.uniqueKey != nil {
		err = e.setUnique(it, part, view)
	}
	if err == nil {
		err = e.rewrite(ctx, it)
	}
	if err != nil && (spillway.ClassOf(err) == spillway.Rejected || spillway.ClassOf(err) == spillway.Failed) {
		it.Fault, err = err, nil
	}
	return it, err
}

// refusePointer rejects a record that holds only a pointer: to deliver it would not deliver its payload.
func refusePointer(r *spillway.Record) error {
	location, ok := pointer.Of(r)
	if !ok {
		return nil
	}
	return spillway.Rejected.Wrap(fmt.Errorf("the value is only an SQS extended client's pointer, and Spillway does not fetch payloads. Redrive it to an SQS queue, "+
		"or with --send-pointers if the target fetches them itself. The payload is at %s", location))
}

// again is apart from item so that only a record that has failed is copied to the heap.
func (e *evaluator) again(part int64, r spillway.Record, letter *store.Letter) func(context.Context) (*schedule.Item, error) {
	return func(ctx context.Context) (*schedule.Item, error) { return e.item(ctx, part, r, letter) }
}

// assignKeyID gives an item its key ID. A corrected record keeps the key ID of its
// original, ahead of the records that it held, unless the original had none.
func (e *evaluator) assignKeyID(ctx context.Context, it *schedule.Item, view *expression.View, original spillway.Record, corrected bool) error {
	if corrected && e.orderKey != nil {
		err := e.setKeyID(it, expression.NewView(ctx, new(original), e.decoder))
		if err != nil && spillway.ClassOf(err) != spillway.Rejected || it.KeyID != schedule.KeylessID(it.Offset) {
			return err
		}
	}
	return e.setKeyID(it, view)
}

func (e *evaluator) setKeyID(it *schedule.Item, view *expression.View) (err error) {
	key := it.Key
	switch {
	case e.order == OrderNone:
		key = nil
	case e.order == OrderPartition:
		key = []byte{}
	case e.orderKey != nil:
		if key, err = e.orderKey.Bytes(view); err != nil {
			return fmt.Errorf("--order-key: %w", err)
		}
	}
	if key != nil {
		it.KeyID = schedule.HashedKeyID(xxhash.Sum64(key))
	}
	if e.routes != nil {
		e.routes.place(it, e.order, key)
	}
	return nil
}

func (e *evaluator) setDue(it *schedule.Item, view *expression.View) (err error) {
	delay := e.delay
	if e.delayBy != nil {
		if delay, err = e.delayBy.Duration(view); err != nil {
			return fmt.Errorf("--delay: %w", err)
		}
	}
	if delay > 0 {
		it.Due = it.Timestamp.Add(delay)
	}
	return nil
}

func (e *evaluator) setUnique(it *schedule.Item, part int64, view *expression.View) error {
	value, err := e.uniqueKey.Bytes(view)
	if err == nil && value == nil {
		err = spillway.Rejected.Wrap(errors.New("the value is null"))
	}
	if err != nil {
		return fmt.Errorf("--unique-key: %w", err)
	}
	digest := sha256.Sum256(append([]byte(e.uniqueKey.String()+"\x00"), value...))
	it.Unique = &store.Unique{
		Ref: store.Ref{Part: part, Offset: it.Offset}, Digest: [16]byte(digest[:16]),
		KeyID: it.KeyID, Payload: xxhash.Sum64(it.Value),
	}
	return nil
}

// rewrite gives an item the value and headers of Options.Rewrite.
func (e *evaluator) rewrite(ctx context.Context, it *schedule.Item) (err error) {
	if e.rewriter == nil {
		return nil
	}
	defer func() {
		if p := recover(); p != nil {
			err = panicked(p)
		}
	}()
	value, headers, err := e.rewriter(ctx, &it.Record)
	if err == nil {
		it.Value, it.Headers = value, headers
	}
	return err
}

// idempotencyKey returns a UUID made from the spill's, the record's ID and its
// correction. Targets remember these keys, so the recipe must never change.
func (e *evaluator) idempotencyKey(r *spillway.Record, correction int) string {
	var room [128]byte
	name := append(append(room[:0], e.spill[:]...), r.Topic...)
	for _, n := range [...]int64{int64(r.Partition), r.Offset, int64(correction)} {
		name = strconv.AppendInt(append(name, ':'), n, 10)
	}
	sum := sha256.Sum256(name)
	id := uuid.UUID(sum[:16])
	id[6], id[8] = id[6]&0x0f|0x80, id[8]&0x3f|0x80 // Version 8, and the standard variant.
	return id.String()
}
