package schema

import (
	"encoding/binary"
	"errors"
	"fmt"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/record/schema/framing"
)

// nameTag begins the one field of the message in which Apicurio names a payload's type.
const nameTag = 0x0a

var errDamagedIndexes = errors.New("its message indexes are damaged")

// message finds which of the file's messages a value is. rest is the payload without what says so.
func (f protobufFormat) message(frame framing.Frame) (m protoreflect.MessageDescriptor, rest []byte, err error) {
	if len(frame.Indexes) > 0 {
		m, _, err = f.indexed(frame.Indexes)
		return m, frame.Payload, err
	}
	name, rest := frame.Message, frame.Payload
	if name == "" && len(frame.Prefix) > 0 {
		name, rest = f.named(rest)
	}
	// Apicurio can write indexes after a name too. They begin with a byte below 8, which in a message would be field 0.
	if name == "" && len(frame.Prefix) > 0 && !frame.ID.Kind.ByApicurio() || len(rest) > 0 && rest[0] < 8 {
		return f.indexed(rest)
	}
	if name == "" {
		m, err = f.at([]int64{0}, false)
	} else if m = f.file.Messages().ByName(protoreflect.Name(name)); m == nil {
		err = fmt.Errorf("the schema has no message %s", name)
	}
	return m, rest, err
}

// named reads Apicurio's name of the payload's type. It reads nothing unless the file has a message of that name.
func (f protobufFormat) named(payload []byte) (name string, rest []byte) {
	reference, n := protowire.ConsumeBytes(payload)
	if n < 0 || len(reference) == 0 || reference[0] != nameTag {
		return "", payload
	}
	name, size := protowire.ConsumeString(reference[1:])
	if size != len(reference)-1 || f.file.Messages().ByName(protoreflect.Name(name)) == nil {
		return "", payload
	}
	return name, payload[n:]
}

// indexed reads the indexes that lead from the file to a message, through those that it is nested in.
func (f protobufFormat) indexed(b []byte) (m protoreflect.MessageDescriptor, rest []byte, err error) {
	count, n := binary.Varint(b)
	if n <= 0 || count < 0 || count > deepestMessage {
		return nil, nil, errDamagedIndexes
	}
	rest = b[n:]
	indexes := make([]int64, max(count, 1)) // No indexes stand for the first message.
	for i := range count {
		if indexes[i], n = binary.Varint(rest); n <= 0 {
			return nil, nil, errDamagedIndexes
		}
		rest = rest[n:]
	}
	m, err = f.at(indexes, false)
	if !f.local {
		return m, rest, err
	}
	// The producer counted the messages of the registry's text, which may or may not have one for each map.
	switch other, errOther := f.at(indexes, true); {
	case err != nil:
		return other, rest, errOther
	case errOther == nil && other.FullName() != m.FullName():
		return nil, nil, spillway.Misconfigured.Wrap(fmt.Errorf(
			"the value is a %s or a %s, and a .proto file with a map before them cannot tell which. Give --schema-registry in the place of the file", m.FullName(), other.FullName()))
	}
	return m, rest, nil
}

// at counts the messages that the schema has written out and, with allEntries, the entries of its other maps too.
func (f protobufFormat) at(indexes []int64, allEntries bool) (m protoreflect.MessageDescriptor, _ error) {
	within := f.file.Messages()
	for _, index := range indexes {
		var counted []protoreflect.MessageDescriptor
		for i := range within.Len() {
			if allEntries || !f.unwritten[within.Get(i).FullName()] {
				counted = append(counted, within.Get(i))
			}
		}
		if index < 0 || index >= int64(len(counted)) || counted[index].IsMapEntry() {
			return nil, fmt.Errorf("the schema has no message at index %d", index)
		}
		m = counted[index]
		within = m.Messages()
	}
	return m, nil
}
