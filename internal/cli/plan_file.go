package cli

import (
	"fmt"
	"slices"
	"strings"

	"github.com/spillway/spillway/internal/errkind"
	"github.com/spillway/spillway/internal/evidence/pasted"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/lag"
)

// pastedReports reads --from-file, and keeps what -g and -t name.
func (a *app) pastedReports(path string) (reports []lag.Report, system string, err error) {
	in, name := a.out.stdin, "standard input"
	if path != "-" {
		content, err := text.ReadFile(path, pasted.MaxSize)
		if err != nil {
			return nil, "", err
		}
		in, name = strings.NewReader(content), text.Safe(path)
	}
	if reports, system, err = pasted.ParseSystem(in); err != nil {
		return nil, "", fmt.Errorf("read %s: %w", name, err)
	}
	if len(reports) == 1 && reports[0].Group == "" {
		reports[0].Group = a.settings.group
	}
	all := pastedGroups(reports)
	if reports = slices.DeleteFunc(reports, func(r lag.Report) bool { return a.settings.group != "" && r.Group != a.settings.group }); len(reports) == 0 {
		return nil, "", errkind.Usage("%s has no group %s. It has %s", name, a.settings.group, all)
	}
	if len(a.settings.topics) == 0 {
		return reports, system, nil
	}
	found := map[string]bool{}
	for i := range reports {
		r := &reports[i]
		before := len(r.Partitions)
		r.Partitions = slices.DeleteFunc(r.Partitions, func(p lag.Partition) bool {
			topic, _, _ := strings.Cut(p.Topic, "@")
			found[topic] = true
			return !slices.Contains(a.settings.topics, topic)
		})
		if len(r.Partitions) < before {
			r.ConsumeRate = nil // It was that of all topics.
		}
		r.Total()
	}
	for _, topic := range a.settings.topics {
		if !found[topic] {
			return nil, "", errkind.Usage("%s has no rows of the topic %s. Check -t, or leave it out", name, topic)
		}
	}
	return slices.DeleteFunc(reports, func(r lag.Report) bool { return len(r.Partitions) == 0 }), system, nil
}

func pastedGroups(reports []lag.Report) string {
	names := make([]string, len(reports))
	for i, r := range reports {
		names[i] = fmt.Sprintf("%s (lag %s)", text.ShellQuote(r.Group), text.Count(r.Lag))
	}
	return text.List(names, 10)
}

func (a *app) planFromFile(path string, f *planFigures) error {
	reports, system, err := a.pastedReports(path)
	if err != nil {
		return err
	}
	if len(reports) > 1 {
		return errkind.Usage("the input has several groups. Pick one with -g: %s", pastedGroups(reports))
	}
	f.System = system
	f.take(&reports[0])
	return nil
}
