package pulsar

import (
	"context"
	"errors"
	"fmt"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/broker/pulsar/pulsarconn"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/source"
)

// schemaMark is what the records of one version of a topic's schema are given, and what the user is told of them.
type schemaMark struct {
	headers []spillway.Header
	note    string
}

// markOf asks once for each version which schema it is, since the number means nothing on another topic. It needs s.mu.
func (s *Source) markOf(ctx context.Context, c *claim, topic pulsarconn.Topic, version string) (schemaMark, error) {
	if mark, known := c.marks[version]; known {
		return mark, nil
	}
	schemas, err := s.admin.Schemas(ctx, topic)
	if errors.Is(err, source.ErrUnavailable) || ctx.Err() != nil {
		return schemaMark{}, errors.Join(err, ctx.Err())
	}
	var mark schemaMark
	written, name := pulsarconn.Written{Version: version, Topic: topic.Whole()}, text.Safe(c.topic)
	switch schema, found := pulsarconn.Numbered(schemas, version); {
	case version == "" && len(schemas) > 0:
		written.Version = pulsarconn.NoVersion
	case version == "":
	case !found: // A target refuses such records until it is told their schema, so the drain can go on.
		why := "the topic no longer has it"
		if err != nil {
			why = err.Error()
		}
		mark.note = fmt.Sprintf("Messages of %s are staged with schema version %s, and without knowing that schema: %s. A Pulsar target will need ?schema-version=.", name, version, why)
	default:
		written.ID = schema.ID()
		if schema.NeedsVersion() {
			mark.note = fmt.Sprintf("Messages of %s have a schema of type %s, and read with another version of it they can give wrong values. A Pulsar target sends each with its own. "+
				"Any other target gets the bytes, and must go by the header pulsar.schema-version: see pulsar-admin schemas get --all-version %s",
				name, text.Safe(schema.Type), text.Safe(text.ShellQuote(written.Topic.URL())))
		}
	}
	mark.headers = written.Headers()
	c.marks[version] = mark
	return mark, nil
}
