package pasted

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/source"
)

var (
	rpkHeader = regexp.MustCompile(`^TOPIC PARTITION CURRENT-OFFSET (LOG-START-OFFSET )?LOG-END-OFFSET LAG MEMBER-ID (INSTANCE-ID )?CLIENT-ID HOST( ERROR)?$`)
	rpkFact   = regexp.MustCompile(`(?i)^(COORDINATOR(?:-NODE|-PARTITION)?|STATE|BALANCER|MEMBERS|TOTAL-LAG|ERROR)(?: (.*))?$`)
	// memberEnd ends a member's ID, which begins with the client's, and so may hold spaces.
	memberEnd = regexp.MustCompile(`[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$`)
)

// rpkLayout is that of rpk group describe, which leaves a cell without a value empty.
type rpkLayout struct{ start, instance, errors bool }

func rpkLayoutOf(columns string) (layout, error) {
	m := rpkHeader.FindStringSubmatch(columns)
	if m == nil {
		return nil, fmt.Errorf("the header is not that of rpk group describe: %w", errDamaged)
	}
	return rpkLayout{m[1] != "", m[2] != "", m[3] != ""}, nil
}

func (l rpkLayout) row(words []string) (r row, ok bool) {
	end := 3
	if l.start {
		end++
	}
	if len(words) < end+2 || !topicName.MatchString(words[0]) {
		return r, false
	}
	printed, isCell := cell(words[end+1])
	behind := words[end+1]
	switch committed, _ := cell(words[2]); {
	case committed == nil, words[end] == "-1", behind == "-1": // Without an offset rpk counts the whole log, and -1 is an error.
		behind = "-"
	case behind == "-" && words[end] == "0":
		behind = "0"
	}
	p, ok := offsets(words[1], words[2], words[end], behind)
	if !isCell || !ok || l.start && !setStart(&p, words[3]) {
		return r, false
	}
	p.Topic = words[0]
	r = row{partition: &p, owners: true}
	if printed != nil {
		r.printed = max(0, *printed)
	}
	rest := words[end+2:]
	host := slices.IndexFunc(rest, address.MatchString)
	if host < 0 && !l.errors && len(rest) >= 3 {
		host = len(rest) - 1
	}
	if host < 1 {
		return r, len(rest) == 0 || l.errors
	}
	idEnd := max(0, slices.IndexFunc(rest[:host], memberEnd.MatchString)) + 1
	client := rest[idEnd:host]
	if l.instance && len(client) > 1 {
		client = client[1:]
	}
	r.member = source.Member{ID: strings.Join(rest[:idEnd], " "), ClientID: strings.Join(client, " "), Host: hostOf(rest[host])}
	return r, !hasOffsets(rest) && (l.errors || host == len(rest)-1)
}

// summary is what rpk says of a group above its table.
type summary struct {
	members *int
	total   *int64
	failed  bool
}

// summaryLine reads a line of rpk's summary. Its first, "GROUP name", is known for one only by the next.
func (p *parser) summaryLine(words []string) bool {
	previous := p.previous
	p.previous = words
	m := rpkFact.FindStringSubmatch(strings.Join(words, " "))
	if m == nil {
		p.summary = nil
		return false
	}
	fact := strings.ToUpper(m[1])
	if len(previous) > 1 && strings.EqualFold(previous[0], "GROUP") && strings.HasPrefix(fact, "COORDINATOR") {
		p.name, p.layout, p.summary = strings.Join(previous[1:], " "), nil, &summary{}
		p.summaries[p.name] = p.summary
	}
	if p.summary == nil {
		return false
	}
	switch n, err := strconv.ParseInt(m[2], 10, 64); {
	case fact == "STATE":
		p.states[p.name] = m[2]
	case fact == "MEMBERS" && err == nil && n >= 0 && n < 1<<31:
		p.summary.members = new(int(n))
	case fact == "TOTAL-LAG" && err == nil:
		p.summary.total = &n
	case fact == "ERROR":
		p.summary.failed = true
	}
	return true
}

// check compares the summary with the group's rows. g is nil if it has none.
func (s *summary) check(name string, g *group) error {
	var sum int64
	if g != nil {
		for _, r := range g.rows {
			sum += r.printed
		}
	}
	switch {
	case s.failed && g == nil:
		return fmt.Errorf("rpk could not describe group %s, so its lag is not known. Mend what its ERROR line says, and run it again", text.Safe(name))
	case s.total != nil && *s.total != sum:
		return fmt.Errorf("the TOTAL-LAG of group %s is %d, but its rows add up to %d: give the whole output of rpk group describe GROUP, without -s or -t", text.Safe(name), *s.total, sum)
	}
	return nil
}
