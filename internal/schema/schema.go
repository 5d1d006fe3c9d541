// Package schema reads and writes values in Confluent's wire format: a zero
// byte, a schema's ID in four bytes, and then Avro, Protobuf or JSON.
//
// An error is [spillway.Rejected] only if the value is at fault. A registry that
// is away is [spillway.Unavailable], and one that refuses is [spillway.Misconfigured].
package schema

import (
	"bytes"
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/expression"
	"github.com/spillway/spillway/internal/text"
)

const (
	headerBytes = 5
	largest     = 16 << 20
	// mostCached bounds memory where values are noise that begins with a zero byte.
	mostCached = 2000
	// unknownFor is how long an ID that the registry lacks is not asked for again.
	unknownFor = 10 * time.Second
)

// Framed reports whether a value begins as the wire format does.
func Framed(value []byte) bool { return len(value) >= headerBytes && value[0] == 0 }

// format is one compiled schema. A payload is what follows the schema's ID.
type format interface {
	name() string
	toJSON(payload []byte) ([]byte, error)
	// fromJSON returns a payload of the same type as like, which may be damaged.
	fromJSON(like, document []byte) ([]byte, error)
}

// Config says where schemas are. A file wins over the registry.
type Config struct {
	// Registry is a URL, which may hold a user and a password.
	Registry string
	// Auth is user:password, for a URL that holds none.
	Auth string
	// Files are each ID=PATH, or PATH for every ID that has no file of its own.
	Files []string
}

// Codec turns values into JSON and back. It is safe for concurrent use.
type Codec struct {
	registry *registry
	files    map[uint32]format
	anyID    format

	turn   chan struct{} // holds a token while the registry is asked, so that a crowd asks once
	mu     sync.Mutex
	cached map[uint32]answer
}

type answer struct {
	format  format
	err     error
	expires time.Time
}

// New reads the files. It asks the registry nothing until a value needs it.
func New(ctx context.Context, config Config) (c *Codec, err error) {
	c = &Codec{files: map[uint32]format{}, turn: make(chan struct{}, 1), cached: map[uint32]answer{}}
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

// Decode returns a record's value as expressions see it, or ok false if it is not in the wire format.
func (c *Codec) Decode(ctx context.Context, r *spillway.Record) (value any, ok bool, err error) {
	document, ok, err := c.ToJSON(ctx, r.Value)
	if !ok || err != nil {
		return nil, ok, err
	}
	value, err = expression.ParseDecoded(ctx, document)
	return value, true, spillway.Rejected.Wrap(err)
}

// ToJSON returns a value as JSON, always the same bytes for the same value; or ok false if it is not in the wire format.
func (c *Codec) ToJSON(ctx context.Context, value []byte) (document []byte, ok bool, err error) {
	if !Framed(value) {
		return nil, false, nil
	}
	if len(value) > largest {
		return nil, true, spillway.Rejected.Wrap(fmt.Errorf("the value is larger than the limit of %s for one with a schema", text.Bytes(largest)))
	}
	f, err := c.formatOf(ctx, value)
	if err != nil {
		return nil, true, err
	}
	if document, err = f.toJSON(value[headerBytes:]); err != nil {
		return nil, true, unfit("the value", f, value, err)
	}
	return document, true, nil
}

// FromJSON returns a document in the wire format, with the schema of the value like.
func (c *Codec) FromJSON(ctx context.Context, like, document []byte) ([]byte, error) {
	if !Framed(like) {
		return document, nil
	}
	f, err := c.formatOf(ctx, like)
	if err != nil {
		return nil, err
	}
	payload, err := f.fromJSON(like[headerBytes:], document)
	if err != nil {
		return nil, unfit("the new value", f, like, err)
	}
	return slices.Concat(like[:headerBytes], payload), nil
}

// Describe names the schema of a value that ToJSON has read, such as "Avro schema 7".
func (c *Codec) Describe(ctx context.Context, value []byte) string {
	if f, err := c.formatOf(ctx, value); err == nil {
		return fmt.Sprintf("%s schema %d", f.name(), idOf(value))
	}
	return fmt.Sprintf("schema %d", idOf(value))
}

func idOf(value []byte) uint32 { return binary.BigEndian.Uint32(value[1:]) }

func unfit(what string, f format, value []byte, why error) error {
	// The Protobuf library varies its spaces from build to build, which would split one cause in two.
	reason := strings.Join(strings.Fields(why.Error()), " ")
	return spillway.Rejected.Wrap(fmt.Errorf("%s does not fit %s schema %d: %s", what, f.name(), idOf(value), text.Clip(text.Safe(reason), 300)))
}

// errLossy is for a value whose JSON does not say all that its bytes do.
var errLossy = errors.New("the old value cannot pass through JSON unchanged, so other fields would change too. Give the new bytes with --bytes-file")

func (c *Codec) formatOf(ctx context.Context, value []byte) (format, error) {
	id := idOf(value)
	switch {
	case c.files[id] != nil:
		return c.files[id], nil
	case c.anyID != nil:
		return c.anyID, nil
	case c.registry == nil:
		return nil, spillway.Misconfigured.Wrap(fmt.Errorf("no file is given for schema %d: add --schema-file %[1]d=PATH, or --schema-registry URL", id))
	}
	if a, ok := c.recall(id); ok {
		return a.format, a.err
	}
	select {
	case c.turn <- struct{}{}:
		defer func() { <-c.turn }()
	case <-ctx.Done():
		return nil, spillway.Unavailable.Wrap(ctx.Err())
	}
	if a, ok := c.recall(id); ok {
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

func (c *Codec) recall(id uint32) (answer, bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	a, ok := c.cached[id]
	return a, ok && (a.err == nil || time.Now().Before(a.expires))
}

// jsonFormat is JSON Schema, whose payload is the document itself. It is not validated.
type jsonFormat struct{}

func (jsonFormat) name() string { return "JSON" }

func (jsonFormat) toJSON(payload []byte) ([]byte, error) {
	_, err := expression.ParseJSON(payload)
	return payload, err
}

func (f jsonFormat) fromJSON(_, document []byte) ([]byte, error) { return f.toJSON(document) }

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
