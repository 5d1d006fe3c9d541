package dlq

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/expression"
	"github.com/spillway/spillway/internal/record/schema/framing"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/internal/text"
)

// Correction gives dead letters new values, in exactly one of four ways. The
// original stays in the store, and the record's idempotency key changes. Where
// the old value has a schema, all but Bytes give JSON, which a [Codec] encodes
// with that schema. Where it is plain JSON, they must give JSON too.
type Correction struct {
	// Set changes fields of a JSON value, and leaves the rest as it is written.
	// Each is PATH=EXPR, such as lines.0.qty=1. All see the value as it was.
	Set []string
	// Value is an expression that gives the whole value: text as it is, and anything else as JSON.
	Value string
	// Text is the whole value, for one letter.
	Text []byte
	// Bytes is the whole value, for one letter, and is neither checked nor encoded.
	Bytes []byte
}

// Codec is a Decoder that can also write values, which a correction of a value with a schema needs.
type Codec interface {
	Decoder
	// ToJSON returns a value as JSON, or ok false if it has no schema.
	ToJSON(ctx context.Context, value []byte) (document []byte, ok bool, err error)
	// FromJSON encodes a document with the schema of the value like.
	FromJSON(ctx context.Context, like, document []byte) ([]byte, error)
}

// recordCodec is a Codec that also finds a schema's ID in a record's headers.
type recordCodec interface {
	RecordToJSON(ctx context.Context, r *spillway.Record) (document []byte, ok bool, err error)
	RecordFromJSON(ctx context.Context, like *spillway.Record, document []byte) ([]byte, error)
}

// correctionNote is what the audit trail keeps of a correction. A value itself stays with its letter.
type correctionNote struct {
	Set    []string `json:"set,omitempty"`
	Value  string   `json:"value,omitempty"`
	SHA256 string   `json:"sha256,omitempty"`
}

func (c *Correction) note() *correctionNote {
	note := &correctionNote{Set: c.Set, Value: c.Value}
	if c.Text != nil || c.Bytes != nil {
		note.SHA256 = fmt.Sprintf("%x", sha256.Sum256(slices.Concat(c.Text, c.Bytes)))
	}
	return note
}

// Validate returns the error that any use of the correction on a selection would, whatever the store holds.
func (c Correction) Validate(which Selection) error {
	_, err := c.compile(which)
	return err
}

type corrector struct {
	*Correction
	fields []field
	value  *expression.Program
}

type field struct {
	path  []string
	value *expression.Program
}

func (c *Correction) compile(which Selection) (_ *corrector, err error) {
	if ways(len(c.Set) > 0, c.Value != "", c.Text != nil, c.Bytes != nil) != 1 {
		return nil, errors.New("give a correction in exactly one way: --set, --value, --value-file or --bytes-file")
	}
	if (c.Text != nil || c.Bytes != nil) && len(which.IDs) != 1 {
		return nil, errors.New("a file is the value of one dead letter: give one ID, or correct many with --set")
	}
	fix := &corrector{Correction: c}
	if c.Value != "" {
		if fix.value, err = expression.CompileDead(c.Value); err != nil {
			return nil, fmt.Errorf("--value: %w", err)
		}
	}
	for _, set := range c.Set {
		path, source, found := strings.Cut(set, "=")
		f := field{path: strings.Split(strings.TrimPrefix(strings.TrimSpace(path), "value."), ".")}
		if !found || slices.Contains(f.path, "") || strings.ContainsAny(path, `[]"'`) || len(f.path) > 64 {
			return nil, fmt.Errorf(`--set %s: write a field's path, = and an expression, such as lines.0.qty=1 or 'status="paid"'`, text.Clip(text.Safe(set), 60))
		}
		if f.value, err = expression.CompileDead(source); err != nil {
			return nil, fmt.Errorf("--set: %w", err)
		}
		fix.fields = append(fix.fields, f)
	}
	return fix, nil
}

