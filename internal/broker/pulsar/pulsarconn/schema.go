package pulsarconn

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/text"
)

// NoVersion is the version of a message that has none, in a topic that has a schema.
const NoVersion = "none"

const avro, keyValue, keyEncoding = "AVRO", "KEY_VALUE", "kv.encoding.type"

// schemaTypes has the admin API's name for each type, at the number that the protocol gives it.
var schemaTypes = []string{
	"NONE", "STRING", "JSON", "PROTOBUF", avro, "BOOLEAN", "INT8", "INT16", "INT32", "INT64", "FLOAT", "DOUBLE",
	"DATE", "TIME", "TIMESTAMP", keyValue, "INSTANT", "LOCAL_DATE", "LOCAL_TIME", "LOCAL_DATE_TIME", "PROTOBUF_NATIVE",
}

// Schema is one version of a topic's schema, as the admin API gives it.
type Schema struct {
	Version    int64
	Type, Data string
	Properties map[string]string
}

// Schemas returns every version of the topic's schema, and none for a topic without one.
func (a *Admin) Schemas(ctx context.Context, t Topic) ([]Schema, error) {
	var all struct{ GetSchemaResponses []Schema }
	err := a.Get(ctx, "schemas"+strings.TrimPrefix(t.Whole().Path("schemas"), "persistent"), &all)
	if err != nil && !errors.Is(err, ErrNotFound) {
		return nil, fmt.Errorf("cannot read the schemas of %s: %w", text.Safe(string(t.Whole())), err)
	}
	return all.GetSchemaResponses, nil
}

// parts returns the definition, or those of the key and of the value, which the admin API wraps in JSON.
func (s Schema) parts() [][]byte {
	var pair struct {
		Key, Value json.RawMessage
	}
	if s.Type != keyValue || json.Unmarshal([]byte(s.Data), &pair) != nil {
		return [][]byte{[]byte(s.Data)}
	}
	var parts [][]byte
	for _, raw := range []json.RawMessage{pair.Key, pair.Value} {
		var part bytes.Buffer
		if bytes.HasPrefix(raw, []byte("{")) { // A primitive type has no definition.
			_ = json.Compact(&part, raw) // It has just been read as JSON.
		}
		parts = append(parts, part.Bytes())
	}
	return parts
}

// definition is the schema's data in the protocol's form.
func (s Schema) definition() (data []byte) {
	parts := s.parts()
	if len(parts) == 1 {
		return parts[0]
	}
	for _, part := range parts {
		data = append(binary.BigEndian.AppendUint32(data, uint32(len(part))), part...)
	}
	return data
}

// ID names the schema by its content, so it is the same on every topic, however the JSON is laid out.
// Staged records hold it, so the recipe must never change.
func (s Schema) ID() string {
	sum := sha256.New()
	for _, part := range s.parts() {
		var tree any
		if json.Unmarshal(part, &tree) == nil {
			part, _ = json.Marshal(tree) // What was JSON has a form.
		}
		sum.Write(append(part, 0))
	}
	for _, name := range []string{keyEncoding, "key.schema.type", "value.schema.type"} {
		sum.Write(append([]byte(s.Properties[name]), 0))
	}
	return fmt.Sprintf("%s:%.12x", s.Type, sum.Sum(nil))
}

// NeedsVersion reports whether a consumer with another version of the schema may read wrong values, and notice nothing.
// Avro's bytes do not name their fields.
func (s Schema) NeedsVersion() bool { return s.Type == avro || s.Type == keyValue }

// BinaryKey reports whether a message's key is a part of what the schema encodes.
func (s Schema) BinaryKey() bool {
	return s.Type == keyValue && s.Properties[keyEncoding] == "SEPARATED"
}

// Written says which schema wrote a record. Version is empty if nothing is known, and ID if only the version is.
type Written struct {
	// Version means something only on Topic.
	Version string
	Topic   Topic
	ID      string
}

// Type returns the schema's type, if its ID is known.
func (w Written) Type() string {
	kind, _, _ := strings.Cut(w.ID, ":")
	return kind
}

// Headers is the reverse of [WrittenOf].
func (w Written) Headers() (headers []spillway.Header) {
	if w.Version != "" {
		headers = append(headers, spillway.Header{Key: headerSchemaVersion, Value: []byte(w.Version)})
	}
	if w.ID != "" {
		headers = append(headers, spillway.Header{Key: headerSchema, Value: []byte(w.ID + "@" + string(w.Topic))})
	}
	return headers
}

// WrittenOf reads the headers that a drain has given the record.
func WrittenOf(r *spillway.Record) (w Written) {
	for _, h := range r.Headers {
		switch h.Key {
		case headerSchemaVersion:
			w.Version = string(h.Value)
		case headerSchema:
			id, topic, _ := strings.Cut(string(h.Value), "@")
			w.ID, w.Topic = id, Topic(topic)
		}
	}
	return w
}

// SchemaVersion returns the version of the schema that wrote the entry's messages, or nothing.
func (e *Entry) SchemaVersion() string {
	var version []byte
	if e.empty != nil {
		version = e.empty.schemaVersion
	} else if len(e.Messages) > 0 {
		version = e.Messages[0].SchemaVersion()
	}
	return versionText(version)
}

func versionText(version []byte) string {
	if len(version) == 8 {
		return strconv.FormatInt(int64(binary.BigEndian.Uint64(version)), 10)
	}
	return fmt.Sprintf("%#x", version) // A schema storage other than the usual one may count otherwise.
}

// Numbered returns the schema of a version.
func Numbered(schemas []Schema, version string) (Schema, bool) {
	return find(schemas, func(s Schema) bool { return strconv.FormatInt(s.Version, 10) == version })
}

// Identified returns the schema that has an ID.
func Identified(schemas []Schema, id string) (Schema, bool) {
	return find(schemas, func(s Schema) bool { return s.ID() == id })
}

func find(schemas []Schema, is func(Schema) bool) (Schema, bool) {
	if i := slices.IndexFunc(schemas, is); i >= 0 {
		return schemas[i], true
	}
	return Schema{}, false
}
