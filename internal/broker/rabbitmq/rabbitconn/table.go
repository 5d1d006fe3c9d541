package rabbitconn

import (
	"math"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spillway/spillway/internal/broker/adapter"
)

// wire reads AMQP's types from bytes.
type wire struct{ adapter.Reader }

func wireOf(b []byte) wire { return wire{adapter.Reader{Rest: b}} }

func (w *wire) short() string { return string(w.Take(w.Number(1))) }
func (w *wire) long() []byte  { return w.Take(w.Number(4)) }

// each calls read until a table's or an array's bytes are used up.
func (w *wire) each(read func(*wire)) {
	inner := wireOf(w.long())
	for len(inner.Rest) > 0 && !inner.Broken {
		read(&inner)
	}
	w.Broken = w.Broken || inner.Broken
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
	switch w.Number(1) {
	case 'V':
		return nil
	case 't':
		return w.Number(1) != 0
	case 'b':
		return int8(w.Number(1))
	case 'B':
		return uint8(w.Number(1))
	case 's':
		return int16(w.Number(2))
	case 'u':
		return uint16(w.Number(2))
	case 'I':
		return int32(w.Number(4))
	case 'i':
		return uint32(w.Number(4))
	case 'l', 'L': // The broker reads both as signed.
		return int64(w.Number(8))
	case 'f':
		return math.Float32frombits(uint32(w.Number(4)))
	case 'd':
		return math.Float64frombits(w.Number(8))
	case 'D':
		return amqp.Decimal{Scale: uint8(w.Number(1)), Value: int32(w.Number(4))}
	case 'T':
		return time.Unix(int64(w.Number(8)), 0)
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
	w.Broken = true
	return nil
}