var (
	errNoRecord = spillway.Rejected.Wrap(errors.New("its record has been deleted from the store, or is damaged there: see spillway verify"))
	errNoSchema = spillway.Rejected.Wrap(errors.New("its value seems to have a schema: give --schema-registry or --schema-file, or the exact bytes as a file (--bytes-file)"))
)

func rejected(format string, args ...any) error {
	return spillway.Rejected.Wrap(fmt.Errorf(format, args...))
}

// correct returns a letter's new value, which is never null.
func (c *corrector) correct(ctx context.Context, d *Desk, r *spillway.Record, l *store.Letter) (value []byte, err error) {
	if c.Bytes != nil {
		return c.Bytes, nil
	}
	old, hasSchema, errOld := d.toJSON(ctx, r.Value, r.Headers)
	if errOld != nil && (c.fields != nil || spillway.ClassOf(errOld) != spillway.Rejected) {
		return nil, errOld
	}
	if !hasSchema && framing.Present(r) {
		return nil, errNoSchema
	}
	_, notJSON := expression.ParseJSON(old)
	view := d.view(ctx, r, l)
	switch {
	case c.Text != nil:
		value = c.Text
	case c.value != nil:
		if value, err = c.value.Bytes(view); err != nil {
			return nil, err
		} else if value == nil {
			return nil, rejected("--value gives null, which would make it a tombstone")
		}
	case c.fields != nil && notJSON != nil:
		return nil, rejected("--set cannot read its value (%v): replace the whole of it with --value or --value-file", notJSON)
	case c.fields != nil:
		value = old
		for _, f := range c.fields {
			part, err := f.value.JSON(view)
			if err != nil {
				return nil, err
			}
			if value, err = setField(value, f.path, part); err != nil {
				return nil, rejected("--set %s: %v", text.Safe(strings.Join(f.path, ".")), err)
			}
		}
	}
	if _, err := expression.ParseJSON(value); err != nil && (hasSchema || notJSON == nil) {
		return nil, rejected("the new value cannot be read as the old one can (%v): mend it, or give its exact bytes as a file (--bytes-file)", err)
	}
	if !hasSchema {
		return value, nil
	} else if errOld == nil && string(value) == string(old) {
		return r.Value, nil // Encoding it again may give other bytes, and so another idempotency key.
	}
	if codec, ok := d.decoder.(recordCodec); ok {
		return codec.RecordFromJSON(ctx, r, value)
	}
	return d.decoder.(Codec).FromJSON(ctx, r.Value, value)
}

// Correctable returns what the Text of a [Correction] replaces: the letter's present value, as JSON if it has a schema.
func (d *Desk) Correctable(ctx context.Context, l *Detail) (value []byte, hasSchema bool, err error) {
	if l.Record == nil {
		return nil, false, errNoRecord
	}
	r := *l.Record
	if l.Corrections > 0 {
		r.Value = l.Corrected
	}
	if value, hasSchema, err = d.toJSON(ctx, r.Value, r.Headers); !hasSchema && framing.Present(&r) {
		return nil, true, errNoSchema
	}
	return value, hasSchema, err
}

// toJSON returns a value with a schema as JSON, and any other as it is.
func (d *Desk) toJSON(ctx context.Context, value []byte, headers []spillway.Header) (document []byte, hasSchema bool, err error) {
	switch codec := d.decoder.(type) {
	case recordCodec:
		document, hasSchema, err = codec.RecordToJSON(ctx, &spillway.Record{Value: value, Headers: headers})
	case Codec:
		document, hasSchema, err = codec.ToJSON(ctx, value)
	}
	if hasSchema || err != nil {
		return document, true, err
	}
	return value, false, nil
}

func (d *Desk) preview(ctx context.Context, value []byte, headers []spillway.Header) string {
	const longest = 1000
	if value == nil {
		return "(null)"
	}
	if document, _, err := d.toJSON(ctx, value, headers); err == nil {
		value = document
	}
	return text.Clip(text.Safe(string(value[:min(len(value), 4*longest)])), longest)
}
