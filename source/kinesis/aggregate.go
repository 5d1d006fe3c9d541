package kinesis

import (
	"bytes"
	"crypto/md5"

	"google.golang.org/protobuf/encoding/protowire"
)

// aggregateMagic begins a record into which the Kinesis Producer Library has packed several.
// A protobuf message follows, and then that message's MD5.
var aggregateMagic = []byte{0xf3, 0x89, 0x9a, 0xc2}

// userRecord is one of an aggregate's records.
type userRecord struct {
	key, hashKey, data []byte
}

// split returns the user records of an aggregate. ok is false for any other data, and for an aggregate that is damaged.
func split(data []byte) (records []userRecord, ok bool) {
	body, marked := bytes.CutPrefix(data, aggregateMagic)
	if !marked || len(body) <= md5.Size {
		return nil, false
	}
	body, sum := body[:len(body)-md5.Size], body[len(body)-md5.Size:]
	if md5.Sum(body) != [md5.Size]byte(sum) {
		return nil, false
	}
	const keys, hashKeys, packed = 1, 2, 3
	var tables [packed + 1][][]byte
	valid := fields(body, func(n protowire.Number, _ uint64, value []byte) {
		if n <= packed && value != nil {
			tables[n] = append(tables[n], value)
		}
	})
	if !valid {
		return nil, false
	}
	for _, message := range tables[packed] {
		var r userRecord
		inRange := true
		valid = fields(message, func(n protowire.Number, index uint64, value []byte) {
			switch {
			case n == packed:
				r.data = value
			case n > packed:
			case value != nil || index >= uint64(len(tables[n])):
				inRange = false
			case n == keys:
				r.key = tables[keys][index]
			default:
				r.hashKey = tables[hashKeys][index]
			}
		})
		if !valid || !inRange || r.key == nil || r.data == nil {
			return nil, false
		}
		records = append(records, r)
	}
	return records, len(records) > 0
}

// fields calls f with each number, or each string of bytes, of a protobuf message, and reports whether that is well formed.
func fields(message []byte, f func(n protowire.Number, number uint64, value []byte)) bool {
	for len(message) > 0 {
		n, kind, size := protowire.ConsumeField(message)
		if size < 0 {
			return false
		}
		_, _, tag := protowire.ConsumeTag(message)
		switch kind {
		case protowire.VarintType:
			number, _ := protowire.ConsumeVarint(message[tag:])
			f(n, number, nil)
		case protowire.BytesType:
			value, _ := protowire.ConsumeBytes(message[tag:])
			f(n, 0, value[:len(value):len(value)])
		}
		message = message[size:]
	}
	return true
}
