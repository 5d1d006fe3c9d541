package replay

import (
	"fmt"
	"sync/atomic"
	"time"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/errkind"
	"github.com/spillway/spillway/internal/expression"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/replay/internal/schedule"
)

const (
	// freshFor is how long a record counts as fresh.
	freshFor = time.Minute
	// longestTenant is how much of a value tells one tenant from another.
	longestTenant = 256
)

// ranking gives records their ranks and tenants.
type ranking struct {
	first  []*expression.Program
	tenant *expression.Program
	// freshFrom is zero without fresh-first.
	freshFrom time.Time
	notify    func(string)
	// Each kind of trouble is told once.
	toldFirst, toldTenant, toldTimeless atomic.Bool
}

// newRanking returns nil where all records are alike.
func newRanking(p store.Priorities, notify func(string)) (r *ranking, err error) {
	if !p.Ranks() {
		return nil, nil
	}
	r = &ranking{notify: notify}
	for _, source := range p.First {
		program, err := expression.Compile(source)
		if err == nil {
			err = program.CheckBool()
		}
		if err != nil {
			return nil, errkind.Usage("--first: %v", err)
		}
		r.first = append(r.first, program)
	}
	if p.Tenant != "" {
		if r.tenant, err = expression.CompileStable(p.Tenant); err != nil {
			return nil, errkind.Usage("--tenant: %v", err)
		}
	}
	if p.FreshFirst {
		r.freshFrom = time.Now().Truncate(time.Millisecond)
	}
	return r, nil
}

func (r *ranking) readsRecords() bool { return r != nil && (r.first != nil || r.tenant != nil) }

// rank sets an item's rank and tenant. An expression that fails on the record leaves
// it without: that says when it is sent, and never whether. The error is an outage of the decoder.
func (r *ranking) rank(it *schedule.Item, view *expression.View) error {
	if r == nil {
		return nil
	}
	for i, program := range r.first {
		urgent, err := program.Bool(view)
		if err = r.excuse(err, it, &r.toldFirst, "--first", "is not urgent"); err != nil {
			return err
		}
		if urgent {
			it.Rank = uint8(2 * (len(r.first) - i))
			break
		}
	}
	if !r.freshFrom.IsZero() && !it.Timestamp.Before(r.freshFrom) && time.Since(it.Timestamp) < freshFor {
		it.Rank++
	}
	if !r.freshFrom.IsZero() && it.Timestamp.UnixMilli() <= 0 && !r.toldTimeless.Swap(true) {
		r.notify("Record " + text.Safe(it.ID().String()) + " has no timestamp. --fresh-first takes no such record for fresh.")
	}
	if r.tenant == nil {
		return nil
	}
	name, err := r.tenant.Bytes(view)
	it.Tenant = string(text.Head(name, longestTenant))
	return r.excuse(err, it, &r.toldTenant, "--tenant", "has no tenant")
}

func (r *ranking) excuse(err error, it *schedule.Item, told *atomic.Bool, flag, effect string) error {
	if err == nil {
		return nil
	}
	if class := spillway.ClassOf(err); class == spillway.Unavailable {
		return fmt.Errorf("%s: %w", flag, err)
	}
	if !told.Swap(true) {
		r.notify(fmt.Sprintf("%s fails on record %s: %s. Such a record %s, and is delivered all the same.", flag, text.Safe(it.ID().String()), text.Safe(err.Error()), effect))
	}
	return nil
}
