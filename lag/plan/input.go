package plan

import (
	"fmt"
	"strings"
	"time"

	"github.com/samber/lo"

	"github.com/spillway/spillway/internal/text"
)

// Input describes a backlog. Rates are records a second.
type Input struct {
	// System is one of [Systems]. The default is kafka.
	System string
	Lag    int64
	// Age is the measured age of the oldest waiting record. If it is zero, the age is Lag / ProduceRate.
	Age         time.Duration
	ProduceRate float64
	// ConsumerRate is the rate of one consumer.
	ConsumerRate float64
	Consumers    int
	// Partitions also counts RocketMQ's queues and Kinesis's shards. Zero means unknown, and sets no ceiling.
	Partitions int
	// Within is the time in which the group should catch up. It must be above zero.
	Within time.Duration
	// Headroom is spare capacity on top of what Within takes: 0.2 is 20%.
	Headroom float64
	// Retention is how long the broker keeps a record. Zero means no limit.
	Retention time.Duration
	// RetentionBytes is how much the broker keeps of each partition. Zero means no limit. It needs MessageSize.
	RetentionBytes int64
	MessageSize    int64
	RebalancePause time.Duration
	// Hottest is the partition with the most lag, or nil if that is unknown.
	Hottest *Partition
}

// Partition is one partition's part of a backlog.
type Partition struct {
	Name        string  `json:"name"`
	Lag         int64   `json:"lag"`
	ProduceRate float64 `json:"produce_rate"`
	// ConsumeRate is its measured rate, if any. It counts where it is above the input's ConsumerRate.
	ConsumeRate float64 `json:"consume_rate"`
}

// Between these bounds no formula overflows.
const minRate, maxRate = 1e-9, 1e15

func (in Input) check() error {
	hottest := lo.FromPtr(in.Hottest)
	for _, rate := range []float64{in.ProduceRate, in.ConsumerRate, hottest.ProduceRate, hottest.ConsumeRate} {
		if inRange := rate >= minRate && rate <= maxRate; rate != 0 && !inRange {
			return fmt.Errorf("a rate of %v a second is out of range: give 0, or from %v to %v", rate, minRate, maxRate)
		}
	}
	headroomOK := in.Headroom >= 0 && in.Headroom <= 5
	switch {
	case min(in.Lag, hottest.Lag, int64(in.Consumers), int64(in.Partitions), in.RetentionBytes, in.MessageSize) < 0,
		min(in.Age, in.Retention, in.RebalancePause) < 0:
		return fmt.Errorf("no count, size or duration of a plan can be negative")
	case in.Within <= 0:
		return fmt.Errorf("the time to catch up within must be above 0")
	case !headroomOK:
		return fmt.Errorf("a headroom of %v is out of range: give a fraction from 0 to 5, such as 0.2 for 20%%", in.Headroom)
	case in.RetentionBytes > 0 && in.MessageSize == 0:
		return fmt.Errorf("a size limit on retention needs the message size too")
	}
	return nil
}

var presets = map[string]Input{
	"web-events": {Lag: 2_000_000, ProduceRate: 5000, ConsumerRate: 800, Consumers: 8, Partitions: 24,
		Within: 30 * time.Minute, Headroom: 0.2, Retention: 72 * time.Hour, MessageSize: 1000},
	"payments": {Lag: 50_000, ProduceRate: 200, ConsumerRate: 40, Consumers: 6, Partitions: 12,
		Within: 10 * time.Minute, Headroom: 0.5, Retention: 7 * 24 * time.Hour, MessageSize: 2000},
	"log-pipeline": {Lag: 100_000_000, ProduceRate: 50_000, ConsumerRate: 4000, Consumers: 12, Partitions: 48,
		Within: 2 * time.Hour, Headroom: 0.1, Retention: 6 * time.Hour, MessageSize: 500},
}

// Presets returns the names that [Preset] takes.
func Presets() []string { return []string{"web-events", "payments", "log-pipeline"} }

// Preset returns an example of a workload, to be changed to fit one's own.
func Preset(name string) (Input, error) { return lookUp("preset", name, presets, Presets()) }

func lookUp[T any](kind, name string, table map[string]T, names []string) (T, error) {
	found, ok := table[strings.ToLower(strings.TrimSpace(name))]
	if !ok {
		return found, fmt.Errorf("there is no %s %q: choose from %s", kind, text.Clip(name, 40), text.List(names, 0))
	}
	return found, nil
}
