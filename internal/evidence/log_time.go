package evidence

import (
	"regexp"
	"strconv"
	"strings"
	"time"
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
	timeField = regexp.MustCompile(`(?i)(?:"(?:@?timestamp|@?t|ts|time|date|datetime|asctime|timemillis|epochsecond)" ?: ?|(?:^|\s)(?:ts|time|timestamp)=)"?|%\d\|`)
	// unixTime is in seconds, or in their thousandths, millionths or billionths.
	unixTime = regexp.MustCompile(`^\[?(?:([12]\d{9})(?:(\d{3})(?:\d{3}){0,2}|\.(\d{1,9}))?|([12]\.\d{1,18}e\+?0?9))\b`)
	// clockTime has a date with the year first, or any other date, or none, and then the time of day.
	clockTime = regexp.MustCompile(`(?i)(?:^|[^\d:])(?:(\d{4})[-/.年]?(\d\d)[-/.月]?(\d\d)日?[ T_-]{1,2}|` +
		`((?:\d{1,4}[-/.]\d\d?(?:[-/.]\d{1,4})?|\d\d?[ /-]` + month + `(?:[ /-]\d{2,4})?|` + month + ` {1,2}\d\d?(?:,? \d{4})?|\b[IWEF]\d{4}))(?:,? {1,2}|[T:_-]| @ ))?` +
		`([01]?\d|2[0-3]):([0-5]\d):([0-5]\d)(?:[.,:](\d{1,9}))?(?:[ \x{202f}]?([ap]m)\b)?`)
	compactTime = regexp.MustCompile(`^\[?(20\d{6})[ T_-]?(\d\d)(\d\d)(\d\d)`)
)

// calendar reads the times of a log's lines, in order.
type calendar struct {
	// date is the last line's, as it was written. day stands for it, and clock is that line's time of day.
	date  string
	day   time.Time
	clock time.Duration
}

func (c *calendar) read(line string) stamp {
	line = line[:min(len(line), 64<<10)]
	if field := timeField.FindStringIndex(line); field != nil {
		value := line[field[1]:min(len(line), field[1]+40)]
		// A time that leads a line of text is its own, and a field after it is part of the message.
		if lead := clockTime.FindStringIndex(line[:field[0]]); lead == nil || strings.Contains(line[:lead[0]+1], "{") {
			if s := c.parse(value); s.known() {
				return s
			}
		}
	}
	return c.parse(line[:min(len(line), 256)])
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
	if m[1] != "" {
		at := time.Date(number(1), time.Month(number(2)), number(3), 0, 0, 0, 0, time.UTC).Add(clock)
		return stamp{at: at, shown: at.Format(time.DateTime)}
	}
	// 04/03 may be in March or in April. Only a change of date is taken from it, and no rate is claimed across one.
	switch date := m[4]; {
	case date != c.date:
		c.date, c.day = strings.Clone(date), c.day.AddDate(0, 0, 2)
	case date == "" && clock < c.clock-time.Hour:
		c.day = c.day.AddDate(0, 0, 1)
	}
	c.clock = clock
	at := c.day.Add(clock)
	return stamp{at: at, shown: strings.TrimSpace(c.date + " " + at.Format(time.TimeOnly)), dateless: c.date == ""}
}

// fraction reads the digits after the seconds.
func fraction(digits string) time.Duration {
	n, _ := strconv.Atoi((digits + "000000000")[:9])
	return time.Duration(n)
}
