// Package framing finds out which schema a record's value was written with, from
// the bytes that Confluent's and Apicurio's serializers put before it or in a header.
package framing

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/google/uuid"

	"github.com/spillway/spillway"
)

const (
	confluentHeader = "__value_schema_id"
	// apicurioHeaders begins the names of all but one of Apicurio's headers for a value.
	apicurioHeaders = "apicurio.value."
	apicurioMessage = "apicurio.protobuf.type"
)

// Kind is the kind of a schema's ID.
type Kind int

// The kinds. The first two are Confluent's, and the others Apicurio's.
const (
	Number Kind = iota
	GUID
	GlobalID
	ContentID
	// LongNumber is a global ID or a content ID of 8 bytes in a value, which does not say which.
	LongNumber
)

// ByApicurio reports whether only Apicurio's serializers write IDs of the kind.
func (k Kind) ByApicurio() bool { return k >= GlobalID }

// ID names a schema in a registry.
type ID struct {
	Kind   Kind
	Number uint64
	GUID   uuid.UUID
}

func (id ID) String() string {
	if id.Kind == GUID {
		return id.GUID.String()
	}
	return strconv.FormatUint(id.Number, 10)
}

// Frame is what a record says of its value's schema.
type Frame struct {
	ID ID
	// Prefix and Payload are the two parts of the value. There is no prefix if a header has the ID.
	Prefix, Payload []byte
	// Indexes and Message name the type of a Protobuf payload, if a header does.
	Indexes []byte
	Message string
}

// Present reports whether the record's value seems to have a schema.
func Present(r *spillway.Record) bool {
	_, ok, _ := Read(r)
	return ok
}

// Read returns the record's frame, or ok false if it has none. A header wins over a
// prefix, as it does for a consumer. The error is for a header that cannot be read.
func Read(r *spillway.Record) (f Frame, ok bool, err error) {
	if r.Value == nil {
		return f, false, nil
	}
	if slices.ContainsFunc(r.Headers, isSchemaHeader) {
		if isPlainJSON(r) {
			return f, false, nil
		}
		if f, ok, err = fromHeaders(r); ok {
			return f, true, spillway.Rejected.Wrap(err)
		}
	}
	id, size := confluentID(r.Value)
	// No registry gives out ID 0, so this is the upper half of an ID of eight bytes.
	if size > 0 && id == (ID{}) && len(r.Value) >= 9 {
		if long := binary.BigEndian.Uint64(r.Value[1:]); long > 0 && long < 1<<24 {
			id, size = ID{Kind: LongNumber, Number: long}, 9
		}
	}
	return Frame{ID: id, Prefix: r.Value[:size], Payload: r.Value[size:]}, size > 0, nil
}

// isPlainJSON is for a value with a schema's header, which is JSON as it stands if the schema is a JSON Schema.
func isPlainJSON(r *spillway.Record) bool {
	return string(last(r, apicurioHeaders+"encoding")) == "JSON" || bytes.HasPrefix(r.Value, []byte("{")) && json.Valid(r.Value)
}

// confluentID reads a magic byte and the ID that follows it. The size is 0 if b begins otherwise.
func confluentID(b []byte) (id ID, size int) {
	switch {
	case len(b) >= 5 && b[0] == 0:
		return ID{Number: uint64(binary.BigEndian.Uint32(b[1:]))}, 5
	case len(b) >= 17 && b[0] == 1:
		return ID{Kind: GUID, GUID: uuid.UUID(b[1:17])}, 17
	}
	return id, 0
}

func fromHeaders(r *spillway.Record) (f Frame, ok bool, err error) {
	f.Payload = r.Value
	if header := last(r, confluentHeader); header != nil {
		id, size := confluentID(header)
		if size == 0 {
			return f, true, errors.New("the header " + confluentHeader + " holds no schema ID in a form that Spillway knows")
		}
		f.ID, f.Indexes = id, header[size:]
		return f, true, nil
	}
	f.Message = string(last(r, apicurioMessage))
	for i, name := range []string{"globalId", "contentId"} {
		switch header := last(r, apicurioHeaders+name); {
		case len(header) == 8:
			f.ID = ID{Kind: GlobalID + Kind(i), Number: binary.BigEndian.Uint64(header)}
			return f, true, nil
		case header != nil:
			return f, true, fmt.Errorf("the header %s has %d bytes, and an ID has 8", apicurioHeaders+name, len(header))
		}
	}
	if last(r, apicurioHeaders+"artifactId") != nil || last(r, apicurioHeaders+"contentHash") != nil || last(r, apicurioHeaders+"schema") != nil {
		return f, true, errors.New("the record's Apicurio headers give its schema by neither globalId nor contentId, which are the two that Spillway reads")
	}
	return f, false, nil
}

func last(r *spillway.Record, name string) []byte {
	for _, h := range slices.Backward(r.Headers) {
		if h.Key == name {
			return h.Value
		}
	}
	return nil
}

func isSchemaHeader(h spillway.Header) bool {
	return h.Key == confluentHeader || h.Key == apicurioMessage || strings.HasPrefix(h.Key, apicurioHeaders)
}

// StripHeaders returns the headers without those that name the value's schema. It does not change all.
func StripHeaders(all []spillway.Header) []spillway.Header {
	if !slices.ContainsFunc(all, isSchemaHeader) {
		return all
	}
	return slices.DeleteFunc(slices.Clone(all), isSchemaHeader)
}
