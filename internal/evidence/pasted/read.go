package pasted

import (
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/spillway/spillway/internal/errkind"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/lag"
)

// Read parses the file at path, or stdin if path is "-", and keeps the rows of the group and of the topics.
// An empty group, or no topics, keeps all. One that the input lacks is wrong usage.
func Read(path string, stdin io.Reader, group string, topics []string) (reports []lag.Report, system string, err error) {
	in, name := stdin, "standard input"
	if path != "-" {
		content, err := text.ReadFile(path, MaxSize)
		if err != nil {
			return nil, "", err
		}
		in, name = strings.NewReader(content), text.Safe(path)
	}
	if reports, system, err = ParseSystem(in); err != nil {
		return nil, "", fmt.Errorf("read %s: %w", name, err)
	}
	if len(reports) == 1 && reports[0].Group == "" {
		reports[0].Group = group
	}
	all := Groups(reports)
	reports = slices.DeleteFunc(reports, func(r lag.Report) bool { return group != "" && r.Group != group })
	if len(reports) == 0 {
		return nil, "", errkind.Usage("%s has no group %s. It has %s", name, group, all)
	}
	if len(topics) == 0 {
		return reports, system, nil
	}
	found := map[string]bool{}
	for i := range reports {
		r := &reports[i]
		before := len(r.Partitions)
		r.Partitions = slices.DeleteFunc(r.Partitions, func(p lag.Partition) bool {
			topic, _, _ := strings.Cut(p.Topic, "@")
			found[topic] = true
			return !slices.Contains(topics, topic)
		})
		if len(r.Partitions) < before {
			r.ConsumeRate = nil // It was that of all topics.
		}
		r.Total()
	}
	for _, topic := range topics {
		if !found[topic] {
			return nil, "", errkind.Usage("%s has no rows of the topic %s. Check -t, or leave it out", name, topic)
		}
	}
	return slices.DeleteFunc(reports, func(r lag.Report) bool { return len(r.Partitions) == 0 }), system, nil
}

// Groups lists the reports' groups with their lag, for a message.
func Groups(reports []lag.Report) string {
	names := make([]string, len(reports))
	for i, r := range reports {
		names[i] = fmt.Sprintf("%s (lag %s)", text.ShellQuote(r.Group), text.Count(r.Lag))
	}
	return text.List(names, 10)
}
