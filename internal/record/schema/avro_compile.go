package schema

import (
	"encoding/json"
	"math"
	"strings"

	"github.com/tidwall/jsonc"
	"github.com/twmb/avro"
)

// mostDigits is the library's limit on a decimal's precision.
const mostDigits = 1 << 16

// compileAvro takes a schema after those that it refers to. Registries do not check
// defaults, and no value's bytes depend on one, so a schema with a wrong one is read without any.
func compileAvro(sources []source) (f avroFormat, err error) {
	for _, dropsDefaults := range []bool{false, true} {
		if f, err = (avroCompiler{dropsDefaults, map[string]string{}}).compile(sources); err == nil {
			break
		}
	}
	return f, err
}

// avroCompiler rewrites what Apache Avro's Java library accepts, and the specification
// does not, into a schema for the same bytes.
type avroCompiler struct {
	dropsDefaults bool
	// defined has the named types so far, by their full names.
	defined map[string]string
}

func (c avroCompiler) compile(sources []source) (f avroFormat, err error) {
	var cache avro.SchemaCache
	for _, s := range sources {
		tree, err := parseCommented(s.text)
		if err != nil {
			return f, err
		}
		strict, err := json.Marshal(c.strict(tree, ""))
		if err != nil {
			return f, err
		}
		if f.schema, err = cache.Parse(string(strict), avro.WithLaxNames(func(string) error { return nil })); err != nil {
			return f, err
		}
	}
	f.isBytes = f.schema.Root().Type == "bytes"
	return f, nil
}

// parseCommented reads JSON that may have comments, as Java's parser of schemas does.
func parseCommented(schema string) (any, error) {
	var whole json.RawMessage // Unlike parse, this refuses what follows the first value.
	if err := json.Unmarshal(jsonc.ToJSON([]byte(strings.ReplaceAll(schema, "\r", "\n"))), &whole); err != nil {
		return nil, err
	}
	return parse(whole)
}

// strict rewrites one type, within a namespace.
func (c avroCompiler) strict(tree any, namespace string) any {
	if branches, isUnion := tree.([]any); isUnion {
		for i := range branches {
			branches[i] = c.strict(branches[i], namespace)
		}
	}
	node, ok := tree.(map[string]any)
	if !ok {
		return tree
	}
	c.prune(node)
	kind, _ := node["type"].(string)
	for attribute, owner := range map[string]string{"items": "array", "values": "map", "symbols": "enum", "size": "fixed"} {
		if kind != owner {
			delete(node, attribute)
		}
	}
	switch kind {
	case "array":
		node["items"] = c.strict(node["items"], namespace)
	case "map":
		node["values"] = c.strict(node["values"], namespace)
	case "record", "error", "enum", "fixed":
		return c.named(node, namespace)
	}
	delete(node, "fields")
	return node
}

// named rewrites a type that has a name. One that is defined a second time, in the same way, becomes its name.
func (c avroCompiler) named(node map[string]any, namespace string) any {
	name, _ := node["name"].(string)
	if own, ok := node["namespace"].(string); ok {
		namespace = own
	}
	if dot := strings.LastIndexByte(name, '.'); dot >= 0 {
		namespace, name = name[:dot], name[dot+1:]
	}
	node["name"], node["namespace"] = name, namespace
	fullName := strings.TrimPrefix(namespace+"."+name, ".")
	asWritten, _ := json.Marshal(node) // It was parsed from JSON.
	if c.defined[fullName] == string(asWritten) {
		return fullName
	}
	c.defined[fullName] = string(asWritten)
	fields, _ := node["fields"].([]any)
	for _, field := range fields {
		if field, ok := field.(map[string]any); ok {
			c.prune(field)
			field["type"] = c.strict(field["type"], namespace)
		}
	}
	return node
}

// prune removes from a type or a field what the bytes do not depend on, and a decimal that Java would read as plain bytes.
func (c avroCompiler) prune(node map[string]any) {
	for _, attribute := range []string{"doc", "aliases", "order"} {
		delete(node, attribute)
	}
	if c.dropsDefaults {
		delete(node, "default")
	}
	precision, scale, size := integer(node["precision"]), integer(node["scale"]), integer(node["size"])
	if node["scale"] == nil {
		scale = 0
	}
	fits := node["type"] != "fixed" || float64(precision) <= math.Floor(math.Log10(2)*float64(8*size-1))
	if node["logicalType"] == "decimal" && precision > 0 && 0 <= scale && scale <= precision && fits {
		node["precision"] = min(precision, mostDigits)
		return
	}
	if _, named := node["logicalType"].(string); !named || node["logicalType"] == "decimal" {
		delete(node, "logicalType")
	}
	delete(node, "precision")
	delete(node, "scale")
}

// integer returns -1 for what is none.
func integer(value any) int64 {
	number, _ := value.(json.Number)
	n, err := number.Int64()
	if err != nil {
		return -1
	}
	return n
}
