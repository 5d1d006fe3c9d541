package main

import (
	"os"
	"slices"
	"strings"
)

// The words by which the results are taken apart again.
const (
	resultsHeading = "\n## Results\n"
	summaryHead    = "| Work | Against | Target | Measured | |\n|---|---|---|---|---|\n"
	anotherSize    = " (at another size)"
	settingLead    = "What follows ran on "
	tableLead      = "### "
)

// section is all that the page says of one row. Its table is empty if the row has not run.
type section struct{ title, summary, setting, table string }

// parseResults takes apart what markdown has written.
func parseResults(page string) (sections []*section) {
	named := func(title string) *section {
		title = strings.TrimSuffix(strings.TrimSpace(title), anotherSize)
		if i := slices.IndexFunc(sections, func(s *section) bool { return s.title == title }); i >= 0 {
			return sections[i]
		}
		sections = append(sections, &section{title: title})
		return sections[len(sections)-1]
	}
	var current *section
	var setting string
	for line := range strings.Lines(strings.Replace(page, summaryHead, "", 1)) {
		switch {
		case strings.HasPrefix(line, settingLead):
			current, setting = nil, strings.TrimPrefix(line, settingLead)
		case strings.HasPrefix(line, tableLead):
			current = named(strings.TrimPrefix(line, tableLead))
			current.setting, current.table = setting, line
		case current != nil && current.table != "":
			current.table += line
		case strings.HasPrefix(line, "|"):
			if title, _, _ := strings.Cut(line[1:], "|"); current == nil || strings.TrimSpace(title) != "" {
				current = named(title)
			}
			current.summary += line
		}
	}
	return sections
}

// markdown writes the summary and the tables. A row without a result stays as it is in kept, and so does a
// table that is no row's. The setting is stated again wherever it differs from that of the table before.
func markdown(rows []row, all results, kept []*section) string {
	var sections []*section
	for _, r := range rows {
		result, ran := all[r.name]
		s := &section{title: r.title, summary: r.summary(result)}
		if ran {
			s.setting, s.table = result.Setting, r.markdown(result)
		}
		if i := slices.IndexFunc(kept, func(s *section) bool { return s.title == r.title }); i >= 0 {
			if !ran && kept[i].table != "" {
				s = kept[i]
			}
			kept = slices.Concat(kept[:i], kept[i+1:])
		}
		sections = append(sections, s)
	}
	summary, tables, setting := summaryHead, "", ""
	for _, s := range append(sections, kept...) {
		summary += s.summary
		if s.table == "" {
			continue
		}
		if s.setting != setting {
			setting = s.setting
			tables += "\n" + settingLead + setting
		}
		tables += "\n" + strings.TrimRight(s.table, "\n") + "\n"
	}
	return summary + tables
}

// writePage puts the results under the page's Results heading.
func (b *bench) writePage(all results) error {
	if b.page == "" {
		return nil
	}
	page, err := os.ReadFile(b.page)
	if err != nil {
		return err
	}
	method, earlier, _ := strings.Cut(strings.ReplaceAll(string(page), "\r\n", "\n"), resultsHeading)
	return os.WriteFile(b.page, []byte(method+resultsHeading+"\n"+markdown(b.rows(), all, parseResults(earlier))), 0o644)
}
