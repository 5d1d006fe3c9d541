package evidence

import (
	"cmp"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/samber/lo"
)

// stamp is the time of a line. The zero value means that it could not be read.
type stamp struct {
	// at is good for differences only, since a line may have no year, date or zone.
	at time.Time
	// shown is the time for a reader, and dateless means that the line has only the time of day.
	shown    string
	dateless bool
}

func (s stamp) known() bool { return s.shown != "" }

// within reports whether both times are known, and less than d apart.
func (s stamp) within(d time.Duration, other stamp) bool {
	return s.known() && other.known() && s.at.Sub(other.at).Abs() < d
}

const month = `(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}`

var (
	// timeField finds the line's own time among the fields of JSON or logfmt, whose message may hold another.
	timeField = regexp.MustCompile(`(?i)(?:"(?:@?timestamp|@?t|ts|time|date|datetime|asctime|timemillis|epochsecond|_time|timeunixnano|__realtime_timestamp)" ?: ?|(?:^|\s)(?:ts|time|timestamp)=)"?|%\d\|`)
	// unixTime is in seconds, or in their thousandths, millionths or billionths.
	unixTime = regexp.MustCompile(`^\[?(?:([12]\d{9})(?:(\d{3})(?:\d{3}){0,2}|\.(\d{1,9}))?|([12]\.\d{1,18}e\+?0?9))\b`)
	// clockTime has a date with the year first, or any other date, or none, and then the time of day.
	clockTime = regexp.MustCompile(`(?i)(?:^|[^\d:])(?:(\d{4})[-/.年]?(\d\d)[-/.月]?(\d\d)日?[ T_-]{1,2}|` +
		`((?:\d{1,4}[-/.]\d\d?(?:[-/.]\d{1,4})?|\d\d?[ /-]` + month + `(?:[ /-]\d{2,4})?|` + month + ` {1,2}\d\d?(?:,? \d{4})?|\b[IWEF]\d{4}))(?:,? {1,2}|[T:_-]| @ ))?` +
		`([01]?\d|2[0-3]):([0-5]\d):([0-5]\d)(?:[.,:](\d{1,9}))?(?:[ \x{202f}]?([ap]m)\b)?(?: ?([+-](?:0\d|1[0-4])):?(00|30|45)\b)?`)
	leadingClock = regexp.MustCompile(`^\[?\d\d:\d\d:\d\d`)
	// collectorPrefix is a word before a Unix time, such as a container's name.
	collectorPrefix = regexp.MustCompile(`^\S+\s+(?:\|\s+)?`)
	dateWord        = regexp.MustCompile(`\d+|([a-zA-Z]{3})[a-zA-Z]*`)
	compactTime     = regexp.MustCompile(`^\[?(20\d{6})[ T_-]?(\d\d)(\d\d)(\d\d)`)
)

// calendar reads the times of a log's lines, in order.
type calendar struct {
	// date is the last line's, as it was written. day stands for it, and clock is that line's time of day.
	date  string
	day   time.Time
	clock time.Duration
	// days holds what stands for each date so far, and latest is the last of those days.
	days   map[string]time.Time
	latest time.Time
	// dateless means that the last time had no date. hour is how the last line that pass has read began.
	dateless bool
	hour     string
}

// pass takes a line that tells of no event. In a log without dates, only such lines show that a day has gone by.
func (c *calendar) pass(line string) {
	if c.dateless && len(line) > 9 && line[:3] != c.hour && leadingClock.MatchString(line[:9]) {
		c.hour = strings.Clone(line[:3])
		c.parse(line[:min(len(line), 20)])
	}
}

func (c *calendar) read(line string) stamp {
	line, c.hour = line[:min(len(line), 64<<10)], ""
	if field := outermost(line, timeField.FindAllStringIndex(line, 10)); field != nil {
		value := line[field[1]:min(len(line), field[1]+40)]
		// A time that leads a line of text is its own, and a field after it is part of the message.
		if lead := clockTime.FindStringIndex(line[:field[0]]); lead == nil || strings.Contains(line[:lead[0]+1], "{") {
			if s := c.parse(value); s.known() {
				return s
			}
		}
	}
	line = line[:min(len(line), 256)]
	if s := c.parse(line); s.known() {
		return s
	}
	return c.parse(collectorPrefix.ReplaceAllString(line, ""))
}

