package dlq

import (
	"errors"
	"slices"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/errkind"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/internal/text"
)

// asOf returns the moment whose dead letters a change may touch.
func (d *Desk) asOf(which Selection, snap *store.Snapshot) (store.Mark, error) {
	if which.AsOf == "" {
		return store.MarkOf(snap.Partitions), nil
	}
	mark, err := d.spill.ParseMark(which.AsOf)
	if errors.Is(err, store.ErrOtherMark) {
		return nil, errkind.Errorf(ErrWrongState, "nothing was changed: that count was not of spill %s as it is now, but of another spill, or of an earlier one of this name. Count the dead letters again", d.spill.Name)
	}
	return mark, err
}

// covered returns those of the letters that were dead at the mark.
func covered(letters []*store.Letter, mark store.Mark) []*store.Letter {
	return slices.DeleteFunc(letters, func(l *store.Letter) bool { return !mark.Covers(l) })
}

// diedSince returns, under the lock of their partitions, those of the picked
// letters that have been redriven and have died again since the change's mark.
func (c *change) diedSince(tx *store.Tx, refs []store.Ref) (map[store.Ref]bool, error) {
	if c.mark == nil {
		return nil, nil
	}
	letters, err := tx.Letters(refs)
	if err != nil {
		return nil, err
	}
	newer := map[store.Ref]bool{}
	for _, ref := range refs {
		l := letters[ref]
		if l == nil || l.State != store.LetterDead || c.mark.Covers(l) {
			continue
		}
		if len(c.detail.IDs) > 0 && c.event == 0 {
			return nil, c.diedTooLate(idOf(tx.Partition(ref.Part), ref.Offset))
		}
		newer[ref] = true
	}
	return newer, nil
}

func (d *Desk) diedTooLate(id spillway.ID) error {
	return errkind.Errorf(ErrWrongState, "nothing was changed: in spill %s, %s has died since you looked, perhaps of something else. Look at it again", d.spill.Name, text.Safe(id.String()))
}
