// Package schema reads and writes Avro, Protobuf and JSON Schema values, whose
// schema is named as package framing describes.
//
// An error is [spillway.Rejected] only if the value is at fault. A registry that
// is away is [spillway.Unavailable], and one that refuses is [spillway.Misconfigured].
package schema

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/expression"
	"github.com/spillway/spillway/internal/record/schema/framing"
	"github.com/spillway/spillway/internal/text"
)

const (
	largest = 16 << 20
	// mostCached bounds memory where values are noise that begins with a zero byte.
	mostCached = 2000
	// unknownFor is how long an ID that the registry lacks is not asked for again.
	unknownFor = 10 * time.Second
)

// format is one compiled schema.
type format interface {
	name() string
	toJSON(frame framing.Frame) ([]byte, error)
	// fromJSON returns a payload of the same type as like's, which may be damaged.
	fromJSON(like framing.Frame, document []byte) ([]byte, error)
}

// Config says where schemas are. A file wins over the registry.
type Config struct {
	// Registry is a URL, which may hold a user and a password, and the option use-id.
	Registry string
	// Auth is user:password, for a URL that holds none.
	Auth string
	// Files are each ID=PATH, or PATH for every ID that has no file of its own.
	Files []string
}

// Codec turns values into JSON and back. It is safe for concurrent use.
type Codec struct {
	registry *registry
	files    map[framing.ID]format // by fileKey
	anyID    format

	fetching chan struct{} // holds a token while the registry is asked, so that callers that need the same schema ask once
	mu       sync.Mutex
	cached   map[framing.ID]answer
}

type answer struct {
	format  format
	err     error
	expires time.Time
}

// New reads the files. It asks the registry nothing until a value needs it.
func New(ctx context.Context, config Config) (c *Codec, err error) {
	c = &Codec{files: map[framing.ID]format{}, fetching: make(chan struct{}, 1), cached: map[framing.ID]answer{}}
	if config.Registry != "" {
		if c.registry, err = newRegistry(config.Registry, config.Auth); err != nil {
			return nil, fmt.Errorf("--schema-registry: %w", err)
		}
	}
	for _, file := range config.Files {
		if err := c.addFile(ctx, file); err != nil {
			return nil, fmt.Errorf("--schema-file: %w", err)
		}
	}
	return c, nil
}

// Decode returns a record's value as expressions see it, or ok false if it has no schema.
func (c *Codec) Decode(ctx context.Context, r *spillway.Record) (value any, ok bool, err error) {
	document, ok, err := c.toJSON(ctx, r, true)
	if !ok || err != nil {
		return nil, ok, err
	}
	value, err = expression.ParseDecoded(ctx, document)
	return value, true, spillway.Rejected.Wrap(err)
}

// RecordToJSON returns a record's value as JSON, always the same bytes for the same value; or ok false if it has no schema.
func (c *Codec) RecordToJSON(ctx context.Context, r *spillway.Record) (document []byte, ok bool, err error) {
	return c.toJSON(ctx, r, false)
}

// toJSON takes a document with a [partialError] if partial is set.
func (c *Codec) toJSON(ctx context.Context, r *spillway.Record, partial bool) (document []byte, ok bool, err error) {
	frame, ok, err := c.frameOf(r)
	if !ok || err != nil {
		return nil, ok, err
	}
	if len(r.Value) > largest {
		return nil, true, spillway.Rejected.Wrap(fmt.Errorf("the value is larger than the limit of %s for one with a schema", text.Bytes(largest)))
	}
	f, err := c.formatOf(ctx, frame)
	if err != nil {
		return nil, true, err
	}
	if document, err = f.toJSON(frame); err != nil && (!partial || !errors.As(err, new(partialError))) {
		return nil, true, mismatch("the value", f, frame.ID, err)
	}
	return document, true, nil
}

// RecordFromJSON returns a document as a value that can stand in the place of the record's, with the same schema.
func (c *Codec) RecordFromJSON(ctx context.Context, like *spillway.Record, document []byte) ([]byte, error) {
	frame, ok, err := c.frameOf(like)
	if !ok || err != nil {
		return document, err
	}
	f, err := c.formatOf(ctx, frame)
	if err != nil {
		return nil, err
	}
	payload, err := f.fromJSON(frame, document)
	if err != nil {
		return nil, mismatch("the new value", f, frame.ID, err)
	}
	return append(append([]byte{}, frame.Prefix...), payload...), nil // An empty value must not be null.
}