// outermost picks the first of the fields that are nested least. Logstash's name for the time goes before any other.
func outermost(line string, fields [][]int) []int {
	depth := func(field []int) int {
		if strings.HasPrefix(line[field[0]:], `"@`) {
			return -1
		}
		return strings.Count(line[:field[0]], "{") - strings.Count(line[:field[0]], "}")
	}
	return lo.MinBy(fields, func(a, b []int) bool { return depth(a) < depth(b) })
}

func (c *calendar) parse(s string) stamp {
	if m := unixTime.FindStringSubmatch(s); m != nil && !compactTime.MatchString(s) {
		seconds, _ := strconv.ParseFloat(m[4]+m[1], 64) // The patterns admit only numbers.
		at := time.UnixMilli(int64(seconds * 1e3)).Add(fraction(m[2] + m[3])).UTC()
		return stamp{at: at, shown: at.Format(time.DateTime) + " UTC"}
	}
	m := clockTime.FindStringSubmatch(compactTime.ReplaceAllString(s, "$1 $2:$3:$4"))
	if m == nil {
		return stamp{}
	}
	number := func(i int) int {
		n, _ := strconv.Atoi(m[i])
		return n
	}
	hour := number(5)
	if half := strings.ToLower(m[9]); half != "" {
		hour = hour%12 + 12*strings.Count(half, "p")
	}
	clock := time.Duration(hour*3600+number(6)*60+number(7))*time.Second + fraction(m[8])
	zone, _ := time.ParseDuration(m[10] + "h" + m[11] + "m") // It is 0 if there is none.
	c.dateless = m[1]+m[4] == ""
	if m[1] != "" {
		at := time.Date(number(1), time.Month(number(2)), number(3), 0, 0, 0, 0, time.UTC).Add(clock)
		return stamp{at: at.Add(-zone), shown: at.Format(time.DateTime)}
	}
	switch date := m[4]; {
	case date != c.date:
		c.turnTo(strings.Clone(date))
	case date == "" && clock < c.clock-time.Hour:
		c.day = c.day.AddDate(0, 0, 1)
	}
	c.clock = clock
	at := c.day.Add(clock)
	return stamp{at: at.Add(-zone), shown: strings.TrimSpace(c.date + " " + at.Format(time.TimeOnly)), dateless: c.dateless}
}

// turnTo finds the day for another date. 04/03 may be in March or in April, so it is only compared with the one before.
func (c *calendar) turnTo(date string) {
	day, ok := c.days[date]
	switch {
	case ok:
	case follows(c.date, date):
		day = c.day.AddDate(0, 0, 1)
	case follows(date, c.date):
		day = c.day.AddDate(0, 0, -1)
	default:
		day = c.latest.AddDate(0, 0, 3)
	}
	if c.days == nil || len(c.days) == maxKinds {
		c.days = map[string]time.Time{}
	}
	if day.After(c.latest) {
		c.latest = day
	}
	c.date, c.day, c.days[date] = date, day, day
}

var dateLayouts = []string{"2 1 2006", "1 2 2006", "2006 1 2", "06 1 2", "2 1 06", "1 2 06", "1 2", "2 1", "0102", "Jan 2", "2 Jan", "Jan 2 2006", "2 Jan 2006", "2 Jan 06"}

// follows reports whether a date is the day after another, in some order of their parts.
func follows(date, next string) bool {
	words := func(s string) string {
		return strings.Join(lo.Map(dateWord.FindAllStringSubmatch(s, -1), func(m []string, _ int) string { return cmp.Or(m[1], m[0]) }), " ")
	}
	date, next = words(date), words(next)
	return slices.ContainsFunc(dateLayouts, func(layout string) bool {
		a, errA := time.Parse(layout, date)
		b, errB := time.Parse(layout, next)
		isNext := func(day time.Time) bool { return day.Format(layout) == b.Format(layout) }
		// A date without a year is parsed as in year 0, which has a 29 February. Year 1 has none.
		return errA == nil && errB == nil && (isNext(a.AddDate(0, 0, 1)) || a.Year() == 0 && isNext(a.AddDate(1, 0, 1)))
	})
}

// fraction reads the digits after the seconds.
func fraction(digits string) time.Duration {
	n, _ := strconv.Atoi((digits + "000000000")[:9])
	return time.Duration(n)
}
