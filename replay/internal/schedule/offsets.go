package schedule

import "encoding/binary"

// offsetList is an ascending list of offsets, at about a byte each, so that
// millions of records can wait behind one key.
type offsetList struct {
	n           int
	first, last int64
	steps       []byte // From each offset to the next, as varints.
}

func (l *offsetList) size() int { return len(l.steps) }

func (l *offsetList) push(offset int64) {
	if l.n == 0 {
		l.first, l.steps = offset, nil
	} else {
		l.steps = binary.AppendUvarint(l.steps, uint64(offset-l.last))
	}
	l.last = offset
	l.n++
}

// pushFront adds offsets that come before all the others.
func (l *offsetList) pushFront(offsets []int64) {
	var front offsetList
	for _, offset := range offsets {
		front.push(offset)
	}
	if l.n > 0 {
		front.push(l.first)
		front.steps, front.last, front.n = append(front.steps, l.steps...), l.last, front.n+l.n-1
	}
	*l = front
}

func (l *offsetList) pop() int64 {
	offset := l.first
	l.n--
	if l.n > 0 {
		step, width := binary.Uvarint(l.steps)
		l.first, l.steps = l.first+int64(step), l.steps[width:]
	}
	return offset
}

// peek appends the first n offsets to dst.
func (l offsetList) peek(dst []int64, n int) []int64 {
	for range min(n, l.n) {
		dst = append(dst, l.pop())
	}
	return dst
}
