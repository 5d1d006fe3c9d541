package evidence

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"regexp"
	"strings"

	"github.com/spillway/spillway/internal/text"
)

// jsonExport is the start of a log whose entries are not on a line each: a list, as a cloud's tools export one, or
// objects that are spread over lines, as Log4j's JsonLayout and jq write them. Its group matches only for a list.
var jsonExport = regexp.MustCompile(`^\s*(?:((?:\{\s*"(?:events|entries|results)"\s*:\s*)?\[)\s*[{\[]\s*["{]|\{[ \t]*\n\s*")`)

// eachEntry calls f with each line of a log, or with each object of an export as one line. unit says which it was.
func eachEntry(decoded io.Reader, f func(entry string)) (unit string, err error) {
	r := bufio.NewReader(decoded)
	start, err := r.Peek(r.Size())
	if err != nil && !errors.Is(err, io.EOF) {
		return "", err
	}
	m := jsonExport.FindSubmatchIndex(start)
	if m == nil {
		return "line", eachLine(r, f)
	}
	decoder, isList := json.NewDecoder(r), m[3] >= 0
	for isList { // The pattern has shown that the tokens before the list are valid.
		if token, err := decoder.Token(); err != nil || token == json.Delim('[') {
			break
		}
	}
	var raw json.RawMessage
	var entry bytes.Buffer
	unit = "line"
	for decoder.More() && decoder.Decode(&raw) == nil {
		if !isList && unit == "line" && !decoder.More() { // One object for the whole file is an export of another form.
			return unit, eachLine(io.MultiReader(bytes.NewReader(raw), decoder.Buffered(), r), f)
		}
		entry.Reset()
		_ = json.Compact(&entry, raw) // It is valid.
		unit = "entry"
		f(string(text.Head(entry.Bytes(), maxLine)))
	}
	return unit, eachLine(io.MultiReader(decoder.Buffered(), r), func(line string) { // What is cut, or no JSON, is still a log.
		if !exportEnd.MatchString(line) {
			f(line)
		}
	})
}

var exportEnd = regexp.MustCompile(`^[\s\]},]*$`)

// unwrap returns the lines that a collector has put into a JSON object, as Docker does, or else the line itself.
func unwrap(line string) []string {
	var entry struct{ Log, Message string }
	if i := strings.Index(line, `{"`); i < 0 || json.Unmarshal([]byte(line[i:]), &entry) != nil || entry.Log+entry.Message == "" {
		return []string{line}
	}
	return strings.Split(entry.Log+entry.Message, "\n")
}
