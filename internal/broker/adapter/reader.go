package adapter

// Reader reads the fields of a binary protocol. Once it is Broken, as by too few bytes, it yields zeros.
type Reader struct {
	Rest   []byte
	Broken bool
}

// Take returns the next n bytes, without copying them.
func (r *Reader) Take(n uint64) (taken []byte) {
	if r.Broken || n > uint64(len(r.Rest)) {
		r.Rest, r.Broken = nil, true
		return nil
	}
	taken, r.Rest = r.Rest[:n:n], r.Rest[n:]
	return taken
}

// Number reads a big-endian number of so many bytes.
func (r *Reader) Number(size uint64) (n uint64) {
	for _, b := range r.Take(size) {
		n = n<<8 | uint64(b)
	}
	return n
}
