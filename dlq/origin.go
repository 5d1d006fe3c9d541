package dlq

import (
	"context"
	"slices"
	"strings"

	"github.com/samber/lo"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/expression"
	"github.com/spillway/spillway/internal/record/envelope"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/internal/text"
)

// Origin is where an imported letter first died, as its headers or [ImportOptions.Origin] say.
type Origin struct {
	// Writer is what made the dead letter, such as spring, streams or rabbitmq. It is empty for a home-made one.
	Writer string `json:"writer"`
	// Topic is a topic or a queue. It is empty, and Partition and Offset are -1, where nothing gives them.
	Topic     string `json:"topic"`
	Partition int32  `json:"partition"`
	Offset    int64  `json:"offset"`
	// Exchange is the one at RabbitMQ to which it was published.
	Exchange string `json:"exchange,omitempty"`
	// Consumer is the spill, group, subscription, handler or connector that failed on it.
	Consumer string `json:"consumer,omitempty"`
}

// Known reports whether the letter can be sent back. o may be nil.
func (o *Origin) Known() bool { return o != nil && o.Topic+o.Exchange != "" }

// originOf goes by the headers alone where the spill's expression fails.
func (d *Desk) originOf(ctx context.Context, settings store.Settings, r spillway.Record) *Origin {
	if from, err := compileFlag("--origin", settings.OriginFrom); err == nil {
		r.Headers, _ = d.withOrigin(ctx, from, &r)
	}
	e := envelope.Read(&r)
	if e.Writer+e.Topic == "" {
		return nil
	}
	safe := func(s string) string { return text.Clip(text.Safe(s), 255) }
	return &Origin{e.Writer, safe(e.Topic), e.Partition, e.Offset, safe(e.Exchange), safe(e.Consumer)}
}

// withOrigin returns a record's headers, with one more for what from gives. Its error is never the record's fault.
func (d *Desk) withOrigin(ctx context.Context, from *expression.Program, r *spillway.Record) ([]spillway.Header, error) {
	origin, err := textOf(from, expression.NewView(ctx, r, d.decoder))
	if origin != "" {
		return append(slices.Clip(r.Headers), spillway.Header{Key: envelope.HeaderOrigin, Value: []byte(origin)}), nil
	} else if spillway.ClassOf(err) == spillway.Rejected {
		err = nil
	}
	return r.Headers, err
}

// OriginRewrite returns the Rewrite of a replay to the letters' origins, which tells its
// target what [ImportOptions.Origin] gives. It is nil if the spill has no such expression.
func (d *Desk) OriginRewrite(ctx context.Context) (func(context.Context, *spillway.Record) ([]byte, []spillway.Header, error), error) {
	snap, err := d.spill.Snapshot(ctx)
	if err != nil {
		return nil, err
	}
	from, err := compileFlag("--origin", snap.Settings.OriginFrom)
	if from == nil {
		return nil, err
	}
	readsValue := strings.Contains(from.String(), "value") || strings.Contains(from.String(), "raw")
	return func(ctx context.Context, r *spillway.Record) ([]byte, []spillway.Header, error) {
		imported := *r
		if readsValue {
			var err error
			if imported.Value, err = d.importedValue(ctx, snap.Partitions, r); err != nil {
				return nil, nil, spillway.Unavailable.Wrap(err)
			}
		}
		headers, err := d.withOrigin(ctx, from, &imported)
		return r.Value, headers, err
	}, nil
}

// importedValue returns a record's value without any correction, which may have unwrapped what named the origin.
func (d *Desk) importedValue(ctx context.Context, parts []*store.Partition, r *spillway.Record) ([]byte, error) {
	p, err := d.locate(parts, r.ID())
	if err != nil { // An import has added the partition meanwhile.
		snap, err := d.spill.Snapshot(ctx)
		if err != nil {
			return nil, err
		}
		if p, err = d.locate(snap.Partitions, r.ID()); err != nil {
			return nil, err
		}
	}
	stored, _, err := d.spill.Records(ctx, p, []int64{r.Offset}, pageBytes)
	return lo.FirstOrEmpty(stored).Value, err
}
