package schema

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/bufbuild/protocompile/linker"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protopath"
	"google.golang.org/protobuf/reflect/protorange"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/dynamicpb"

	"github.com/spillway/spillway/internal/record/schema/framing"
)

const deepestMessage = 100

type protobufFormat struct {
	file  protoreflect.FileDescriptor
	types linker.Resolver
	// unwritten has the entries of maps for which the schema's text has no message.
	unwritten map[protoreflect.FullName]bool
	// local means that the text is a file's, and may differ from the registry's.
	local bool
}

func (protobufFormat) name() string { return "Protobuf" }

func (f protobufFormat) decode(frame framing.Frame) (*dynamicpb.Message, error) {
	kind, rest, err := f.message(frame)
	if err != nil {
		return nil, err
	}
	m := dynamicpb.NewMessage(kind)
	return m, proto.UnmarshalOptions{Resolver: f.types, RecursionLimit: deepestMessage}.Unmarshal(rest, m)
}

func (f protobufFormat) toJSON(frame framing.Frame) ([]byte, error) {
	m, err := f.decode(frame)
	if err != nil {
		return nil, err
	}
	if len(m.GetUnknown()) > 0 { // A wrong schema would give a message of defaults.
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
	if document, err = write(withIntegers(tree, m.Descriptor())); err != nil {
		return nil, err
	}
	return document, f.checkKnown(m)
}

// partialError comes with a document that leaves out some of a value. Expressions may read it, but it must not be sent in the value's place.
type partialError struct{ error }

// checkKnown looks for unknown fields at any depth, which JSON leaves out.
func (f protobufFormat) checkKnown(m protoreflect.Message) error {
	return protorange.Options{Resolver: f.types}.Range(m, func(path protopath.Values) error {
		if path.Index(-1).Step.Kind() == protopath.UnknownAccessStep {
			return partialError{fmt.Errorf("it has fields that message %s lacks", path.Index(-2).Value.Message().Descriptor().FullName())}
		}
		return nil
	}, nil)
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

func (f protobufFormat) fromJSON(like framing.Frame, document []byte) ([]byte, error) {
	kind, rest, err := f.message(like)
	if err != nil {
		return nil, err
	}
	read := func(document []byte) (*dynamicpb.Message, error) {
		m := dynamicpb.NewMessage(kind)
		return m, protojson.UnmarshalOptions{Resolver: f.types, RecursionLimit: deepestMessage}.Unmarshal(document, m)
	}
	if old, err := f.toJSON(like); err == nil || errors.As(err, new(partialError)) {
		before, errBefore := f.decode(like)
		if again, err := read(old); errBefore != nil || err != nil || !proto.Equal(before, again) {
			return nil, errLossy
		}
	}
	m, err := read(document)
	if err != nil {
		return nil, err
	}
	return proto.MarshalOptions{Deterministic: true}.MarshalAppend(slices.Clone(like.Payload[:len(like.Payload)-len(rest)]), m)
}
