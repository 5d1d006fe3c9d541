package schedule

import (
	"errors"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/samber/lo"
	"pgregory.net/rapid"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/store"
)

// row is a record in the model's store, and what the model's target makes of it.
type row struct {
	store.Ref
	key    uint64
	size   int
	due    time.Time
	drop   bool
	unique byte           // 0 is none.
	poison spillway.Class // It always fails so, until it is redriven.
	flaky  int            // So many calls find the target unavailable.
	rank   uint8
	tenant string
	stamp  time.Time // Zero for a record that is never too old.

	state  spillway.State
	holder int64
	// received means that the target has it, and that no crash has lost that news.
	received bool
	failed   bool // In any call so far.
}

type call struct {
	it     *Item
	row    *row
	number int64
	err    error
}

// model plays the session, the store and the target, and takes their steps in random order.
type model struct {
	t      *rapid.T
	rnd    *rand.Rand
	config Config
	s      *Scheduler
	now    time.Time

	parts  [][]*row
	stale  map[int64]bool // The revision has risen.
	owners map[byte]*row
	// setAsideKeys holds the keys of which a person has set a record aside, which the replay hears of late.
	setAsideKeys map[[2]uint64]bool

	workers      int
	down         spillway.Class
	fallback     bool
	calls        []call
	reads        []*Read
	reservations []*Item
	loading      map[int64][]int64 // What Reset kept, until Resume.
	closing      map[int64]bool
	saved        bool
	// windows, if positive, is how many partitions the records are forwarded to. The consumer of the first is stuck while stuck is set.
	windows int
	stuck   bool
	// ranked says whether items get their rows' ranks and tenants. No call is allowed for the tenant that is blocked.
	ranked  bool
	blocked string
	// sent has the rows in the order of their calls.
	sent []*row
}

var padding = make([]byte, 4000)

func (m *model) row(ref store.Ref) *row { return m.parts[ref.Part][ref.Offset] }
func (m *model) rowOf(it *Item) *row    { return m.parts[it.Partition][it.Offset] }
func (m *model) rows() []*row           { return slices.Concat(m.parts...) }

func (m *model) count(state spillway.State) (n int64) {
	for _, r := range m.rows() {
		if r.state == state {
			n++
		}
	}
	return n
}

// start is also a crash: all that the store lacks is forgotten.
func (m *model) start() {
	m.calls, m.reads, m.reservations = nil, nil, nil
	m.loading, m.closing, m.stale = map[int64][]int64{}, map[int64]bool{}, map[int64]bool{}
	m.config.Backoff = func(int, time.Duration) time.Duration { return time.Second }
	m.config.Windows = lo.Times(m.windows, func(int) *Window { return &Window{Room: 3} })
	m.s = New(m.config)
	m.s.Tick(m.now)
	m.setRanked(m.ranked)
	for _, r := range m.rows() {
		r.received = r.received && r.state != spillway.Pending
	}
}

func (m *model) setRanked(ranked bool) {
	m.save()
	m.s.SetRanked(ranked, ranked != m.ranked)
	m.ranked = ranked
	clear(m.loading)
	for id := range m.parts {
		m.stale[int64(id)] = true
	}
}

// sync takes the next of the session's three steps, between which calls may end: save, reset, resume.
func (m *model) sync() {
	if len(m.loading) > 0 {
		for id := range int64(len(m.parts)) {
			if kept, ok := m.loading[id]; ok {
				m.resume(id, kept)
			}
		}
		return
	}
	m.saved = !m.saved
	if m.saved {
		m.save()
		return
	}
	m.s.SetDead(m.count(spillway.Dead))
	for id := range int64(len(m.parts)) {
		if m.closing[id] {
			done := m.s.Close(id)
			m.closing[id], m.stale[id] = !done, done
		} else if m.stale[id] {
			m.loading[id], m.stale[id] = m.s.Reset(id), false
		}
	}
}

func (m *model) resume(id int64, kept []int64) {
	holders := map[uint64]int64{}
	for _, r := range slices.Backward(m.parts[id]) {
		if r.state == spillway.Dead {
			holders[r.key] = r.Offset
		}
	}
	settled := slices.DeleteFunc(kept, func(offset int64) bool { return m.parts[id][offset].state == spillway.Pending })
	m.s.Resume(id, int64(len(m.parts[id])), holders, settled)
	delete(m.loading, id)
}

func (m *model) save() {
	for _, o := range m.s.Outcomes() {
		switch r := m.row(o.Ref); {
		case r.state != spillway.Pending:
			r.received = r.received && r.state != spillway.Dead // It was set aside, and a redrive may repeat it.
		case o.State == spillway.Held && m.parts[o.Part][o.Holder].state != spillway.Dead:
			m.stale[o.Part] = true
		default:
			r.state, r.holder = lo.Ternary(o.State == spillway.Forwarded, spillway.Delivered, o.State), o.Holder
			m.checkOutcome(r)
		}
	}
}

