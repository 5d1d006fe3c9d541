// Package pasted reads the lag tables that brokers' own tools print, as people
// paste them: those of kafka-consumer-groups.sh, rpk, kafkactl and mqadmin.
// It refuses a damaged table, since a row left out would understate the lag.
package pasted

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/lag"
)

// MaxSize is the most that Parse reads.
const MaxSize = 32 << 20

const (
	maxLine = 4 << 10
	// maxTotal keeps sums of lags from overflowing.
	maxTotal = 1 << 62

	commands = "kafka-consumer-groups.sh --describe, rpk group describe, kafkactl describe consumer-group or mqadmin consumerProgress -g"
)

var (
	// named finds the group in a note of the tool, or in the command above a table.
	named = regexp.MustCompile("[Cc]onsumer group ['`](.+)['`] (has no active members|is rebalancing)|(?:--group[ =]+|consumerProgress.* -g +|" +
		"kafkactl.* describe +(?:consumer-group|cg) +|rpk group describe +(?:-c +)?)(?:'([^']+)'|\"([^\"]+)\"|([^\\s$-][^\\s$]*))")

	errDamaged = errors.New("it is cut, wrapped or changed. Send the tool's output to a file (> lag.txt) instead of copying it from a narrow terminal")
)

// Parse returns a report for each group in r, in the order of the input. A
// group that the input does not name has the name "".
func Parse(r io.Reader) ([]lag.Report, error) {
	reports, _, err := ParseSystem(r)
	return reports, err
}

