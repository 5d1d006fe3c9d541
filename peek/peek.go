// Package peek looks into a backlog, at its broker or in a spill: it lists the records that a query
// picks, with what holds each, or counts them by a value.
//
// It only reads. It joins no group, commits and claims nothing, and spends no delivery.
package peek

import (
	"context"
	"slices"
	"time"

	"github.com/samber/lo"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/errkind"
	"github.com/spillway/spillway/internal/expression"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/source"
	"github.com/spillway/spillway/staging"
)

// The states of a record at its broker. They are in no ledger.
const (
	// Waiting means that the group has neither committed past the record nor acknowledged it.
	Waiting spillway.State = "waiting"
	// Committed means that the group's offset is past it. Only an ID finds such a record.
	Committed spillway.State = "committed"
)

const (
	maxLimit = 10_000
	maxIDs   = 1000
)

// Backlog is where to look. It is safe for concurrent use.
type Backlog struct {
	decoder Decoder
	// open returns the place as it stands now, for one query.
	open func(context.Context, *Query) (place, error)
}

// Decoder decodes values that are not plain JSON. It is the same as replay's.
type Decoder = expression.Decoder

// WithDecoder returns the same backlog, whose expressions see values as decoder gives them.
func (b *Backlog) WithDecoder(decoder Decoder) *Backlog { return &Backlog{decoder, b.open} }

// AtBroker returns the records that wait for a group. It refuses a source that
// is neither a [source.Log] nor a [source.Browser], since to look would be to receive.
func AtBroker(src source.Source, group string) (*Backlog, error) {
	b := &Backlog{}
	switch src := src.(type) {
	case source.Log:
		b.open = func(ctx context.Context, q *Query) (place, error) { return openLog(ctx, src, group, q) }
	case source.Browser:
		b.open = func(ctx context.Context, q *Query) (place, error) { return openQueue(ctx, src, group, q) }
	default:
		return nil, errkind.Usage("the broker at %s shows a message only by delivering it. Drain the backlog, and look in the store", src.Address())
	}
	if group == "" {
		return nil, errkind.Usage("name the group whose backlog to read with -g, or leave out -b to read the store")
	}
	return b, nil
}

// InStore returns the records of a spill, in any state. An empty name means the store's only spill.
func InStore(ctx context.Context, s *staging.Store, spill string) (*Backlog, error) {
	sp, err := store.Of(s).Spill(ctx, spill)
	if err != nil {
		return nil, err
	}
	return &Backlog{open: func(ctx context.Context, q *Query) (place, error) { return openSpill(ctx, sp, q) }}, nil
}

// Query picks the records that meet all its conditions. The zero Query picks all.
type Query struct {
	// Key, unless nil, is the record's whole key.
	Key []byte
	// Where is an expression that is true of the wanted records. As a replay's filter
	// does, it sees the corrected value of a record that has one.
	Where string
	// States are those of the ledger. At a broker, only [Waiting] may be given.
	States []spillway.State
	// Topics are by default all that the group reads, or that the spill holds.
	Topics     []string
	Partitions []int32
	// IDs, 1,000 at most, go with no other condition but Where, and must be of the Topics if any are given.
	IDs []spillway.ID

	// Limit is how many records or values the result holds: by default 100 records or 20 values, and 10,000 at most.
	Limit int
	// After, unless it is zero, is the ID after which a list begins. The counts still cover all records.
	After spillway.ID
	// Sample, unless it is 0, is about how many records to read, spread evenly, where there are more.
	Sample int64
	// Within, unless it is 0, is how long to read. The result then says that it is not complete.
	Within time.Duration

	// Progress, if set, is called now and then, one call at a time. total is about how many will be read, or 0 if that is unknown.
	Progress func(read, total int64)
	// Notify, if set, is told that the broker is being waited for. It must be safe for concurrent use.
	Notify func(message string)
}

// Validate returns the error that any use of the query would, wherever it looks.
func (q Query) Validate() error {
	_, err := q.compile()
	return err
}

