package pulsartarget

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/broker/pulsar/pulsarconn"
	"github.com/spillway/spillway/internal/text"
)

const assumeHint = "end the target's address in ?schema-version=N, with the number that this topic gives the schema which wrote them (pulsar-admin schemas get --all-version, " +
	"and schemas upload if it lacks that one), or in ?schema-version=none to send plain bytes. If several schemas wrote them, replay each part with --filter"

// AssumeSchema names the schema of records that do not say which wrote them, or whose schema cannot be found.
// It is a version of the target's own topic, or "none" to send them as plain bytes. Call it before the first use.
func (t *Target) AssumeSchema(version string) error {
	n, err := strconv.ParseUint(version, 10, 63)
	switch {
	case version == pulsarconn.NoVersion:
		t.assumed = version
	case err == nil:
		t.assumed = strconv.FormatUint(n, 10)
	default:
		return errors.New("schema-version is a number, or none")
	}
	return nil
}

// origin is all that decides which schema a record is sent with.
type origin struct {
	pulsarconn.Written
	// drained is the topic of a record that came from Pulsar, and does not name its schema.
	drained string
}

// plain is the origin of records that go without a schema.
var plain = origin{Written: pulsarconn.Written{Version: pulsarconn.NoVersion}}

var pulsarID = regexp.MustCompile(`^\d+:\d+:-?\d+(:\d+)?$`)

func originOf(r *spillway.Record) origin {
	o := origin{Written: pulsarconn.WrittenOf(r)}
	if o.Version == "" && pulsarID.MatchString(r.NativeID) {
		o.drained = r.Topic
	}
	return o
}

// produce returns a producer with the schema that wrote the records. The caller holds t.lock.
func (t *Target) produce(ctx context.Context, o origin) (*pulsarconn.Producer, error) {
	if o == plain {
		p, err := t.client.Produce(ctx, t.topic, nil)
		if errors.Is(err, pulsarconn.ErrSchema) {
			err = fmt.Errorf("%w. It takes no plain bytes, and these records name no schema: choose another topic, or end its address in ?schema-version=N if one of its schemas wrote them", err)
		}
		return p, err
	}
	here, err := t.admin.Schemas(ctx, t.topic)
	if err != nil && (o.ID != "" || t.assumed != pulsarconn.NoVersion) {
		return nil, fmt.Errorf("%w. To send records that name no schema without this check, end the target's address in ?schema-version=none", err)
	}
	schema, err := t.choose(ctx, o, here)
	if err != nil {
		return nil, err
	} else if schema == nil {
		return t.producer(ctx, plain)
	}
	p, err := t.client.Produce(ctx, t.topic, schema)
	if errors.Is(err, pulsarconn.ErrSchema) {
		return nil, fmt.Errorf("it does not take the %s schema that wrote these records (%w). "+
			"Choose a topic without a schema, or have its policies allow this one, or give it this one with pulsar-admin schemas upload", text.Safe(schema.Type), err)
	} else if err != nil {
		return nil, err
	}
	if _, had := pulsarconn.Numbered(here, p.Version()); !had {
		t.warnings.Add("Registered version %s of the schema of %s with topic %s, as its version %s, so that consumers read these records as they were written.",
			text.Safe(o.Version), text.Safe(string(o.Topic)), text.Safe(string(t.topic)), p.Version())
	}
	return p, nil
}

// choose finds the records' schema among the topic's own, or else at their source. It returns nil for none.
func (t *Target) choose(ctx context.Context, o origin, here []pulsarconn.Schema) (*pulsarconn.Schema, error) {
	if schema, found := pulsarconn.Identified(here, o.ID); found {
		return &schema, nil
	}
	var there []pulsarconn.Schema
	source := string(o.Topic)
	if o.ID == "" {
		source = o.drained
	}
	if topic, err := t.settings.Topic(source); err == nil {
		// The source may be on another cluster, or closed to this login. Then only the target's own schemas count.
		if there, err = t.admin.Schemas(ctx, topic); retriable(ctx, err) {
			return nil, err
		}
	}
	if schema, found := pulsarconn.Identified(there, o.ID); found {
		return &schema, nil
	}
	if o.ID != "" && t.assumed != "" {
		t.warnings.Add("Version %s of the schema of %s is not to be found, so its records go with schema-version=%s.", text.Safe(o.Version), text.Safe(source), t.assumed)
	}
	switch schema, found := pulsarconn.Numbered(here, t.assumed); {
	case found:
		return &schema, nil
	case t.assumed == pulsarconn.NoVersion:
		return nil, nil
	case t.assumed != "":
		return nil, fmt.Errorf("it has no schema of version %s: see pulsar-admin schemas get --all-version %s", t.assumed, text.Safe(text.ShellQuote(t.topic.Whole().URL())))
	case o.ID != "" && !(pulsarconn.Schema{Type: o.Type()}).NeedsVersion() && !slices.ContainsFunc(here, pulsarconn.Schema.NeedsVersion):
		t.warnings.Add("Topic %s lacks the %s schema that wrote the records of %s, so they go as plain bytes. If its consumers need that schema, give it to the topic with pulsar-admin schemas upload.",
			text.Safe(string(t.topic)), text.Safe(o.Type()), text.Safe(source))
		return nil, nil
	case o.ID != "":
		return nil, fmt.Errorf("it lacks the schema that wrote these records, which this login cannot find at their source either. Get it from the source's cluster with "+
			"pulsar-admin schemas get --version %s %s, and give it to this topic with pulsar-admin schemas upload. If it has one that reads the same, end its address in ?schema-version=N",
			text.Safe(text.ShellQuote(o.Version)), text.Safe(text.ShellQuote(o.Topic.URL())))
	case o.Version != "":
		return nil, fmt.Errorf("these records have version %s of their source's schema, and the drain could not learn which that is: %s", text.Safe(o.Version), assumeHint)
	case slices.ContainsFunc(slices.Concat(here, there), pulsarconn.Schema.NeedsVersion):
		return nil, fmt.Errorf("it or the records' source has an Avro or KeyValue schema, and the records do not say which version wrote them, so a consumer could read wrong values: %s", assumeHint)
	}
	return nil, nil
}
