package schema

import (
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/bufbuild/protocompile"
	"github.com/bufbuild/protocompile/linker"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/dynamicpb"

	"github.com/spillway/spillway/internal/record/schema/framing"
)

const deepestMessage = 100

// builtIn are imports that a registry has built in, and so names in no schema's references.
var builtIn = map[string]string{
	"confluent/meta.proto": `package confluent; import "google/protobuf/descriptor.proto";
		message Meta { string doc = 1; map<string, string> params = 2; repeated string tags = 3; }
		extend google.protobuf.FileOptions { Meta file_meta = 1088; }
		extend google.protobuf.MessageOptions { Meta message_meta = 1088; }
		extend google.protobuf.FieldOptions { Meta field_meta = 1088; }
		extend google.protobuf.EnumOptions { Meta enum_meta = 1088; }
		extend google.protobuf.EnumValueOptions { Meta enum_value_meta = 1088; }`,
	"confluent/type/decimal.proto": `package confluent.type; message Decimal { bytes value = 1; uint32 precision = 2; int32 scale = 3; }`,
	"google/type/date.proto":       `package google.type; message Date { int32 year = 1; int32 month = 2; int32 day = 3; }`,
	"google/type/latlng.proto":     `package google.type; message LatLng { double latitude = 1; double longitude = 2; }`,
	"google/type/money.proto":      `package google.type; message Money { string currency_code = 1; int64 units = 2; int32 nanos = 3; }`,
	"google/type/timeofday.proto":  `package google.type; message TimeOfDay { int32 hours = 1; int32 minutes = 2; int32 seconds = 3; int32 nanos = 4; }`,
}

type protobufFormat struct {
	file  protoreflect.FileDescriptor
	types linker.Resolver
}

// compileProtobuf compiles the file of that name, and gets its text and that of its imports from read.
func compileProtobuf(ctx context.Context, name string, read func(name string) (string, error)) (format, error) {
	compiler := protocompile.Compiler{Resolver: protocompile.WithStandardImports(&protocompile.SourceResolver{
		Accessor: func(name string) (io.ReadCloser, error) {
			content, err := read(name)
			if known, ok := builtIn[name]; ok && err != nil {
				content, err = `syntax = "proto3"; `+known, nil
			}
			return io.NopCloser(strings.NewReader(content)), err
		},
	})}
	files, err := compiler.Compile(ctx, name)
	if err != nil {
		return nil, err
	}
	return protobufFormat{files[0], linker.ResolverFromFile(files[0])}, nil
}

func (protobufFormat) name() string { return "Protobuf" }

// nameTag begins the one field of the message in which Apicurio names a payload's type.
const nameTag = 0x0a

// named reads Apicurio's name of the payload's type. It returns nil unless the file has a message of that name.
func (f protobufFormat) named(payload []byte) (m protoreflect.MessageDescriptor, rest []byte) {
	reference, n := protowire.ConsumeBytes(payload)
	if n < 0 || len(reference) == 0 || reference[0] != nameTag {
		return nil, nil
	}
	name, size := protowire.ConsumeBytes(reference[1:])
	if size != len(reference)-1 {
		return nil, nil
	}
	return f.file.Messages().ByName(protoreflect.Name(name)), payload[n:]
}

// missingType returns the bytes that name the payload's type, or nil if the payload begins with them.
func (f protobufFormat) missingType(frame framing.Frame) []byte {
	firstMessage := []byte{0}
	switch byConfluent := frame.ID.Kind == framing.Number || frame.ID.Kind == framing.GUID; {
	case byConfluent && len(frame.Prefix) > 0:
		return nil
	case len(frame.Indexes) > 0:
		return frame.Indexes
	case byConfluent:
		return firstMessage
	}
	if m, _ := f.named(frame.Payload); m != nil {
		return nil
	}
	if frame.Message != "" {
		return protowire.AppendBytes(nil, protowire.AppendString([]byte{nameTag}, frame.Message))
	}
	return firstMessage
}

