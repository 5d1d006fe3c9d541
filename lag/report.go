// Package lag measures how far a consumer group is behind, and finds out why.
// It works on any [source.Source], and only reads.
//
// A value that was not measured is a nil pointer, which is null in JSON. It is
// never zero in its place.
package lag

import (
	"slices"
	"time"

	"github.com/samber/lo"

	"github.com/spillway/spillway/source"
)

// Report is one measurement of one group, or of one broker's queues. Rates are records a second.
type Report struct {
	// Group is empty for queues, which have none.
	Group string `json:"group"`
	// State is the broker's own word for the group, such as Stable or Empty.
	State string `json:"state,omitempty"`
	// Lag is the sum of the partitions' lags that are known.
	Lag int64 `json:"lag"`
	// AtLeast means that some partition's lag is only a lower bound, and so Lag too.
	AtLeast bool `json:"at_least,omitempty"`
	// AgeSeconds is the age of the oldest waiting record.
	AgeSeconds  *float64 `json:"age_seconds"`
	ProduceRate *float64 `json:"produce_rate"`
	// ConsumeRate is that of the whole group.
	ConsumeRate *float64 `json:"consume_rate"`
	// ConsumeRateRough means that the sample saw too few commits, so that ConsumeRate, and GrowthRate with it, may be off several times over.
	ConsumeRateRough bool `json:"consume_rate_rough,omitempty"`
	// GrowthRate is how fast the lag grows. It is negative while the group catches up.
	GrowthRate *float64 `json:"growth_rate"`
	// Skew is the largest lag of a partition over the mean: 1 is even.
	Skew *float64 `json:"skew"`
	// RecordBytes is the mean size of some waiting records, not compressed.
	RecordBytes *float64 `json:"record_bytes"`
	// PackedShare is the part of that size which is left in a pack: 0.25 is a quarter.
	PackedShare *float64 `json:"packed_share,omitempty"`
	// SampleSeconds is how long the offsets were watched for the rates.
	SampleSeconds float64 `json:"sample_seconds"`
	// Consumers counts the members, also where the broker does not name them.
	Consumers  *int            `json:"consumers"`
	Members    []source.Member `json:"members"`
	Topics     []Topic         `json:"topics"`
	Partitions []Partition     `json:"partitions"`
	// Facts are what else the broker says, in its own terms.
	Facts []source.Fact `json:"facts,omitempty"`
	// Notes say what was not measured, and why.
	Notes []string `json:"notes,omitempty"`
	// Err is why [MeasureAll] could not read this group.
	Err error `json:"-"`
}

// Topic is a group's place in one topic, and the topic's limits.
type Topic struct {
	Name       string `json:"topic"`
	Partitions int    `json:"partitions"`
	Lag        int64  `json:"lag"`
	// RetentionSeconds is how long a record is kept, and RetentionBytes how much
	// one partition keeps. Each is [Unlimited] where there is no such limit.
	RetentionSeconds *float64 `json:"retention_seconds"`
	RetentionBytes   *int64   `json:"retention_bytes"`
	// Tiered means that older records are in remote storage, so that the partitions' StoredBytes are estimates.
	Tiered bool `json:"tiered,omitempty"`
}

// Unlimited is a retention that never deletes.
const Unlimited = -1

