package kafkatarget

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/replay/target"
)

// Timestamps says which timestamp a record is written with. Kafka counts a
// topic's retention from that, and not from when the record arrived.
type Timestamps int

const (
	// TimestampOriginal keeps the record's, and refuses to write a record that the topic would soon delete.
	TimestampOriginal Timestamps = iota
	// TimestampNow gives it the time of writing, and keeps its own in [HeaderOriginalTimestamp].
	TimestampNow
	// TimestampUnchecked keeps the record's, whatever the topic will do with it.
	TimestampUnchecked
)

// HeaderOriginalTimestamp holds the timestamp that [TimestampNow] has replaced, in
// RFC 3339. A record that has the header already keeps that one, which is the older.
const HeaderOriginalTimestamp = "spillway.original-timestamp"

const (
	// minTimeLeft is how long a record must have left in the topic, so that its consumers
	// can read it. Where the retention is short, a quarter of that is enough.
	minTimeLeft = time.Hour
	// freshFor is the age up to which a record goes to a topic whose retention is unknown.
	freshFor = time.Hour
	// noTimestamp is Kafka's own mark for a record without one. No limit applies to it.
	noTimestamp = -1

	timeLayout = "2006-01-02T15:04:05.000Z"
	stampNow   = "Add --timestamp now, which writes each record with the current time and keeps its own in the header " + HeaderOriginalTimestamp
)

func hasTimestamp(d *target.Delivery) bool {
	return !d.Timestamp.IsZero() && d.Timestamp.UnixMilli() != noTimestamp
}

// oldestKept is the greatest age at which a record still stays long enough.
func (l *limits) oldestKept() time.Duration {
	if l.retention.most == unlimited {
		return unlimited
	}
	return l.retention.most - min(minTimeLeft, l.retention.most/4)
}

// SafeTimestamps reads the topic's settings, and returns the timestamps that they allow.
func (t *Target) SafeTimestamps(ctx context.Context) (from, to time.Time, err error) {
	if t.Timestamps == TimestampNow {
		t.limits(ctx, limitsTTL) // A limit on the size holds for new timestamps too, and gives a warning.
	}
	if t.Timestamps != TimestampOriginal {
		return from, to, nil
	}
	l, now := t.limits(ctx, 0), time.Now()
	if l.unknown != nil {
		t.warnOfUnknown(l)
		return now.Add(-freshFor), to, ctx.Err()
	}
	if oldest := min(l.oldestKept(), l.before.most); oldest != unlimited {
		from = now.Add(-oldest)
	}
	if l.after.most != unlimited {
		to = now.Add(l.after.most)
	}
	return from, to, nil
}

// CheckTimestamp fails if the topic would refuse the record's timestamp, or
// would delete the record within an hour. Where the topic's settings cannot be
// read, it fails for a record that is more than an hour old.
func (t *Target) CheckTimestamp(ctx context.Context, d *target.Delivery) error {
	if t.Timestamps != TimestampOriginal || !hasTimestamp(d) {
		return nil
	}
	if t.lastLimits.Load() == nil { // A topic that is missing must not pass for one whose settings are hidden.
		if err := t.Check(ctx); err != nil {
			return err
		}
	}
	l, now := t.limits(ctx, limitsTTL), time.Now()
	if l.unknown == nil && d.Timestamp.Sub(now) > l.after.most {
		return spillway.Misconfigured.Wrap(fmt.Errorf("topic %s would refuse %s, which is more than %s ahead (%s). %s. Or raise that setting",
			t.topic, describeRecord(d), text.Duration(l.after.most), l.after.setting, stampNow))
	}
	return t.checkAge(l, d, now)
}

// checkAges returns nil, or an error for each delivery if any is too old. It leaves a
// timestamp in the future to the broker, which rejects that record alone.
func (t *Target) checkAges(ctx context.Context, batch []*target.Delivery) []error {
	if t.Timestamps != TimestampOriginal || !slices.ContainsFunc(batch, hasTimestamp) {
		return nil
	}
	l, now := t.limits(ctx, limitsTTL), time.Now()
	for i, d := range batch {
		if !hasTimestamp(d) {
			continue
		}
		err := t.checkAge(l, d, now)
		if err == nil {
			continue
		}
		class := spillway.ClassOf(err)
		if ctx.Err() != nil {
			class = spillway.Unavailable
		}
		// The others have no fault of their own, so a replay that stops names this one.
		errs := slices.Repeat([]error{spillway.Unavailable.Wrap(err)}, len(batch))
		errs[i] = class.Wrap(err)
		return errs
	}
	return nil
}