// message reads the payload's type: its name, or the indexes that lead to it from the file, through nested messages.
func (f protobufFormat) message(payload []byte) (m protoreflect.MessageDescriptor, rest []byte, err error) {
	if m, rest := f.named(payload); m != nil {
		return m, rest, nil
	}
	count, n := binary.Varint(payload)
	if n <= 0 || count < 0 || count > deepestMessage {
		return nil, nil, errors.New("its message indexes are damaged")
	}
	rest = payload[n:]
	within := f.file.Messages()
	for range max(count, 1) {
		var index int64 // No indexes stand for the first message.
		if count > 0 {
			index, n = binary.Varint(rest)
			if n <= 0 {
				return nil, nil, errors.New("its message indexes are damaged")
			}
			rest = rest[n:]
		}
		// A registry counts only the messages that are written out, and not the entries of maps.
		var declared []protoreflect.MessageDescriptor
		for i := range within.Len() {
			if !within.Get(i).IsMapEntry() {
				declared = append(declared, within.Get(i))
			}
		}
		if index < 0 || index >= int64(len(declared)) {
			return nil, nil, fmt.Errorf("the schema has no message at index %d", index)
		}
		m = declared[index]
		within = m.Messages()
	}
	return m, rest, nil
}

func (f protobufFormat) decode(payload []byte) (*dynamicpb.Message, error) {
	kind, rest, err := f.message(payload)
	if err != nil {
		return nil, err
	}
	m := dynamicpb.NewMessage(kind)
	return m, proto.UnmarshalOptions{Resolver: f.types, RecursionLimit: deepestMessage}.Unmarshal(rest, m)
}

func (f protobufFormat) toJSON(payload []byte) ([]byte, error) {
	m, err := f.decode(payload)
	if err != nil {
		return nil, err
	}
	if len(m.GetUnknown()) > 0 { // A wrong schema would otherwise give a message of defaults.
		return nil, fmt.Errorf("it has fields that message %s lacks", m.Descriptor().FullName())
	}
	document, err := protojson.MarshalOptions{UseProtoNames: true, EmitDefaultValues: true, Resolver: f.types}.Marshal(m)
	if err != nil {
		return nil, err
	}
	tree, err := parse(document)
	if err != nil {
		return nil, err
	}
	return write(withIntegers(tree, m.Descriptor()))
}

// withIntegers writes 64-bit integers as numbers, where Protobuf's own JSON has text.
func withIntegers(tree any, m protoreflect.MessageDescriptor) any {
	if name := m.FullName(); name == "google.protobuf.Int64Value" || name == "google.protobuf.UInt64Value" {
		return fieldWithIntegers(tree, m.Fields().Get(0))
	} else if name.Parent() == "google.protobuf" {
		return tree
	}
	fields, _ := tree.(map[string]any)
	for name, value := range fields {
		switch field := m.Fields().ByTextName(name); {
		case field == nil:
		case field.IsMap():
			entries, _ := value.(map[string]any)
			for key := range entries {
				entries[key] = fieldWithIntegers(entries[key], field.MapValue())
			}
		case field.IsList():
			items, _ := value.([]any)
			for i := range items {
				items[i] = fieldWithIntegers(items[i], field)
			}
		default:
			fields[name] = fieldWithIntegers(value, field)
		}
	}
	return tree
}

func fieldWithIntegers(tree any, field protoreflect.FieldDescriptor) any {
	switch field.Kind() {
	case protoreflect.Int64Kind, protoreflect.Sint64Kind, protoreflect.Uint64Kind, protoreflect.Fixed64Kind, protoreflect.Sfixed64Kind:
		if digits, ok := tree.(string); ok {
			return json.Number(digits)
		}
	case protoreflect.MessageKind, protoreflect.GroupKind:
		return withIntegers(tree, field.Message())
	}
	return tree
}

func (f protobufFormat) fromJSON(like, document []byte) ([]byte, error) {
	kind, rest, err := f.message(like)
	if err != nil {
		return nil, err
	}
	read := func(document []byte) (*dynamicpb.Message, error) {
		m := dynamicpb.NewMessage(kind)
		return m, protojson.UnmarshalOptions{Resolver: f.types, RecursionLimit: deepestMessage}.Unmarshal(document, m)
	}
	if old, err := f.toJSON(like); err == nil {
		before, errBefore := f.decode(like)
		if again, err := read(old); errBefore != nil || err != nil || !proto.Equal(before, again) {
			return nil, errLossy
		}
	}
	m, err := read(document)
	if err != nil {
		return nil, err
	}
	return proto.MarshalOptions{Deterministic: true}.MarshalAppend(slices.Clone(like[:len(like)-len(rest)]), m)
}
