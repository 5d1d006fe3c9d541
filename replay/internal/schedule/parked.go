package schedule

import "encoding/binary"

// parked is an ascending list of offsets, at about a byte each, so that
// millions of records can wait behind one key.
type parked struct {
	n           int
	first, last int64
	steps       []byte // From each offset to the next, as varints.
}

func (p *parked) size() int { return len(p.steps) }

func (p *parked) push(offset int64) {
	if p.n == 0 {
		p.first, p.steps = offset, nil
	} else {
		p.steps = binary.AppendUvarint(p.steps, uint64(offset-p.last))
	}
	p.last = offset
	p.n++
}

// pushFront adds offsets that come before all the others.
func (p *parked) pushFront(offsets []int64) {
	var front parked
	for _, offset := range offsets {
		front.push(offset)
	}
	if p.n > 0 {
		front.push(p.first)
		front.steps, front.last, front.n = append(front.steps, p.steps...), p.last, front.n+p.n-1
	}
	*p = front
}

func (p *parked) pop() int64 {
	offset := p.first
	p.n--
	if p.n > 0 {
		step, width := binary.Uvarint(p.steps)
		p.first, p.steps = p.first+int64(step), p.steps[width:]
	}
	return offset
}

// peek appends the first n offsets to dst.
func (p parked) peek(dst []int64, n int) []int64 {
	for range min(n, p.n) {
		dst = append(dst, p.pop())
	}
	return dst
}