// Describe names the schema of a record that RecordToJSON has read, such as "Avro schema 7".
func (c *Codec) Describe(ctx context.Context, r *spillway.Record) string {
	frame, _, _ := c.frameOf(r)
	if f, err := c.formatOf(ctx, frame); err == nil {
		return fmt.Sprintf("%s schema %s", f.name(), frame.ID)
	}
	return fmt.Sprintf("schema %s", frame.ID)
}

// frameOf reads a prefix of zeros as ID 0, and not as the start of a longer ID, if a file is given for that.
func (c *Codec) frameOf(r *spillway.Record) (framing.Frame, bool, error) {
	frame, ok, err := framing.Read(r)
	if frame.ID.Kind == framing.LongNumber && c.files[framing.ID{}] != nil {
		frame = framing.Frame{Prefix: r.Value[:5], Payload: r.Value[5:]}
	}
	if kind := frame.ID.Kind; c.registry != nil && c.registry.usedID.ByApicurio() && len(frame.Prefix) > 0 && (kind == framing.Number || kind == framing.LongNumber) {
		frame.ID.Kind = c.registry.usedID
	}
	return frame, ok, err
}

func mismatch(what string, f format, id framing.ID, why error) error {
	if spillway.ClassOf(why) == spillway.Misconfigured { // The value may be sound.
		return why
	}
	// The Protobuf library varies its spaces from build to build, which would split one cause in two.
	reason := strings.Join(strings.Fields(why.Error()), " ")
	return spillway.Rejected.Wrap(fmt.Errorf("%s does not fit %s schema %s: %s", what, f.name(), id, text.Clip(text.Safe(reason), 300)))
}

// errLossy is for a value whose JSON does not say all that its bytes do.
var errLossy = errors.New("the old value cannot pass through JSON unchanged, so other fields would change too. Give the new bytes with --bytes-file")

func (c *Codec) formatOf(ctx context.Context, frame framing.Frame) (format, error) {
	id := frame.ID
	switch file := c.files[fileKey(id)]; {
	case file != nil:
		return file, nil
	case c.anyID != nil:
		return c.anyID, nil
	case c.registry == nil:
		return nil, spillway.Misconfigured.Wrap(fmt.Errorf("no file is given for schema %s: add --schema-file %[1]s=PATH, or --schema-registry URL", id))
	}
	if a, ok := c.lookUp(id); ok {
		return a.format, a.err
	}
	select {
	case c.fetching <- struct{}{}:
		defer func() { <-c.fetching }()
	case <-ctx.Done():
		return nil, spillway.Unavailable.Wrap(ctx.Err())
	}
	if a, ok := c.lookUp(id); ok {
		return a.format, a.err
	}
	f, err := c.registry.load(ctx, id)
	if err == nil || spillway.ClassOf(err) == spillway.Rejected {
		c.mu.Lock()
		defer c.mu.Unlock()
		if len(c.cached) >= mostCached {
			clear(c.cached)
		}
		c.cached[id] = answer{f, err, time.Now().Add(unknownFor)}
	}
	return f, err
}

func (c *Codec) lookUp(id framing.ID) (answer, bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	a, ok := c.cached[id]
	return a, ok && (a.err == nil || time.Now().Before(a.expires))
}

// jsonFormat is JSON Schema, whose payload is the document itself. It is not validated.
type jsonFormat struct{}

func (jsonFormat) name() string { return "JSON" }

func (jsonFormat) toJSON(frame framing.Frame) ([]byte, error) {
	_, err := expression.ParseJSON(frame.Payload)
	return frame.Payload, err
}

func (f jsonFormat) fromJSON(_ framing.Frame, document []byte) ([]byte, error) {
	return f.toJSON(framing.Frame{Payload: document})
}

// parse reads JSON with its numbers as they are written.
func parse(document []byte) (tree any, err error) {
	d := json.NewDecoder(bytes.NewReader(document))
	d.UseNumber()
	err = d.Decode(&tree)
	return tree, err
}

// write returns compact JSON with sorted keys.
func write(tree any) ([]byte, error) {
	var b bytes.Buffer
	e := json.NewEncoder(&b)
	e.SetEscapeHTML(false)
	err := e.Encode(tree)
	return bytes.TrimSuffix(b.Bytes(), []byte("\n")), err
}
