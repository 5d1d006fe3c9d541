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

// schemaInfo is what the records of one version of a topic's schema are given, and what the user is told of them.
type schemaInfo struct {
	headers []spillway.Header
	note    string
}

// schemaInfoOf asks once for each version which schema it is, since the number means nothing on another topic. It needs s.mu.
func (s *Source) schemaInfoOf(ctx context.Context, c *claim, topic pulsarconn.Topic, version string) (schemaInfo, error) {
	if info, known := c.schemaInfos[version]; known {
		return info, nil
	}
	schemas, err := s.admin.Schemas(ctx, topic)
	if errors.Is(err, source.ErrUnavailable) || ctx.Err() != nil {
		return schemaInfo{}, errors.Join(err, ctx.Err())
	}
	var info schemaInfo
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
		info.note = fmt.Sprintf("Messages of %s are staged with schema version %s, and without knowing that schema: %s. A Pulsar target will need ?schema-version=.", name, version, why)
	default:
		written.ID = schema.ID()
		if schema.NeedsVersion() {
			info.note = fmt.Sprintf("Messages of %s have a schema of type %s, and read with another version of it they can give wrong values. A Pulsar target sends each with its own. "+
				"Any other target gets the bytes, and must go by the header pulsar.schema-version: see pulsar-admin schemas get --all-version %s",
				name, text.Safe(schema.Type), text.Safe(text.ShellQuote(written.Topic.URL())))
		}
	}
	info.headers = written.Headers()
	c.schemaInfos[version] = info
	return info, nil
}
