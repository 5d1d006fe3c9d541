package kafkatarget

import (
	"context"
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/spillway/spillway/internal/text"
)

const (
	// limitsTTL is how long a topic's settings are used before they are read again.
	limitsTTL = time.Minute
	unlimited = time.Duration(math.MaxInt64)
)

// The settings of a topic that bear on whether it takes a record, and how long it keeps it.
const (
	cleanupPolicy  = "cleanup.policy"
	retentionMs    = "retention.ms"
	retentionBytes = "retention.bytes"
	timestampType  = "message.timestamp.type"
	beforeMaxMs    = "message.timestamp.before.max.ms"
	afterMaxMs     = "message.timestamp.after.max.ms"
	// differenceMaxMs stands for each of the two above, in a Kafka before 4.0 on which that is not set.
	differenceMaxMs = "message.timestamp.difference.max.ms"
)

// limit is a setting that holds a duration.
type limit struct {
	setting string
	most    time.Duration
}

// limits is what a topic does with a record's timestamp.
type limits struct {
	// unknown, if not nil, is why the settings could not be read. No limit is set then.
	unknown error
	// appendTime means that the broker replaces each timestamp with its own time.
	appendTime               bool
	compacted                bool
	retention, before, after limit
	read                     time.Time
}

// errUnanswered marks a failure to read the settings that may pass.
var errUnanswered = errors.New("the request for them failed")

// limits returns the topic's limits, as they were at most maxAge ago. While one
// call reads them again, the others go on with the old ones.
func (t *Target) limits(ctx context.Context, maxAge time.Duration) *limits {
	old := t.lastLimits.Load()
	if old != nil && time.Since(old.read) < maxAge {
		return old
	}
	if old == nil {
		t.describing.Lock()
	} else if !t.describing.TryLock() {
		return old
	}
	defer t.describing.Unlock()
	if newer := t.lastLimits.Load(); newer != old {
		return newer
	}
	l, err := t.describeLimits(ctx)
	switch {
	case err == nil:
	case old != nil && errors.Is(err, errUnanswered) && old.unknown == nil:
		l = *old
	default:
		l = limits{unknown: err}
	}
	if ctx.Err() == nil { // A call that was cut off has learnt nothing for the others.
		l.read = time.Now()
		t.lastLimits.Store(&l)
	}
	return &l
}

// describeLimits asks with franz-go, which sends no request that the broker does not know.
func (t *Target) describeLimits(ctx context.Context) (limits, error) {
	client, err := t.settings.Reader(kgo.RequestRetries(1))
	if err != nil {
		return limits{}, err
	}
	defer client.Close()
	ctx, cancel := context.WithTimeout(ctx, metadataTimeout)
	defer cancel()
	req := kmsg.NewPtrDescribeConfigsRequest()
	req.Resources = []kmsg.DescribeConfigsRequestResource{{ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: t.topic}}
	resp, err := req.RequestWith(ctx, client)
	if err != nil {
		return limits{}, fmt.Errorf("%w: %w", errUnanswered, err)
	}
	settings := map[string]string{}
	for _, resource := range resp.Resources {
		err := kerr.ErrorForCode(resource.ErrorCode)
		switch {
		case errors.Is(err, kerr.TopicAuthorizationFailed):
			return limits{}, fmt.Errorf("this user lacks the DescribeConfigs right, which is granted with %s", t.settings.GrantCommand("DescribeConfigs", "topic", t.topic))
		case kerr.IsRetriable(err):
			return limits{}, fmt.Errorf("%w: %w", errUnanswered, err)
		case err != nil:
			return limits{}, err
		}
		for _, c := range resource.Configs {
			if c.Value != nil {
				settings[c.Name] = *c.Value
			}
		}
	}
	t.warnOfSize(settings)
	return parseLimits(settings)
}

// warnOfSize tells of a limit on a partition's size. It is no reason to refuse: what it deletes depends on the consumers' pace.
func (t *Target) warnOfSize(settings map[string]string) {
	most, err := strconv.ParseInt(settings[retentionBytes], 10, 64)
	if err == nil && most >= 0 && most < math.MaxInt64 && deletes(settings) {
		t.warn("size", "Topic %s keeps only %s of each partition (%s), and deletes older records whether they have been read or not. If its consumers may fall further behind than that, set --rate, or raise that setting.",
			t.topic, text.Bytes(most), retentionBytes)
	}
}

// deletes reports whether the topic's retention applies, which it does not where the topic is only compacted.
func deletes(settings map[string]string) bool {
	policy, given := settings[cleanupPolicy]
	return !given || strings.Contains(policy, "delete")
}

func parseLimits(settings map[string]string) (l limits, err error) {
	none := limit{most: unlimited}
	l = limits{appendTime: settings[timestampType] == "LogAppendTime", compacted: strings.Contains(settings[cleanupPolicy], "compact"), retention: none, before: none, after: none}
	if l.appendTime {
		return l, nil
	}
	if deletes(settings) {
		if _, given := settings[retentionMs]; !given {
			return l, errors.New("the broker does not give " + retentionMs)
		}
		if l.retention, err = firstLimit(settings, retentionMs); err != nil {
			return l, err
		}
	}
	if l.before, err = firstLimit(settings, beforeMaxMs, differenceMaxMs); err != nil {
		return l, err
	}
	l.after, err = firstLimit(settings, afterMaxMs, differenceMaxMs)
	return l, err
}

// firstLimit returns the first of the settings that sets a limit.
func firstLimit(settings map[string]string, names ...string) (limit, error) {
	for _, name := range names {
		value, given := settings[name]
		millis, err := strconv.ParseInt(value, 10, 64)
		if given && err != nil {
			return limit{}, fmt.Errorf(`the broker gives %s as "%s"`, name, text.Clip(text.Safe(value), 40))
		}
		if given && millis >= 0 && millis < unlimited.Milliseconds() {
			return limit{name, time.Duration(millis) * time.Millisecond}, nil
		}
	}
	return limit{most: unlimited}, nil
}
