package kafka

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/samber/lo"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/source"
)

var (
	_ source.Inspector  = (*Source)(nil)
	_ source.Transactor = (*Source)(nil)
)

// Inspect finds the partitions of the topics whose replicas are out of sync, or that have no leader.
func (s *Source) Inspect(ctx context.Context, _ string, topics []string) (source.Inspection, error) {
	named := make([]kmsg.MetadataRequestTopic, len(topics))
	for i := range topics {
		named[i].Topic = &topics[i]
	}
	var resp *kmsg.MetadataResponse
	err := s.ask(ctx, "read the replicas of "+text.Safe(text.List(topics, 3)), func(ctx context.Context) (err error) {
		if resp, err = s.metadata(ctx, named); err != nil {
			return err
		}
		for _, t := range resp.Topics { // A topic that was refused has no partitions, and would look healthy.
			if t.ErrorCode != 0 && len(t.Partitions) == 0 {
				return permanent{fmt.Errorf("cannot read the replicas of %s: %w", text.Safe(lo.FromPtr(t.Topic)), kerr.ErrorForCode(t.ErrorCode))}
			}
		}
		return nil
	})
	if err != nil {
		return source.Inspection{}, err
	}
	inSync := map[spillway.Partition]int{}
	missing := map[string]bool{}
	var offline []string
	for _, t := range resp.Topics {
		for _, p := range t.Partitions {
			partition := spillway.Partition{Topic: lo.FromPtr(t.Topic), Number: p.Partition}
			for _, node := range p.Replicas {
				if p.Leader < 0 || !slices.Contains(p.ISR, node) {
					inSync[partition], missing[strconv.Itoa(int(node))] = len(p.ISR), true
				}
			}
			if p.Leader < 0 {
				offline = append(offline, partition.String())
			}
		}
	}
	if len(inSync) == 0 {
		return source.Inspection{}, nil
	}

	const least = "min.insync.replicas"
	settings, _ := s.topicSettings(ctx, topics, least) // The finding stands without them.
	var short, tooShort []string
	for _, p := range slices.SortedFunc(maps.Keys(inSync), spillway.Partition.Compare) {
		short = append(short, p.String())
		if n, err := strconv.Atoi(settings[p.Topic][least]); err == nil && inSync[p] < n && !slices.Contains(offline, p.String()) {
			tooShort = append(tooShort, p.String())
		}
	}
	f := source.Finding{
		Cause: "under_replicated", Stops: len(offline)+len(tooShort) > 0,
		Evidence: fmt.Sprintf("The replicas of %s on broker %s are out of sync.", text.Safe(text.List(short, 5)), text.List(slices.Sorted(maps.Keys(missing)), 5)),
		Next:     "Unless partitions are being reassigned, a broker is down or overloaded. See to it first: a drain would add to the load. To follow the replicas:",
		Command:  s.settings().ToolCommand("kafka-topics.sh", "--describe", "--under-replicated-partitions"),
	}
	if len(tooShort) > 0 {
		f.Evidence += fmt.Sprintf(" Fewer than %s are left for %s, so writes with acks=all are refused.", least, text.Safe(text.List(tooShort, 5)))
	}
	if len(offline) > 0 {
		slices.Sort(offline)
		f.Evidence += fmt.Sprintf(" There is no leader for %s, so nothing there can be read.", text.Safe(text.List(offline, 5)))
		f.Command = s.settings().ToolCommand("kafka-topics.sh", "--describe", "--unavailable-partitions")
	}
	return source.Inspection{Findings: []source.Finding{f}}, nil
}

// OpenTransaction returns the oldest transaction that is open in p, or nil. It
// has the transactional ID and the times only if the user may describe that ID.
func (s *Source) OpenTransaction(ctx context.Context, p spillway.Partition) (*source.Transaction, error) {
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	admin := kadm.NewClient(s.client)
	described, err := admin.DescribeProducers(ctx, kadm.TopicsSet{p.Topic: {p.Number: {}}})
	if err == nil {
		err = described[p.Topic].Partitions[p.Number].Err
	}
	if err != nil {
		return nil, fmt.Errorf("list the producers of %s: %w", text.Safe(p.String()), s.explainDenied(err, "Read", p.Topic, ""))
	}
	var oldest *kadm.DescribedProducer
	for _, producer := range described.SortedProducers() {
		if at := producer.CurrentTxnStartOffset; at >= 0 && (oldest == nil || at < oldest.CurrentTxnStartOffset) {
			oldest = &producer
		}
	}
	if oldest == nil {
		return nil, nil
	}
	open := &source.Transaction{
		Producer: fmt.Sprintf("producer ID %d", oldest.ProducerID),
		Command:  s.settings().ToolCommand("kafka-transactions.sh", "find-hanging", "--topic", p.Topic, "--partition", strconv.Itoa(int(p.Number))),
	}
	listed, _ := admin.ListTransactions(ctx, []int64{oldest.ProducerID}, nil) // No coordinator knows of one that hangs.
	for id, t := range listed {
		if t.ProducerID != oldest.ProducerID {
			continue
		}
		open.Producer = fmt.Sprintf("transactional.id %s (%s)", text.Safe(id), open.Producer)
		details, _ := admin.DescribeTransactions(ctx, id) // The name is enough to go on with.
		if d := details[id]; d.Err == nil && d.StartTimestamp > 0 {
			open.Started, open.Timeout = time.UnixMilli(d.StartTimestamp), time.Duration(d.TimeoutMillis)*time.Millisecond
			open.Command = s.settings().ToolCommand("kafka-transactions.sh", "describe", "--transactional-id", id)
		}
	}
	return open, nil
}
