package evidence

import (
	"encoding/json"
	"regexp"
	"slices"
	"strings"
)

const causedBy = "Caused by:"

var (
	exceptionName = regexp.MustCompile(`(?:^|[\s"'\[(:])(?:((?:[a-z][a-z0-9_]*\.)+(?:[A-Z][\w$]*)?(?:Exception|Error)|(?:[A-Z]\w*\.)*[A-Z][A-Za-z]+Exception)` +
		`(?:$|[:,;"')\]\\]|\s[^=])|([A-Z][A-Za-z]+Error): )`)
	// causeMarks gives Java's mark for what stands before a cause in .NET, in Node.js and in Spring's messages.
	causeMarks = strings.NewReplacer("---> ", causedBy, "[cause]:", causedBy, "nested exception is ", causedBy)
	// wrapperMarks stand between a cause and the exception that wraps it, in Python and in Logback's root-first layout.
	wrapperMarks = []string{"Wrapped by:", "exception was the direct cause of the", "handling of the above exception"}
	// causeField holds a cause in the JSON of Log4j, Logback, JBoss, Serilog and the like.
	causeField = regexp.MustCompile(`(?i)^(?:root_?)?cause|^inner_?exception`)
	// frameField holds a stack's frames as objects, whose classes were not thrown.
	frameField = regexp.MustCompile(`(?i)^(?:extendedstacktrace|steparray|frames|logger_?(?:name)?|log\.logger)$`)
)

// thrown is what one entry of a log names: an exception, and its causes.
type thrown struct {
	name   string
	causes []string
	// wraps means that the last exception of the entries before this one was only a cause.
	wraps bool
}

// readExceptions counts those of a line.
func (l *Log) readExceptions(line string) {
	var t thrown
	t.read(line, false)
	if last := l.thrown.name; t.wraps && l.exceptions[last] > 0 {
		if l.exceptions[last]--; l.exceptions[last] == 0 {
			delete(l.exceptions, last)
		}
		tally(l.causes, last)
		l.thrown = thrown{}
	}
	if t.name != "" {
		tally(l.exceptions, t.name)
		l.thrown = t
	}
	for _, cause := range t.causes {
		if i := slices.Index(l.thrown.causes, cause); i >= 0 && t.name == "" { // The exception's own line has named it.
			l.thrown.causes = slices.Delete(l.thrown.causes, i, i+1)
			continue
		}
		tally(l.causes, cause)
	}
}

func tally(counts map[string]int, name string) {
	if len(counts) < maxKinds || counts[name] > 0 {
		counts[name]++
	}
}

func (t *thrown) addCause(name string) {
	if len(t.causes) < 100 && !slices.Contains(t.causes, name) {
		t.causes = append(t.causes, name)
	}
}

// read takes a line, or a JSON string, which may hold a whole stack trace.
func (t *thrown) read(s string, isCause bool) {
	if !strings.Contains(s, "xception") && !strings.Contains(s, "Error") {
		return
	}
	for line := range strings.Lines(s) {
		line = strings.TrimSpace(line)
		if strings.HasPrefix(line, "at ") || strings.HasPrefix(line, "raise ") { // These are frames, of Java and of Python.
			continue
		}
		if i := strings.Index(line, `{"`); i >= 0 && strings.HasSuffix(line, "}") && json.Valid([]byte(line[i:])) {
			t.readText(line[:i], isCause)
			d := json.NewDecoder(strings.NewReader(line[i:]))
			d.UseNumber() // No number is then out of range, so that no token fails.
			t.readJSON(d, isCause, false)
		} else {
			t.readText(escapes.Replace(line), isCause) // It may be JSON that was cut, or a quoted stack trace.
		}
	}
}

func (t *thrown) readText(line string, isCause bool) {
	for _, mark := range wrapperMarks {
		before, after, found := strings.Cut(line, mark)
		if !found {
			continue
		}
		t.readNames(before, isCause)
		if t.name == "" {
			t.wraps = true
		} else {
			t.addCause(t.name)
		}
		t.name, line = "", after
	}
	t.readNames(line, isCause)
}

func (t *thrown) readNames(line string, isCause bool) {
	for i, part := range strings.SplitN(causeMarks.Replace(line), causedBy, 100) {
		switch name := submatch(exceptionName, fromFirstName(part)); {
		case name == "" || len(name) > 200:
		case strings.HasSuffix(name, "MemberIdRequiredException"): // The Java client logs this each time that it starts.
		case i > 0 || isCause:
			t.addCause(name)
		case t.name == "":
			t.name = name
		}
	}
}

// fromFirstName cuts off the words that cannot be an exception's name, which spares the pattern most of its work.
func fromFirstName(s string) string {
	first := len(s)
	for _, ending := range []string{"Exception", "Error"} {
		if i := strings.Index(s, ending); i >= 0 {
			first = min(first, i)
		}
	}
	return s[strings.LastIndexByte(s[:first], ' ')+1:]
}

// readJSON takes the next value of valid JSON. It goes by tokens, since the first exception is the outermost.
func (t *thrown) readJSON(d *json.Decoder, isCause, skip bool) {
	token, _ := d.Token()
	if s, ok := token.(string); ok && !skip {
		t.read(s, isCause)
	}
	if _, ok := token.(json.Delim); !ok {
		return
	}
	for d.More() {
		field := ""
		if token == json.Delim('{') {
			key, _ := d.Token()
			field, _ = key.(string)
		}
		t.readJSON(d, isCause || causeField.MatchString(field), skip || frameField.MatchString(field))
	}
	_, _ = d.Token()
}
