package dlq

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/cespare/xxhash/v2"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/expression"
	"github.com/spillway/spillway/internal/record/envelope"
	"github.com/spillway/spillway/internal/record/schema/framing"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/replay"
)

// maxFollowed bounds the memory in which a change keeps, for its Outlook, the offsets of what it has changed and freed.
const maxFollowed = 2_000_000

// changed is what a change has done in one partition.
type changed struct {
	// letters ascend. So do the records that each of them has freed.
	letters []int64
	freed   map[int64][]int64
	// count goes on past maxFollowed, and last is the highest of the offsets that were kept.
	count, last int64
}

// follow notes letters that are about to be changed, while the store still knows what they hold.
func (c *change) follow(ctx context.Context, offsets map[int64][]int64) error {
	for part, some := range offsets {
		in := c.changed[part]
		if in == nil {
			in = &changed{freed: map[int64][]int64{}}
			c.changed[part] = in
		}
		in.count += int64(len(some))
		if c.followed += len(some); c.followed > maxFollowed {
			continue
		}
		held, err := c.spill.HeldAmong(ctx, part, some, maxFollowed-c.followed+1)
		if err != nil {
			return err
		}
		in.letters, in.last = append(in.letters, some...), max(in.last, slices.Max(some))
		for holder, records := range held {
			in.freed[holder], in.last = records, max(in.last, slices.Max(records))
			c.followed += len(records)
		}
	}
	return nil
}

// findWaits counts the changed records that a replay will hold: those after a dead letter of their key that stays, and was not skipped.
func (c *change) findWaits(ctx context.Context, parts []*store.Partition, rules store.Rules, o *Outlook) (err error) {
	keys := orderKeys{Desk: c.Desk, order: replay.Order(rules.Order)}
	if rules.OrderKey != "" {
		if keys.expression, err = expression.Compile(rules.OrderKey); err != nil {
			return fmt.Errorf("--order-key: %w", err)
		}
	}
	for _, p := range parts {
		in := c.changed[p.ID]
		if in == nil || in.count >= p.Count(spillway.Dead) || keys.order == replay.OrderNone {
			continue
		}
		if c.followed > maxFollowed {
			return fmt.Errorf("the change is of over %s records", text.Count(maxFollowed))
		}
		holders, err := keys.holders(ctx, p, in)
		if err == nil && len(holders) > 0 {
			err = c.countWaits(ctx, p, keys, holders, o)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (c *change) countWaits(ctx context.Context, p *store.Partition, keys orderKeys, holders map[uint64]int64, o *Outlook) error {
	in := c.changed[p.ID]
	for some := range slices.Chunk(in.letters, pageLetters) {
		found, err := c.spill.LettersAt(ctx, p.ID, some)
		if err != nil {
			return err
		}
		var letters []*store.Letter
		for _, ref := range store.Refs(p.ID, some) {
			if found[ref] != nil {
				letters = append(letters, found[ref])
			}
		}
		if err := keys.each(ctx, p, letters, func(l *store.Letter, key uint64) error {
			holder, isHeld := holders[key]
			if !isHeld {
				return nil
			}
			before, _ := slices.BinarySearch(in.freed[l.Offset], holder)
			waiting := in.freed[l.Offset][before:]
			o.HeldRecords += int64(len(waiting))
			if c.action == "redrive" && holder < l.Offset {
				o.HeldLetters, waiting = o.HeldLetters+1, []int64{l.Offset}
			}
			if len(waiting) == 0 || len(o.Waits) == maxSamples {
				return nil
			}
			behind, err := c.spill.LettersAt(ctx, p.ID, []int64{holder})
			for _, h := range behind {
				o.Waits = append(o.Waits, Wait{idOf(p, waiting[0]), idOf(p, holder), h.Cause})
			}
			return err
		}); err != nil {
			return err
		}
	}
	return nil
}

// orderKeys gives letters the keys by which a replay orders them.
type orderKeys struct {
	*Desk
	order      replay.Order
	expression *expression.Program
}

// holders returns, by key, the offset of the first dead letter that stays and comes before something that was changed.
func (k orderKeys) holders(ctx context.Context, p *store.Partition, in *changed) (map[uint64]int64, error) {
	holders := map[uint64]int64{}
	err := k.scan(ctx, []*store.Partition{p}, spillway.ID{}, Filter{}, nil, func(_ *store.Partition, letters []*store.Letter) (bool, error) {
		more := letters[len(letters)-1].Offset < in.last
		letters = slices.DeleteFunc(letters, func(l *store.Letter) bool {
			_, isChanged := slices.BinarySearch(in.letters, l.Offset)
			return isChanged || l.Class == store.Skipped || l.Offset > in.last
		})
		return more, k.each(ctx, p, letters, func(l *store.Letter, key uint64) error {
			if _, has := holders[key]; !has {
				holders[key] = l.Offset
			}
			return nil
		})
	})
	return holders, err
}

// each gives the hash of each letter's key. It leaves out a letter that has none, and so no order.
func (k orderKeys) each(ctx context.Context, p *store.Partition, letters []*store.Letter, each func(*store.Letter, uint64) error) error {
	return k.eachRecord(ctx, p, letters, func(l *store.Letter, r *spillway.Record) error {
		if r == nil {
			return nil
		}
		if k.spill.Imported != "" {
			if died := envelope.Read(r); died.Rekeyed {
				r.Key = died.Key
			}
		}
		key, err := k.of(ctx, r)
		if key == nil && err == nil && l.Correction > 0 {
			key, err = k.of(ctx, current(p, l, r))
		}
		if key == nil || err != nil {
			return err
		}
		return each(l, xxhash.Sum64(key))
	})
}

func (k orderKeys) of(ctx context.Context, r *spillway.Record) ([]byte, error) {
	if k.order == replay.OrderPartition {
		return []byte{}, nil
	}
	if k.expression == nil {
		return r.Key, nil
	}
	key, err := k.expression.Bytes(expression.NewView(ctx, r, k.decoder))
	switch {
	case err == nil || spillway.ClassOf(err) != spillway.Rejected:
		return key, err
	case k.decoder == nil && framing.Present(r):
		return nil, errors.New("--order-key reads values that have a schema, which needs --schema-registry or --schema-file")
	}
	return nil, nil
}