// ParseSystem is Parse, and also says whose tool it was: kafka or rocketmq.
func ParseSystem(r io.Reader) (reports []lag.Report, system string, err error) {
	limited := &io.LimitedReader{R: r, N: MaxSize + 1}
	content, err := io.ReadAll(text.NewReader(limited))
	if err != nil {
		return nil, "", err
	}
	if limited.N == 0 {
		return nil, "", fmt.Errorf("it is larger than the limit of %s; describe fewer groups", text.Bytes(MaxSize))
	}
	p := parser{groups: map[string]*group{}, states: map[string]string{}, summaries: map[string]*summary{}}
	number := 0
	for line := range strings.Lines(strings.ReplaceAll(string(content), "\r", "\n")) {
		number++
		if len(line) > maxLine {
			return nil, "", fmt.Errorf("line %d is longer than %s, so this is no table of lag", number, text.Bytes(maxLine))
		}
		if err := p.line(line); err != nil {
			return nil, "", fmt.Errorf("line %d: %w", number, err)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(p.summaries)) {
		if err := p.summaries[name].check(name, p.groups[name]); err != nil {
			return nil, "", err
		}
	}
	if len(p.order) == 0 {
		return nil, "", errors.New("it holds no rows of lag. Give the table of " + commands + ", with its header line")
	}
	for _, name := range p.order {
		reports = append(reports, p.groups[name].finish(p.states[name], p.summaries[name]))
	}
	return reports, p.system, nil
}

// layout is what a header says of the rows under it.
type layout interface {
	// row reads a line's words. ok is false if they are no whole row.
	row(words []string) (r row, ok bool)
}

type parser struct {
	system string
	layout layout // nil outside a table
	table  int    // counts the headers
	// separator is what stands between cells beside space, if anything.
	separator string
	// lead is the first word of the last row.
	lead string
	// name is the group of a table that has no column for it.
	name   string
	last   *group
	total  int64
	groups map[string]*group
	order  []string
	states map[string]string
	// previous is the last line's words, and summary is rpk's that is being read.
	previous  []string
	summary   *summary
	summaries map[string]*summary
}

func (p *parser) line(line string) error {
	line = strings.Trim(text.StripColour(line), "> \t\n`"+text.BOM) // Mail and chat quote with these.
	if isHeader, err := p.header(line); isHeader {
		return err
	}
	if p.separator != "" {
		line = strings.ReplaceAll(line, p.separator, " ")
	}
	words := strings.Fields(line)
	if len(words) == 0 {
		return nil
	}
	if p.summaryLine(words) {
		return nil
	}
	if p.layout != nil {
		if r, ok := p.layout.row(words); ok {
			p.lead = words[0]
			return p.add(r)
		}
	}
	if m := named.FindStringSubmatch(line); m != nil {
		p.name = m[1] + m[3] + m[4] + m[5]
		if m[1] != "" {
			p.states[p.name] = map[string]string{"has no active members": "Empty", "is rebalancing": "PreparingRebalance"}[m[2]]
		}
		return nil
	}
	if p.system == "rocketmq" && p.last != nil {
		if isTotal, err := p.last.trailer(line); isTotal {
			return err
		}
	}
	switch {
	case p.layout == nil && hasOffsets(words):
		return errors.New("a row has no header above it that is known. Paste the line with TOPIC and PARTITION too. The tables that are read are those of " + commands)
	case p.layout != nil && (looksLikeRow(words) || words[0] == p.lead || len(words) == 1 && strings.HasPrefix(p.lead, words[0])):
		return fmt.Errorf("the row does not fit its header: %w", errDamaged)
	}
	return nil
}

func (p *parser) header(line string) (isHeader bool, err error) {
	upper := strings.ToUpper(line)
	words := strings.FieldsFunc(upper, func(c rune) bool { return strings.ContainsRune(" \t\u00a0,|", c) })
	if len(words) < 2 || !slices.Contains([]string{"GROUP", "TOPIC", "#TOPIC", "CLIENT_HOST"}, words[0]) {
		return false, nil
	}
	columns := strings.Join(words, " ")
	i := slices.IndexFunc(tools, func(t tool) bool { return t.header.MatchString(columns) })
	if i < 0 {
		return false, nil
	}
	system := tools[i].system
	p.layout, p.summary = nil, nil
	if tools[i].layoutOf == nil {
		return true, nil
	}
	p.layout, err = tools[i].layoutOf(columns)
	if p.system != "" && p.system != system {
		return true, errors.New("it mixes tables of Kafka and RocketMQ; give one at a time")
	}
	p.system, p.separator, p.lead, p.last = system, "", "", nil
	if i := strings.IndexAny(line, ",|"); i >= 0 {
		p.separator = line[i : i+1]
	}
	p.table++
	return true, err
}

// looksLikeRow looks for two numbers side by side, or three cells with a number among them, which notes and prompts don't have.
func looksLikeRow(words []string) bool {
	cells, numbers := 0, 0
	for _, word := range words {
		n, ok := cell(strings.NewReplacer(",", "", ".", "").Replace(word))
		switch {
		case !ok:
			cells, numbers = 0, 0
		case n != nil:
			cells, numbers = cells+1, numbers+1
		default:
			cells++
		}
		if numbers >= 2 || numbers == 1 && cells >= 3 {
			return true
		}
	}
	return false
}

func hasOffsets(words []string) bool {
	for i := 1; i+3 < len(words); i++ {
		if p, ok := offsets(words[i], words[i+1], words[i+2], words[i+3]); ok && p.Lag != nil {
			return true
		}
	}
	return false
}

// cell reads a number, which is nil where the tool had none.
func cell(word string) (n *int64, ok bool) {
	if word == "-" || strings.EqualFold(word, "unknown") || word == "N/A" {
		return nil, true
	}
	value, err := strconv.ParseInt(word, 10, 64)
	return &value, err == nil
}

// offsets reads a row's numbers. The lag is the others' difference, so a digit that is lost shows.
func offsets(partition, committed, end, behind string) (p lag.Partition, ok bool) {
	number, err := strconv.ParseUint(partition, 10, 31)
	c, okC := cell(committed)
	e, okE := cell(end)
	l, okL := cell(behind)
	if err != nil || !okC || !okE || !okL {
		return p, false
	}
	if c != nil && *c < 0 {
		c, l = nil, nil
	}
	p = lag.Partition{Number: int32(number), Committed: c, End: e}
	if c == nil || e == nil || *e < 0 {
		return p, l == nil
	}
	p.Lag = new(max(0, *e-*c)) // The two are read at different moments, so the difference can be negative.
	return p, l != nil && (*l == *e-*c || *l == *p.Lag)
}
