package rabbitconn

import (
	"math"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

// wire reads AMQP's types from bytes. After a fault it is broken, and yields zeros.
type wire struct {
	rest   []byte
	broken bool
}

func (w *wire) take(n uint64) []byte {
	if w.broken || n > uint64(len(w.rest)) {
		w.rest, w.broken = nil, true
		return nil
	}
	taken := w.rest[:n]
	w.rest = w.rest[n:]
	return taken
}

func (w *wire) number(bytes uint64) (n uint64) {
	for _, b := range w.take(bytes) {
		n = n<<8 | uint64(b)
	}
	return n
}

func (w *wire) short() string { return string(w.take(w.number(1))) }
func (w *wire) long() []byte  { return w.take(w.number(4)) }

// each calls read until a table's or an array's bytes are used up.
func (w *wire) each(read func(*wire)) {
	inner := wire{rest: w.long()}
	for len(inner.rest) > 0 && !inner.broken {
		read(&inner)
	}
	w.broken = w.broken || inner.broken
}

func (w *wire) table() amqp.Table {
	table := amqp.Table{}
	w.each(func(w *wire) {
		name := w.short()
		table[name] = w.field()
	})
	return table
}

// field knows every type that RabbitMQ takes, and gives it the Go type that the library writes it from.
func (w *wire) field() any {
	switch w.number(1) {
	case 'V':
		return nil
	case 't':
		return w.number(1) != 0
	case 'b':
		return int8(w.number(1))
	case 'B':
		return uint8(w.number(1))
	case 's':
		return int16(w.number(2))
	case 'u':
		return uint16(w.number(2))
	case 'I':
		return int32(w.number(4))
	case 'i':
		return uint32(w.number(4))
	case 'l', 'L': // The broker reads both as signed.
		return int64(w.number(8))
	case 'f':
		return math.Float32frombits(uint32(w.number(4)))
	case 'd':
		return math.Float64frombits(w.number(8))
	case 'D':
		return amqp.Decimal{Scale: uint8(w.number(1)), Value: int32(w.number(4))}
	case 'T':
		return time.Unix(int64(w.number(8)), 0)
	case 'S':
		return string(w.long())
	case 'x':
		return append([]byte{}, w.long()...)
	case 'F':
		return w.table()
	case 'A':
		items := []any{}
		w.each(func(w *wire) { items = append(items, w.field()) })
		return items
	}
	w.broken = true
	return nil
}