func (m *model) item(r *row) *Item {
	it := &Item{KeyID: r.key, Due: r.due}
	it.Partition, it.Offset, it.Value = int32(r.Part), r.Offset, padding[:r.size]
	it.Timestamp = r.stamp
	if m.ranked {
		it.Rank, it.Tenant = r.rank, r.tenant
	}
	if m.windows > 0 {
		it.Window = m.config.Windows[r.key%uint64(m.windows)]
	}
	if r.drop {
		it.Drop = spillway.Filtered
	} else if r.unique != 0 {
		it.Unique = &store.Unique{Ref: r.Ref}
	}
	return it
}

func (m *model) answer(r *Read) {
	offsets := r.Offsets
	for offset := r.From; offset < r.To; offset++ {
		if m.parts[r.Part][offset].state == spillway.Pending {
			offsets = append(offsets, offset)
		}
	}
	var items []*Item
	next, bytes := r.To, 0
	for _, offset := range offsets {
		if len(items) == m.config.Batch || bytes >= r.Bytes {
			next = offset
			break
		}
		it := m.item(m.parts[r.Part][offset])
		items, bytes = append(items, it), bytes+it.Size()
	}
	if changed := m.s.EndRead(r, items, next); changed != nil {
		m.t.Fatalf("the key of %+v is said to have changed", m.rowOf(changed))
	}
}

func (m *model) reserve() {
	for _, it := range m.reservations {
		r := m.rowOf(it)
		switch owner := m.owners[r.unique]; {
		case owner != nil && owner != r && owner.state == spillway.Delivered:
			it.Unique.Answer = store.Taken
		case owner == nil || owner == r || owner.state != spillway.Pending ||
			owner.Part == r.Part && owner.key == r.key && owner.Offset > r.Offset:
			it.Unique.Answer, m.owners[r.unique] = store.Reserved, r
		default:
			it.Unique.Answer = store.Wait
		}
		m.s.EndReservation(it)
	}
	m.reservations = nil
}

func (m *model) dispatch() {
	for len(m.calls) < m.workers && m.s.Ready() {
		items, number := m.s.Take(nil, func(t *Tenant, _ bool) int {
			return lo.Ternary(t.Name != "" && t.Name == m.blocked, 0, 1+m.rnd.IntN(2))
		})
		for _, it := range items {
			r := m.rowOf(it)
			m.checkSend(r)
			m.sent = append(m.sent, r)
			class := r.poison
			if m.down != "" {
				class = m.down
			} else if r.flaky > 0 {
				r.flaky--
				class = spillway.Unavailable
			}
			f := call{it: it, row: r, number: number}
			r.received = class == ""
			if !r.received {
				f.err, r.failed = class.Wrap(errors.New("no")), true
			}
			m.calls = append(m.calls, f)
		}
	}
	for m.s.Reading() < 3 {
		r := m.s.NextRead(2 * max(m.config.Batch, m.workers))
		if r == nil {
			break
		}
		m.reads = append(m.reads, r)
	}
	if m.reservations == nil {
		m.reservations = m.s.TakeReservations(m.config.Batch)
	}
}

func pick[T any](rnd *rand.Rand, from *[]T) T {
	i := rnd.IntN(len(*from))
	v := (*from)[i]
	*from = slices.Delete(*from, i, i+1)
	return v
}

func (m *model) tick() {
	m.now = m.now.Add(time.Duration(m.rnd.IntN(700)) * time.Millisecond)
	if m.s.Down = m.down != ""; m.s.Down {
		m.s.Outage(nil)
		if m.rnd.IntN(10) == 0 {
			m.s.Park(nil)
		}
	}
	for _, t := range m.s.Tenants() {
		t.Down = t.Name != "" && t.Name == m.blocked
	}
	m.s.Tick(m.now)
	for i, w := range m.config.Windows { // A commit, or else growth past records that cannot be sent.
		if i > 0 || !m.stuck {
			w.Room = max(1+m.rnd.IntN(5), w.admitted+w.reading+m.rnd.IntN(2))
		}
	}
}

func (m *model) step() {
	switch n := m.rnd.IntN(20); {
	case n < 12 && len(m.calls) > 0:
		if f := pick(m.rnd, &m.calls); m.fallback && n == 0 {
			m.s.Degraded(f.it, f.err)
		} else {
			m.s.Done(f.it, f.number, f.err)
		}
	case n < 16 && len(m.reads) > 0:
		m.answer(pick(m.rnd, &m.reads))
	case n < 17 && m.reservations != nil:
		m.reserve()
	case n%2 == 0:
		m.tick()
	default:
		m.sync()
	}
	m.dispatch()
	m.checkMemory()
}

// redrive makes a dead letter, cured, and what it holds pending.
func (m *model) redrive(letter *row) {
	letter.state, letter.poison, m.stale[letter.Part] = spillway.Pending, "", true
	for _, r := range m.parts[letter.Part] {
		if r.state == spillway.Held && r.holder == letter.Offset {
			r.state = spillway.Pending
		}
	}
}

func (m *model) setAside(r *row) {
	if r.state == spillway.Pending {
		r.state, m.stale[r.Part] = spillway.Dead, true
		m.setAsideKeys[[2]uint64{uint64(r.Part), r.key}] = true
	}
}
