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
	lines                     int
	exceptions, causes        map[string]int
	pollTimeouts, outOfMemory events
	failedCommits, rebalances events
	// generations keeps one rebalance from counting once for each of the process's consumers.
	generations map[string]bool
	// costs are milliseconds.
	costs []float32
}

type events struct {
	count, lastLine int
	// times are those of the events whose lines have one.
	times []time.Time
}

var (
	logLike       = regexp.MustCompile(`\d\d:\d\d:\d\d|(?i:\b(trace|debug|info|warn|warning|error|severe|fatal)\b)`)
	logTime       = regexp.MustCompile(`(\d{4}-\d\d-\d\d)[ T](\d\d:\d\d:\d\d)`)
	exceptionName = regexp.MustCompile(`(?:^|[\s"'\[(:])((?:[a-z][a-z0-9_]{0,40}\.){1,12}(?:[A-Z][\w$]{0,60})?(?:Exception|Error)|[A-Z][A-Za-z]{1,60}Exception)(?:$|[:,;"')\]\\]|\s[^=])`)
	generation    = regexp.MustCompile(`generation (?:generation\{generationid=)?(\d+)|local epoch (\d+)`)
	thousands     = regexp.MustCompile(`^\d{1,3}(,\d{3})+(\.\d+)?$`)
	groupID       = regexp.MustCompile(`groupid=[^\],]*`)
	costTime      = regexp.MustCompile(`cost[_ -]?time(?:[_ (]?(ms|millis)\)?)?[\\"]*\s*[=:：]?\s*[\\"\[]*(\d{1,19}(?:,\d{1,19})*(?:\.\d+)?)(?:\]?\s?(ms|millis\w*|ns|[uµμ]s|s|secs?|seconds?)\b)?`)
)

// ParseLog reads a consumer's log, as text or as a JSON object on each line.
func ParseLog(r io.Reader) (*Log, error) {
	l := &Log{exceptions: map[string]int{}, causes: map[string]int{}, generations: map[string]bool{}}
	isLog := false
	err := eachLine(r, func(line string) {
		isLog = isLog || l.lines < 1000 && logLike.MatchString(line)
		l.lines++
		l.line(line)
	})
	if err != nil {
		return nil, err
	}
	if !isLog && len(l.exceptions)+len(l.costs)+l.pollTimeouts.count+l.rebalances.count == 0 {
		return nil, errors.New("it does not look like a log: no line has a time, a level, an exception or a costTime")
	}
	return l, nil
}

func (l *Log) line(line string) {
	if strings.HasPrefix(line, "at ") {
		return
	}
	lower := strings.ToLower(line)
	has := func(s string) bool { return strings.Contains(lower, s) }
	if has("exception") || has("error") {
		if m := exceptionName.FindStringSubmatchIndex(line); m != nil {
			counts, name := l.exceptions, line[m[2]:m[3]]
			if strings.Contains(line[:m[2]], "Caused by:") {
				counts = l.causes
			}
			if len(counts) < maxKinds || counts[name] > 0 {
				counts[strings.Clone(name)]++
			}
		}
	}
	switch {
	case has("java.lang.outofmemoryerror"):
		l.outOfMemory.add(l.lines, line)
	case has("poll timeout has expired") && !has("leavegroup"): // The client repeats the reason as it leaves.
		l.pollTimeouts.add(l.lines, line)
	case has("commitfailedexception:"):
		l.failedCommits.add(l.lines, line)
	case has("successfully joined group"), has("reconciling assignment with local epoch"), has("rebalanced result changed"):
		if number := generation.FindString(lower); number != "" && len(l.generations) < maxKinds {
			key := groupID.FindString(lower) + number
			if l.generations[key] {
				return
			}
			l.generations[key] = true
		}
		l.rebalances.add(l.lines, line)
	}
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

func (e *events) add(number int, line string) {
	e.count, e.lastLine = e.count+1, number
	if m := logTime.FindStringSubmatch(line); m != nil && len(e.times) < maxKinds {
		if at, err := time.Parse(time.DateTime, m[1]+" "+m[2]); err == nil {
			e.times = append(e.times, at)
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
