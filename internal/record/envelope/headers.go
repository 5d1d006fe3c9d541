package envelope

import (
	"encoding/binary"
	"slices"
	"strconv"
	"strings"

	"github.com/spillway/spillway"
)

type headers []spillway.Header

func (all headers) first(names ...string) []byte {
	for _, h := range all {
		if slices.Contains(names, h.Key) {
			return h.Value
		}
	}
	return nil
}

func (all headers) last(names ...string) string {
	for _, h := range slices.Backward(all) {
		if slices.Contains(names, h.Key) {
			return string(h.Value)
		}
	}
	return ""
}

// place reads the headers topic, partition and offset that follow a prefix, whose numbers are in decimal.
func (all headers) place(prefix string, e *Envelope) {
	e.Topic, e.Partition, e.Offset = all.last(prefix+"topic"), int32(decimal(all.last(prefix+"partition"), 31)), decimal(all.last(prefix+"offset"), 63)
}

func decimal(s string, bits int) int64 {
	n, err := strconv.ParseUint(s, 10, bits)
	if err != nil {
		return -1
	}
	return int64(n)
}

func attempts(s string) int { return int(max(0, decimal(s, 30))) }

// javaNumber reads an int of 4 bytes or a long of 8, or returns -1.
func javaNumber(b []byte, size int) int64 {
	if len(b) != size || b[0] >= 0x80 {
		return -1
	}
	return int64(binary.BigEndian.Uint64(append(make([]byte, 8-size, 8), b...)))
}

// rootCause returns the innermost exception of a stack trace. The outermost is
// the framework's own, and the same for problems that have nothing in common.
func rootCause(class, message, trace string) string {
	const mark = "\nCaused by: "
	if at := strings.LastIndex(trace, mark); at >= 0 {
		line, _, _ := strings.Cut(trace[at+len(mark):], "\n")
		class = strings.TrimSpace(line)
		if strings.Contains(class, ": ") {
			return class
		}
	}
	if class == "" || message == "" {
		return class + message
	}
	return class + ": " + message
}

// RootCause returns the innermost exception if text is a Java stack trace, and otherwise the text.
func RootCause(text string) string {
	head, _, _ := strings.Cut(text, "\n\tat ")
	if head == text {
		return text
	}
	return rootCause(strings.TrimSpace(head), "", text)
}

// blame notes an error, and that the record cannot be read at all if the names of its exceptions say so.
func (e *Envelope) blame(err string, exceptions ...string) {
	e.Error = err
	for _, name := range exceptions {
		if strings.Contains(name, "DeserializationException") || strings.Contains(name, "ConversionException") || strings.HasSuffix(name, ".SerializationException") {
			e.Class = spillway.Rejected
		}
	}
}