func (t *Target) checkAge(l *limits, d *target.Delivery, now time.Time) error {
	age := now.Sub(d.Timestamp)
	refuse := func(format string, args ...any) error {
		return spillway.Misconfigured.Wrap(fmt.Errorf(format, args...))
	}
	switch {
	case l.unknown != nil && age > freshFor:
		err := fmt.Errorf("topic %s may delete %s at once, since that is %s old and Kafka counts the retention from it. The topic's settings cannot be read: %w. %s. "+
			"Or, if you know that the topic keeps records so old, add --timestamp unchecked", t.topic, describeRecord(d), text.Duration(age), l.unknown, stampNow)
		if errors.Is(l.unknown, errUnanswered) {
			return spillway.Unavailable.Wrap(err)
		}
		return spillway.Misconfigured.Wrap(err)
	case l.unknown != nil:
		t.warnOfUnknown(l)
	case l.appendTime:
		t.warn("appendTime", "Topic %s replaces each record's timestamp with the broker's time (LogAppendTime). To keep the original in a header, add --timestamp now.", t.topic)
	case age > l.before.most:
		return refuse("topic %s would refuse %s, which is more than %s old (%s). %s. Or raise that setting",
			t.topic, describeRecord(d), text.Duration(l.before.most), l.before.setting, stampNow)
	case age > l.oldestKept():
		when := "within minutes"
		if left := l.retention.most - age; left > 0 {
			when = "in " + text.Duration(left)
		}
		return refuse("topic %s would delete %s %s: that is %s old, and the topic keeps a record for %s from its timestamp (%s). %s. Or raise that setting",
			t.topic, describeRecord(d), when, text.Duration(age), text.Duration(l.retention.most), retentionMs, stampNow)
	case age > l.retention.most/2:
		t.warn("aged", "Some records have used more than half of topic %s's retention of %s, which counts from their timestamps: one has %s left. Read them in time, or add --timestamp now.",
			t.topic, text.Duration(l.retention.most), text.Duration(l.retention.most-age))
	}
	return nil
}

// describeRecord names a record and its timestamp.
func describeRecord(d *target.Delivery) string {
	name := "a record"
	if d.Topic != "" {
		name = "record " + text.Safe(d.ID().String())
	}
	return name + " (timestamp " + d.Timestamp.UTC().Format(time.RFC3339) + ")"
}

func (t *Target) warnOfUnknown(l *limits) {
	t.warn("unknown", "The retention of topic %s is not checked, since its settings cannot be read: %v. Records up to %s old are sent; an older one needs --timestamp now.",
		t.topic, l.unknown, text.Duration(freshFor))
}

// warn keeps the first warning of each kind.
func (t *Target) warn(kind, format string, args ...any) {
	if _, have := t.warnings.Load(kind); !have {
		t.warnings.LoadOrStore(kind, text.Safe(fmt.Sprintf(format, args...)))
	}
}

// Warnings tells of a retention that is unknown, half used or limited by size, of a topic that replaces timestamps,
// and of a broker that refuses large requests.
func (t *Target) Warnings() (all []string) {
	for _, warning := range t.warnings.Range {
		all = append(all, warning.(string))
	}
	slices.Sort(all)
	return all
}

// stamped returns the deliveries with the timestamps that they are written with.
func (t *Target) stamped(batch []*target.Delivery) []*target.Delivery {
	if t.Timestamps != TimestampNow {
		return batch
	}
	copies, stamped := make([]target.Delivery, len(batch)), make([]*target.Delivery, len(batch))
	for i, d := range batch {
		copies[i], stamped[i] = *d, &copies[i]
		copies[i].Timestamp = time.Time{}
		if hasTimestamp(d) && !slices.ContainsFunc(d.Headers, func(h spillway.Header) bool { return h.Key == HeaderOriginalTimestamp }) {
			original := spillway.Header{Key: HeaderOriginalTimestamp, Value: d.Timestamp.UTC().AppendFormat(nil, timeLayout)}
			copies[i].Headers = append(slices.Clip(d.Headers), original)
		}
	}
	return stamped
}
