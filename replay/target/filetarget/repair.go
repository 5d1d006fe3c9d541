package filetarget

import (
	"bytes"
	"io"
	"regexp"
)

// lineStart is how a line of ours begins, and headLength is enough to hold it.
var lineStart = regexp.MustCompile(`^\{"id":"(?:[^"\\]|\\.)*:-?\d+:-?\d+","topic(?:_base64)?":"(?:[^"\\]|\\.)*","partition":-?\d+,"offset":-?\d+,"timestamp":"`)

const headLength = 4096

// repair makes the file end with a whole line. It removes the last line only if
// that is the start of one of ours: no Sync ever covered it, so its record will
// come again. Anything else is kept, and gets a newline.
func (o *output) repair() error {
	info, err := o.readWriter.Stat()
	if err != nil {
		return err
	}
	end := info.Size()
	start, err := o.startOfLine(end)
	if err != nil || start == end {
		return err
	}
	torn, err := o.isTorn(start, end)
	if err != nil {
		return err
	}
	if !torn {
		_, err = o.file.Write([]byte{'\n'})
		return err
	}
	if err := o.readWriter.Truncate(start); err != nil {
		return err
	}
	_, err = o.file.Seek(0, io.SeekEnd) // A redirected stream may not be in append mode.
	return err
}

// startOfLine returns the position after the last newline before end, or 0.
func (o *output) startOfLine(end int64) (int64, error) {
	for size := int64(1); end > 0; size = 64 << 10 {
		chunk := make([]byte, min(size, end))
		end -= int64(len(chunk))
		if _, err := o.readWriter.ReadAt(chunk, end); err != nil {
			return 0, err
		}
		if i := bytes.LastIndexByte(chunk, '\n'); i >= 0 {
			return end + int64(i) + 1, nil
		}
	}
	return 0, nil
}

func (o *output) head(start, end int64) ([]byte, error) {
	return io.ReadAll(io.NewSectionReader(o.readWriter, start, min(end-start, headLength)))
}

// isTorn reports whether the bytes from start to end are an unfinished line of ours.
func (o *output) isTorn(start, end int64) (bool, error) {
	head, err := o.head(start, end)
	if err != nil {
		return false, err
	}
	if lineStart.Match(head) {
		closed, err := closes(io.NewSectionReader(o.readWriter, start, end-start))
		return !closed, err
	}
	// A line cut too early to tell is ours only if the line before it is.
	if start == 0 || !couldStartLine(head) {
		return false, nil
	}
	previous, err := o.startOfLine(start - 1)
	if err != nil {
		return false, err
	}
	head, err = o.head(previous, start)
	return lineStart.Match(head), err
}

// couldStartLine reports whether some ending would make head match lineStart.
func couldStartLine(head []byte) bool {
	const sample = `{"id":"t:0:0","topic":"t","partition":0,"offset":0,"timestamp":"`
	for i := range len(sample) {
		if lineStart.Match(append(head[:len(head):len(head)], sample[i:]...)) {
			return true
		}
	}
	return false
}

// closes reports whether the JSON object that r starts with comes to its end.
// It does not hold the line, which may be as large as any record.
func closes(r io.Reader) (bool, error) {
	depth, inString, escaped := 0, false, false
	for chunk := make([]byte, 64<<10); ; {
		n, err := r.Read(chunk)
		for _, c := range chunk[:n] {
			switch {
			case escaped:
				escaped = false
			case c == '"':
				inString = !inString
			case inString:
				escaped = c == '\\'
			case c == '{':
				depth++
			case c == '}' && depth == 1:
				return true, nil
			case c == '}':
				depth--
			}
		}
		if err == io.EOF {
			return false, nil
		} else if err != nil {
			return false, err
		}
	}
}
