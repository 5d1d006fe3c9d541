package schema

import (
	"bytes"
	"context"
	"fmt"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/record/schema/framing"
)

// usedIDs are the values of a registry URL's option use-id, in lower case.
var usedIDs = map[string]framing.Kind{"globalid": framing.GlobalID, "contentid": framing.ContentID, "confluent": framing.Number}

// readings is the format for an ID that does not say its kind. Apicurio numbers its schemas in two
// ways, and a producer's settings choose one. The first reading is that of the default settings.
type readings []reading

// reading is the schema that an ID has if it is of one kind.
type reading struct {
	format
	kind framing.Kind
}

// loadReadings fails if the first kind does. Under the others, a schema that is missing or cannot be read is no rival.
func (r *registry) loadReadings(ctx context.Context, id framing.ID, kinds ...framing.Kind) (format, error) {
	var all readings
	for i, kind := range kinds {
		id.Kind = kind
		f, err := r.loadOne(ctx, id)
		switch {
		case err == nil:
			all = append(all, reading{f, kind})
		case i == 0 && spillway.ClassOf(err) == spillway.Rejected:
			return nil, fmt.Errorf("%w. If its producer sets apicurio.registry.use-id, add the same to --schema-registry, as in ?use-id=contentId", err)
		case i == 0 || spillway.ClassOf(err) == spillway.Unavailable:
			return nil, err
		}
	}
	return all, nil
}

func (all readings) name() string { return all[0].name() }

func (r reading) of(frame framing.Frame) framing.Frame {
	frame.ID.Kind = r.kind
	return frame
}

// toJSON takes the first reading, unless the value also fits another that gives something else.
func (all readings) toJSON(frame framing.Frame) ([]byte, error) {
	document, err := all[0].toJSON(all[0].of(frame))
	for _, rival := range all[1:] {
		if other, errOther := rival.toJSON(rival.of(frame)); errOther == nil && (err != nil || !bytes.Equal(document, other)) {
			return nil, spillway.Misconfigured.Wrap(fmt.Errorf("a value with the ID %s can be read in more than one way, since Apicurio has two kinds of ID. "+
				"Add the producer's apicurio.registry.use-id to --schema-registry: ?use-id=globalId, the default of Apicurio 2's serializers, "+
				"?use-id=contentId, that of Apicurio 3's, or ?use-id=confluent for Confluent's", frame.ID))
		}
	}
	return document, err
}

func (all readings) fromJSON(like framing.Frame, document []byte) ([]byte, error) {
	if _, err := all.toJSON(like); spillway.ClassOf(err) == spillway.Misconfigured {
		return nil, err
	}
	return all[0].fromJSON(all[0].of(like), document)
}
