// Package pack is the format in which a run of one partition's records is stored as one value.
//
// A pack is the four bytes "SWP1", and then one S2 block. That holds the number of records, and for each:
// how far its offset is past the one before, how far its time in milliseconds is (signed), the length of the rest,
// its key, its value, its native ID, the number of its headers, and each header's name and value.
// Numbers are varints. Bytes follow their length plus one, and a length of 0 is null.
package pack

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"math/bits"
	"slices"
	"sync"
	"time"
	"unsafe"

	"github.com/cespare/xxhash/v2"
	"github.com/klauspost/compress/s2"

	"github.com/spillway/spillway"
)

const magic = "SWP1"

// keptScratch is the largest buffer that is used again. One huge record must not tie up its size for good.
const keptScratch = 4 << 20

var scratch = sync.Pool{New: func() any { return new([]byte) }}

// Encode returns the pack of records, whose offsets must ascend, and its checksum.
func Encode(records []spillway.Record) (data []byte, checksum int64) {
	buffer := scratch.Get().(*[]byte)
	raw := binary.AppendUvarint((*buffer)[:0], uint64(len(records)))
	var offset, millis int64
	for i := range records {
		r := &records[i]
		raw = binary.AppendUvarint(raw, uint64(r.Offset-offset))
		raw = binary.AppendVarint(raw, r.Timestamp.UnixMilli()-millis)
		raw = binary.AppendUvarint(raw, uint64(Length(r)))
		raw = appendString(appendBytes(appendBytes(raw, r.Key), r.Value), r.NativeID)
		raw = binary.AppendUvarint(raw, uint64(len(r.Headers)))
		for _, h := range r.Headers {
			raw = appendBytes(appendString(raw, h.Key), h.Value)
		}
		offset, millis = r.Offset, r.Timestamp.UnixMilli()
	}
	end := len(raw)
	raw = slices.Grow(append(raw, magic...), s2.MaxEncodedLen(end)) // The pack is made in the same buffer.
	block := s2.Encode(raw[len(raw):cap(raw)], raw[:end])
	data = bytes.Clone(raw[end : end+len(magic)+len(block)])
	if cap(raw) <= keptScratch {
		*buffer = raw
		scratch.Put(buffer)
	}
	return data, int64(xxhash.Sum64(data))
}

// Length returns the bytes that a record's content takes in a pack, before compression.
func Length(r *spillway.Record) int {
	field := func(n int) int { return varintLength(n+1) + n }
	n := field(len(r.Key)) + field(len(r.Value)) + field(len(r.NativeID)) + varintLength(len(r.Headers))
	for _, h := range r.Headers {
		n += field(len(h.Key)) + field(len(h.Value))
	}
	return n
}

func varintLength(n int) int { return (bits.Len(uint(n)|1) + 6) / 7 }

func appendBytes(raw, b []byte) []byte {
	if b == nil {
		return append(raw, 0)
	}
	return append(binary.AppendUvarint(raw, uint64(len(b))+1), b...)
}

func appendString(raw []byte, s string) []byte {
	return append(binary.AppendUvarint(raw, uint64(len(s))+1), s...)
}

// Pack is a pack that has been checked and decompressed. It never changes.
type Pack struct {
	// Offsets and Millis are those of its records, in order.
	Offsets, Millis []int64

	raw      []byte
	contents []span
}

type span struct{ from, to uint32 }

var errMalformed = errors.New("its content is not that of a pack")

// Decode reads a pack. An error says how it is damaged.
func Decode(data []byte, checksum int64) (*Pack, error) {
	if int64(xxhash.Sum64(data)) != checksum {
		return nil, errors.New("its bytes do not match its checksum")
	}
	block, isPack := bytes.CutPrefix(data, []byte(magic))
	if !isPack {
		return nil, errMalformed
	}
	raw, err := s2.Decode(nil, block)
	if err != nil {
		return nil, fmt.Errorf("it cannot be decompressed (%w)", err)
	}
	in := reader(raw)
	count := in.number()
	if count > uint64(len(raw)) {
		return nil, errMalformed
	}
	p := &Pack{Offsets: make([]int64, count), Millis: make([]int64, count), raw: raw, contents: make([]span, count)}
	var offset, millis int64
	for i := range p.contents {
		offset += int64(in.number())
		zigzag := in.number()
		millis += int64(zigzag>>1) ^ -int64(zigzag&1)
		content := in.take(in.number())
		if in == nil {
			return nil, errMalformed
		}
		to := len(raw) - len(in)
		p.Offsets[i], p.Millis[i], p.contents[i] = offset, millis, span{uint32(to - len(content)), uint32(to)}
	}
	return p, nil
}

// Weight returns about the memory that the pack takes.
func (p *Pack) Weight() int { return len(p.raw) + 24*len(p.Offsets) + 256 }

// Key returns the key of the record at an index. The caller must not change it.
func (p *Pack) Key(i int) []byte {
	in := reader(p.raw[p.contents[i].from:p.contents[i].to])
	return in.bytes()
}

// Record returns the record at an index, with bytes of its own.
func (p *Pack) Record(part spillway.Partition, i int) spillway.Record {
	content := p.raw[p.contents[i].from:p.contents[i].to]
	in := make(reader, len(content))
	copy(in, content)
	r := spillway.Record{Topic: part.Topic, Partition: part.Number, Offset: p.Offsets[i], Timestamp: time.UnixMilli(p.Millis[i])}
	r.Key, r.Value, r.NativeID = in.bytes(), in.bytes(), string(in.bytes())
	if n := min(in.number(), uint64(len(in))); n > 0 {
		r.Headers = make([]spillway.Header, n)
	}
	for i := range r.Headers {
		name := in.bytes() // No slice that is handed out reaches these bytes.
		r.Headers[i] = spillway.Header{Key: unsafe.String(unsafe.SliceData(name), len(name)), Value: in.bytes()}
	}
	return r
}

// reader is the bytes that are left. It becomes nil at a read past their end.
type reader []byte

func (r *reader) number() uint64 {
	n, length := binary.Uvarint(*r)
	if length <= 0 {
		*r = nil
		return 0
	}
	*r = (*r)[length:]
	return n
}

func (r *reader) take(n uint64) (b []byte) {
	if n > uint64(len(*r)) {
		*r = nil
		return nil
	}
	b, *r = (*r)[:n:n], (*r)[n:]
	return b
}

func (r *reader) bytes() []byte {
	if n := r.number(); n > 0 {
		return r.take(n - 1)
	}
	return nil
}