// Partition is a group's place in one partition. A queue is one partition, without offsets.
type Partition struct {
	Topic  string `json:"topic"`
	Number int32  `json:"partition"`
	// Committed is the next offset that the group will consume.
	Committed *int64 `json:"committed"`
	// End is the offset up to which records have been written: the high watermark.
	End *int64 `json:"end"`
	// Lag is End less Committed, as the broker's own tools count it.
	Lag *int64 `json:"lag"`
	// AtLeast means that Lag was counted by reading, which stopped before the end.
	AtLeast bool `json:"at_least,omitempty"`
	// AgeSeconds is the age of the oldest waiting record, by its timestamp. It is 0 where none waits.
	AgeSeconds  *float64 `json:"age_seconds"`
	ProduceRate *float64 `json:"produce_rate"`
	ConsumeRate *float64 `json:"consume_rate"`
	// Member is the ID of the member that owns the partition, and Host is where it runs.
	Member string `json:"member,omitempty"`
	Host   string `json:"host,omitempty"`
	// Start is the first offset that the broker still has.
	Start *int64 `json:"start,omitempty"`
	// Stable is set while a transaction is open: committed records can be read only up to it.
	Stable *int64 `json:"stable,omitempty"`
	// StoredBytes is the partition's size at the broker, which retention by size counts.
	StoredBytes *int64 `json:"stored_bytes,omitempty"`
	// Ready, InFlight and Delayed divide the lag, where the broker does.
	Ready    *int64 `json:"ready,omitempty"`
	InFlight *int64 `json:"in_flight,omitempty"`
	Delayed  *int64 `json:"delayed,omitempty"`
}

// Options say what to measure.
type Options struct {
	// Group is needed for a log.
	Group string
	// Topics are by default those that the group has offsets for or is assigned, or every queue.
	Topics []string
	// Sample is how long to watch the offsets. Zero measures no rates.
	Sample time.Duration
	// Flags end each spillway command that a finding suggests, such as "-b kafka:9092".
	// By default they name the source's address.
	Flags string
	// Only, if set, chooses the groups of [MeasureAll].
	Only func(group string) bool
	// AgeTimeout is how long the oldest records may be read, for their age. By default that is
	// 10 s, but 1 s where there is no sample and over 100 partitions.
	AgeTimeout time.Duration
}

// PastEnd names the partitions, as topic:number, in which the group's offset is past the end of the log. Their lag
// of 0 does not mean that the group has consumed them. It leaves out an offset that is only a little ahead, as one is
// where a busy group's offset was read after the end.
func (r *Report) PastEnd() (names []string) {
	for _, p := range r.Partitions {
		if p.pastEnd() {
			names = append(names, p.id().String())
		}
	}
	return names
}

func (p Partition) pastEnd() bool {
	const little = 100
	return p.Committed != nil && p.End != nil && *p.End >= 0 && *p.Committed-*p.End > min(little, *p.End)
}

// Total fills in what follows from the partitions: Lag, AgeSeconds, Skew and
// Topics. It keeps the limits of the topics that are already there.
func (r *Report) Total() {
	limits := lo.KeyBy(r.Topics, func(t Topic) string { return t.Name })
	r.Lag, r.AgeSeconds, r.Skew, r.Topics = 0, nil, nil, []Topic{}
	place := map[string]int{}
	var known, largest int64
	for _, p := range r.Partitions {
		i, ok := place[p.Topic]
		if !ok {
			i, place[p.Topic] = len(r.Topics), len(r.Topics)
			t := limits[p.Topic]
			r.Topics = append(r.Topics, Topic{Name: p.Topic, RetentionSeconds: t.RetentionSeconds, RetentionBytes: t.RetentionBytes, Tiered: t.Tiered})
		}
		r.Topics[i].Partitions++
		if p.Lag != nil {
			r.Topics[i].Lag += *p.Lag
			r.Lag += *p.Lag
			known, largest = known+1, max(largest, *p.Lag)
		}
		if p.AgeSeconds != nil && (r.AgeSeconds == nil || *p.AgeSeconds > *r.AgeSeconds) {
			r.AgeSeconds = new(*p.AgeSeconds)
		}
	}
	r.AtLeast = slices.ContainsFunc(r.Partitions, func(p Partition) bool { return p.AtLeast })
	if r.Lag > 0 && !r.AtLeast {
		r.Skew = new(float64(largest) * float64(known) / float64(r.Lag))
	}
	for _, p := range r.Partitions { // The zeros of the partitions without lag say nothing of those with it.
		if p.AgeSeconds == nil && p.Lag != nil && *p.Lag > 0 && r.AgeSeconds != nil && *r.AgeSeconds == 0 {
			r.AgeSeconds = nil
		}
	}
	if r.Members == nil {
		r.Members = []source.Member{}
	}
	if r.Partitions == nil {
		r.Partitions = []Partition{}
	}
}