// compile checks the query, and returns its expression if it has one.
func (q Query) compile() (where *expression.Program, err error) {
	if slices.Contains(q.States, missed) {
		return nil, missedIsNoState()
	}
	for _, state := range q.States {
		if known := spillway.States(); state != Waiting && !slices.Contains(known, state) {
			return nil, errkind.Usage("--state: there is no state %q. The states are %s", text.Clip(string(state), 40),
				text.List(lo.Map(known, func(s spillway.State, _ int) string { return string(s) }), 0))
		}
	}
	for _, id := range q.IDs {
		if len(q.Topics) > 0 && !slices.Contains(q.Topics, id.Topic) {
			return nil, errkind.Usage("%s is of a topic that -t does not name. An ID names its topic, so leave out -t", text.Safe(id.String()))
		}
	}
	switch {
	case q.Limit < 0 || q.Limit > maxLimit:
		return nil, errkind.Usage("give --limit a number from 1 to %s", text.Count(maxLimit))
	case q.Sample < 0 || q.Within < 0:
		return nil, errkind.Usage("neither the sample nor the time to read can be negative")
	case len(q.IDs) > maxIDs:
		return nil, errkind.Usage("%s IDs are too many: give at most %s at a time", text.Count(int64(len(q.IDs))), text.Count(maxIDs))
	case len(q.IDs) > 0 && (q.Key != nil || len(q.States)+len(q.Partitions) > 0 || q.Sample > 0):
		return nil, errkind.Usage("an ID names its record: leave out --key, --state, --partition and --sample")
	case q.Where == "":
		return nil, nil
	}
	if where, err = expression.Compile(q.Where); err == nil {
		err = where.CheckBool()
	}
	if err != nil {
		return nil, errkind.Usage("--where: %v", err)
	}
	return where, nil
}

// Coverage says what a result rests on. A record that it counts as not read, or as failed, may or may not match.
type Coverage struct {
	// Source is "broker" or "store".
	Source string `json:"source"`
	// Read counts the records that were looked at, and Matched those of them that the query picks.
	Read    int64 `json:"read"`
	Matched int64 `json:"matched"`
	// Total is how many there were to look at when it began, or null if the broker does not say. A log counts
	// offsets, some of which may hold no record.
	Total *int64 `json:"total"`
	// Complete means that every record was read: it neither sampled nor stopped early, and none is pruned, expired,
	// missing, absent or behind an open transaction.
	Complete bool `json:"complete"`
	Sampled  bool `json:"sampled"`
	// Failed are the records on which an expression failed, as it does on a value that cannot be decoded.
	Failed Failed `json:"failed,omitzero"`
	// Pruned counts the settled records whose rows the store has deleted, and Missing those whose rows are gone otherwise.
	Pruned  int64 `json:"pruned"`
	Missing int64 `json:"missing,omitempty"`
	// Expired counts the offsets that the broker removed before they were consumed or staged.
	Expired int64 `json:"expired"`
	// Notes say all this in sentences that are safe for a terminal, and whatever else limits the result.
	Notes []string `json:"notes"`
}

// Failed counts records on which an expression failed.
type Failed struct {
	Count int64 `json:"count"`
	// First is the first of them, and Error says why.
	First string `json:"first"`
	Error string `json:"error"`
}

// place is a log, a queue or a spill, opened for one query.
type place interface {
	// extent returns the word for [Coverage.Source], and [Coverage.Total].
	extent() (kind string, total *int64)
	// read gives the scan the records, from any number of goroutines.
	read(ctx context.Context, s *scan) error
	// finish tells the scan what could not be read. It is called also when the time to read has run out.
	finish(ctx context.Context, s *scan) error
	// explain says what holds each of the records, which are in order of ID.
	explain(ctx context.Context, records []Record) error
	// whyAbsent says why there is no record with an ID.
	whyAbsent(id spillway.ID) string
}

// picks reports whether the query leaves a partition in.
func (q *Query) picks(p spillway.Partition) bool {
	return (len(q.Topics) == 0 || slices.Contains(q.Topics, p.Topic)) && (len(q.Partitions) == 0 || slices.Contains(q.Partitions, p.Number))
}

// offsetsIn returns, in order, the offsets that the query's IDs name in a partition.
func (q *Query) offsetsIn(p spillway.Partition) []int64 {
	offsets := lo.FilterMap(q.IDs, func(id spillway.ID, _ int) (int64, bool) {
		return id.Offset, store.PartitionOf(id) == p && id.Offset >= 0
	})
	slices.Sort(offsets)
	return slices.Compact(offsets)
}

// checkNames refuses a topic or a partition that is not among those of the owner, where it would read as an empty one.
func (q *Query) checkNames(owner string, have []spillway.Partition) error {
	topics := lo.UniqMap(have, func(p spillway.Partition, _ int) string { return p.Topic })
	for _, topic := range q.Topics {
		if !slices.Contains(topics, topic) {
			return errkind.Usage("%s has no topic %s. Leave out -t, or give one of its own: %s", owner, text.Safe(topic), text.Safe(text.List(topics, 10)))
		}
	}
	for _, number := range q.Partitions {
		if !slices.ContainsFunc(have, func(p spillway.Partition) bool { return p.Number == number && q.picks(p) }) {
			return errkind.Usage("%s has no partition %d. To see those that it has, use --top partition", owner, number)
		}
	}
	return nil
}

// checkAtBroker refuses the states of the ledger.
func (q *Query) checkAtBroker() error {
	if others := lo.Without(q.States, Waiting); len(others) > 0 {
		return errkind.Usage("--state %s is a state in the store, and the records at the broker all wait. Leave out -b to read the store", others[0])
	}
	return nil
}
