package schema

import (
	"context"
	"encoding/base64"
	"errors"
	"slices"
	"strings"

	"github.com/bufbuild/protocompile"
	"github.com/bufbuild/protocompile/linker"
	"github.com/bufbuild/protocompile/parser"
	"github.com/bufbuild/protocompile/reporter"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protopath"
	"google.golang.org/protobuf/reflect/protorange"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/descriptorpb"
)

// compileProtobuf compiles the file of that name, and gets its text and that of its imports from read.
func compileProtobuf(ctx context.Context, name string, read func(name string) (string, error)) (protobufFormat, error) {
	f := protobufFormat{unwritten: map[protoreflect.FullName]bool{}}
	compiler := protocompile.Compiler{MaxParallelism: 1} // The resolver writes to f.
	compiler.Resolver = protocompile.WithStandardImports(protocompile.ResolverFunc(func(name string) (protocompile.SearchResult, error) {
		content, err := read(name)
		if err != nil {
			return builtIn(name, err)
		}
		file, err := parseProtobuf(name, content, f.unwritten)
		return protocompile.SearchResult{Proto: file}, err
	}))
	files, err := compiler.Compile(ctx, name)
	if err != nil {
		return f, err
	}
	f.file, f.types = files[0], linker.ResolverFromFile(files[0])
	// A file that only passes on another stands for that one, as it does for Confluent's serializer.
	if imports := f.file.Imports(); f.file.Messages().Len() == 0 && imports.Len() == 1 && imports.Get(0).IsPublic {
		f.file = imports.Get(0).FileDescriptor
	}
	return f, nil
}

// parseProtobuf reads a .proto file's text, or its descriptor in base64.
// It adds to unwritten the entries of maps for which the text has no message.
func parseProtobuf(name, content string, unwritten map[protoreflect.FullName]bool) (*descriptorpb.FileDescriptorProto, error) {
	file := &descriptorpb.FileDescriptorProto{}
	serialized, err := base64.StdEncoding.DecodeString(strings.TrimSpace(content))
	if err == nil {
		err, unwritten = proto.Unmarshal(serialized, file), map[protoreflect.FullName]bool{}
	} else {
		file, err = parseProtobufText(name, content)
	}
	if err != nil {
		return nil, err
	}
	file.Name = &name
	for _, m := range file.MessageType {
		standardize(protoreflect.FullName(file.GetPackage()), m, unwritten)
	}
	return file, dropCustomOptions(file)
}

func parseProtobufText(name, content string) (*descriptorpb.FileDescriptorProto, error) {
	handler := reporter.NewHandler(reporter.NewReporter(func(err reporter.ErrorWithPos) error {
		if strings.Contains(err.Error(), "map_entry option should not be set explicitly") { // Confluent's serializer writes a map so.
			return nil
		}
		return err
	}, nil))
	tree, err := parser.Parse(name, strings.NewReader(content), handler)
	if err != nil {
		return nil, err
	}
	result, err := parser.ResultFromAST(tree, true, handler)
	if err != nil && !errors.Is(err, reporter.ErrInvalidSource) { // That one says only that an error was passed over.
		return nil, err
	}
	return result.FileDescriptorProto(), nil
}

// standardize gives a message's fields their JSON names, and the entries of its maps the form and the name that protoc would.
func standardize(scope protoreflect.FullName, m *descriptorpb.DescriptorProto, unwritten map[protoreflect.FullName]bool) {
	scope = scope.Append(protoreflect.Name(m.GetName()))
	for _, field := range m.Field {
		if field.JsonName == nil {
			field.JsonName = new(camelCase(field.GetName()))
		}
	}
	for _, nested := range m.NestedType {
		standardize(scope, nested, unwritten)
		fullName := scope.Append(protoreflect.Name(nested.GetName()))
		if nested.GetOptions().GetMapEntry() {
			unwritten[fullName] = true
		} else if !slices.ContainsFunc(nested.GetOptions().GetUninterpretedOption(), marksMapEntry) {
			continue
		}
		nested.Options = &descriptorpb.MessageOptions{MapEntry: new(true)}
		for _, field := range m.Field {
			if field.TypeName != nil && strings.HasSuffix("."+string(fullName), "."+strings.TrimPrefix(field.GetTypeName(), ".")) {
				nested.Name = new(camelCase("_"+field.GetName()) + "Entry")
				field.TypeName = nested.Name
				break
			}
		}
	}
}

func marksMapEntry(o *descriptorpb.UninterpretedOption) bool {
	return len(o.Name) == 1 && o.Name[0].GetNamePart() == "map_entry" && o.GetIdentifierValue() == "true"
}

// camelCase turns unit_prices into unitPrices, as protoc does.
func camelCase(field string) string {
	words := strings.Split(field, "_")
	for i, word := range words {
		if i > 0 && word != "" {
			words[i] = strings.ToUpper(word[:1]) + word[1:]
		}
	}
	return strings.Join(words, "")
}

// dropCustomOptions removes options such as (confluent.field_meta). They never change
// how a value is written, and registries take many that a compiler refuses.
func dropCustomOptions(file *descriptorpb.FileDescriptorProto) error {
	return protorange.Range(file.ProtoReflect(), func(path protopath.Values) error {
		last := path.Index(-1)
		if last.Step.Kind() != protopath.FieldAccessStep || last.Step.FieldDescriptor().Name() != "uninterpreted_option" {
			return nil
		}
		options, kept := last.Value.List(), 0
		for i := range options.Len() {
			option := options.Get(i).Message().Interface().(*descriptorpb.UninterpretedOption)
			if !slices.ContainsFunc(option.Name, (*descriptorpb.UninterpretedOption_NamePart).GetIsExtension) {
				options.Set(kept, options.Get(i))
				kept++
			}
		}
		options.Truncate(kept)
		return nil
	})
}
