package drain

import (
	"cmp"
	"maps"
	"slices"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/internal/store/ranges"
)

// Unreadable counts staged records whose content is damaged or missing in the store.
type Unreadable struct {
	Records int64 `json:"records"`
	// Undelivered counts those that are pending, forwarded, held, dead or degraded.
	Undelivered int64 `json:"undelivered"`
	// AtBroker counts those that the broker still has, for [VerifyOptions.Repair] to read again.
	AtBroker int64 `json:"at_broker"`
	// NotAtBroker counts the others by reason: expired, compacted, replaced or no_log as in [Unchecked], not_asked, or
	// unproven, where a repair has found that the broker's cannot be shown to be the records that were staged.
	NotAtBroker map[string]int64 `json:"not_at_broker,omitempty"`
	// SetAside counts those that [VerifyOptions.SetAside] has dealt with. They stop no command.
	SetAside int64 `json:"set_aside"`
}

func (u *Unreadable) add(more Unreadable) {
	u.Records, u.Undelivered, u.AtBroker, u.SetAside = u.Records+more.Records, u.Undelivered+more.Undelivered, u.AtBroker+more.AtBroker, u.SetAside+more.SetAside
	for reason, n := range more.NotAtBroker {
		u.addAbsent(reason, n)
	}
}

func (u *Unreadable) addAbsent(reason string, n int64) {
	if u.NotAtBroker == nil {
		u.NotAtBroker = map[string]int64{}
	}
	u.NotAtBroker[reason] += n
}

// holeGap is the distance within which unreadable records are read again together. It bounds the memory of scattered damage.
const holeGap = 2048

// losses is what an inspection keeps of a partition's unreadable records.
type losses struct {
	unreadable Unreadable
	// holes hold them all, and are not in order.
	holes []spillway.Range
	// originalBytes is their size at the broker, less that of what is left of their rows.
	originalBytes int64
	// unproven are those that a repair has refused.
	unproven ranges.Set
	// damages are by their identity.
	damages map[[2]int64]*namedDamage
}

// lacksContent reports whether the record is staged, and cannot be read.
func (s *comparison) lacksContent() bool { return s.state != "" && (s.row == nil || s.damaged) }

// noteUnreadable counts a record that lacks its content. All those of one damage are one fault.
func (c *inspection) noteUnreadable(s comparison) {
	c.count(&c.unreadable, s)
	if n := len(c.holes); n > 0 && s.offset >= c.holes[n-1].To && s.offset < c.holes[n-1].To+holeGap {
		c.holes[n-1].To = s.offset + 1
	} else {
		c.holes = append(c.holes, spillway.Range{From: s.offset, To: s.offset + 1})
	}
	if s.original != nil {
		c.originalBytes += int64(s.original.Size())
		if s.row != nil {
			c.originalBytes -= int64(s.row.Size())
		}
	}
	if s.unreadable == nil {
		return
	}
	named := c.damages[s.unreadable.Identity()] // It may be on several pages, and on both sides of the log's start.
	if named == nil {
		named = &namedDamage{Damage: *s.unreadable}
		c.damages[named.Identity()], c.faultCount = named, c.faultCount+1
	}
	named.From, named.To = min(named.From, s.unreadable.From), max(named.To, s.unreadable.To)
	c.count(&named.Unreadable, s)
}

// namedDamage is one fault of many records.
type namedDamage struct {
	store.Damage
	Unreadable
}

func (c *inspection) count(u *Unreadable, s comparison) {
	u.Records++
	if slices.Contains(store.Undelivered, s.state) {
		u.Undelivered++
	}
	if c.p.SetAside.Has(s.offset) && s.state != spillway.Pending && s.state != spillway.Held {
		u.SetAside++
	}
	switch {
	case c.unproven.Has(s.offset):
		u.addAbsent("unproven", 1)
	case s.original != nil:
		u.AtBroker++
	case s.asked:
		u.addAbsent("compacted", 1)
	default:
		u.addAbsent(cmp.Or(c.whyUncompared, "not_asked"), 1)
	}
}

// nameDamages adds their faults, in order.
func (c *inspection) nameDamages() {
	all := slices.SortedFunc(maps.Values(c.damages), func(a, b *namedDamage) int { return cmp.Compare(a.From, b.From) })
	for _, d := range all[:min(len(all), max(0, namedFaults-len(c.faults)))] {
		c.faults = append(c.faults, Fault{Kind: "unreadable", ID: d.Pack(), Detail: d.Why, Unreadable: new(d.Unreadable)})
	}
	clear(c.damages)
}

// passOver tells a person, once, of damage that a check has to do without.
func (r *run) passOver(d *store.Damage, consequence string) {
	if _, told := r.toldOfDamage.LoadOrStore(d.Pack(), true); !told {
		r.notify("%s, since %s", consequence, d.Error())
	}
}
