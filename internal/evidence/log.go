package evidence

import (
	"cmp"
	"errors"
	"io"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// maxKinds bounds the names that are counted apart.
const maxKinds = 10_000

// Log is what a consumer's log tells of.
type Log struct {
	// unit is what lines counts: lines, or the entries of a JSON export.
	unit               string
	lines, errorLines  int
	exceptions, causes map[string]int
	events             [kinds]events
	// written counts each client's lines.
	written map[*client]int
	// costs are milliseconds.
	costs []float32

	// thrown is the last exception, whose causes or wrapper may follow on other lines.
	thrown   thrown
	calendar calendar
	// teller wrote the last event.
	teller teller
	groups map[string]*groupLog
	// group is the last that an event named, and previous the last line if it told of no event.
	group, previous string
}

var (
	logLevel   = regexp.MustCompile(`(?i)\b(trace|debug|info|warn|warning|error|severe|fatal)\b`)
	errorLevel = regexp.MustCompile(`(?:^|[\s\[|])(?:ERROR|FATAL)[\s\]|:]|(?i:(?:level|severity)"?[=:] ?"?(?:error|fatal))`)
	thousands  = regexp.MustCompile(`^\d{1,3}(,\d{3})+(\.\d+)?$`)
	costTime   = regexp.MustCompile(`cost[_ -]?time(?:[_ (]?(ms|millis)\)?)?[\\"]*\s*[=:：]?\s*[\\"\[]*(\d{1,19}(?:,\d{1,19})*(?:\.\d+)?)(?:\]?\s?(ms|millis\w*|ns|[uµμ]s|s|secs?|seconds?)\b)?`)
)

// ParseLog reads a consumer's log, as text or as JSON.
func ParseLog(r io.Reader) (*Log, error) {
	l := &Log{exceptions: map[string]int{}, causes: map[string]int{}, written: map[*client]int{}, groups: map[string]*groupLog{}}
	isLog := false
	unit, err := eachEntry(decode(r), func(line string) {
		isLog = isLog || l.lines < 1000 && (logLevel.MatchString(line) || new(calendar).read(line).known())
		l.lines++
		l.line(strings.TrimSpace(line))
	})
	if err != nil {
		return nil, err
	}
	l.unit = unit
	if !isLog && len(l.exceptions)+len(l.causes)+len(l.costs)+len(l.written)+len(l.groups) == 0 {
		return nil, errors.New("it does not look like a log: no line has a time, a level, an exception or a costTime")
	}
	return l, nil
}

func (l *Log) line(line string) {
	if strings.HasPrefix(line, "at ") {
		return
	}
	l.readExceptions(line)
	lower := strings.ToLower(line)
	if (strings.Contains(lower, "error") || strings.Contains(lower, "fatal")) && errorLevel.MatchString(line[:min(len(line), 512)]) {
		l.errorLines++
	}
	l.readEvent(line, lower)
	l.readCost(lower)
}

func (l *Log) readEvent(line, lower string) {
	writer, w := recognize(lower)
	if writer != nil {
		l.written[writer]++
	}
	if w == nil {
		l.previous = line
		l.calendar.pass(line)
		return
	}
	at := l.calendar.read(line)
	if !at.known() { // An exception's text has its time on the line above.
		at = l.calendar.read(l.previous)
	}
	l.previous = ""
	if name := submatch(groupName, lower); name != "" && (len(l.groups) < maxKinds || l.groups[name] != nil) {
		if unnamed := l.groups[""]; unnamed != nil { // The events so far were most likely this group's too.
			l.groups = map[string]*groupLog{name: unnamed}
		}
		l.group = name
	}
	g := l.groups[l.group]
	if g == nil {
		g = newGroupLog()
		l.groups[l.group] = g
	}
	if at.known() && l.teller.known() && at.at.Before(l.teller.at.Add(-eachMember)) {
		l.teller.part++
	}
	l.teller.stamp, l.teller.member = at, submatch(lineSource, line)+submatch(memberID, lower)
	if g.isNew(w, lower, l.teller) {
		l.events[w.kind].add(event{at, l.lines, g, writer})
	}
}

// client returns the one with the most lines, or unknownClient.
func (l *Log) client() *client {
	most := unknownClient
	for _, c := range logClients {
		if l.written[c] > l.written[most] {
			most = c
		}
	}
	return most
}

func (l *Log) readCost(lower string) {
	if i := strings.Index(lower, "cost"); i >= 0 {
		if m := costTime.FindStringSubmatch(lower[i:]); m != nil {
			number, _, _ := strings.Cut(m[2], ",")
			if thousands.MatchString(m[2]) {
				number = strings.ReplaceAll(m[2], ",", "")
			}
			n, _ := strconv.ParseFloat(number, 64) // The pattern admits only numbers.
			switch unit := cmp.Or(m[3], "ms"); unit[0] {
			case 'm':
			case 's':
				n *= 1e3
			case 'n':
				n /= 1e6
			default:
				n /= 1e3
			}
			if n < 7*24*3600e3 { // More is a timestamp.
				l.costs = append(l.costs, float32(n))
			}
		}
	}
}

// Cost returns the mean costTime, or 0 if the log has none.
func (l *Log) Cost() time.Duration {
	sum := 0.0
	for _, ms := range l.costs {
		sum += float64(ms)
	}
	return time.Duration(sum / float64(max(len(l.costs), 1)) * 1e6)
}
