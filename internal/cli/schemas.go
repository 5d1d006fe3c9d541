package cli

import (
	"context"
	"fmt"
	"os"
	"sync"

	"github.com/spf13/pflag"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/errkind"
	"github.com/spillway/spillway/internal/record/envelope"
	"github.com/spillway/spillway/internal/record/schema"
	"github.com/spillway/spillway/internal/record/schema/framing"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/replay"
)

// schemaFlags say how to decode values that are not plain JSON.
type schemaFlags struct {
	schema.Config
	decode bool
	codec  *schema.Codec
}

func (o *schemaFlags) add(f *pflag.FlagSet) {
	f.StringVar(&o.Registry, "schema-registry", "", "read Avro, Protobuf and JSON Schema values with the registry at this `URL`; user:password is in SPILLWAY_SCHEMA_REGISTRY_AUTH")
	f.StringArrayVar(&o.Files, "schema-file", nil, "read them with an .avsc, .proto or .json file, as `[ID=]PATH`; may repeat")
	markSecret(f, "schema-registry")
}

// addTargets adds the flags for what a target gets of such values.
func (o *schemaFlags) addTargets(f *pflag.FlagSet) {
	f.BoolVar(&o.decode, "decode", false, "send values that have a schema as JSON, and not as their bytes")
}

// codec returns the codec that the flags ask for, or nil.
func (op *opener) codec() (_ *schema.Codec, err error) {
	o := &op.settings.schemas
	if o.codec == nil && (o.Registry != "" || len(o.Files) > 0) {
		o.Auth = os.Getenv("SPILLWAY_SCHEMA_REGISTRY_AUTH")
		if o.codec, err = schema.New(op.settings.cmd.Context(), o.Config); err != nil {
			return nil, errkind.Usage("%v", err)
		}
	}
	return o.codec, nil
}

// decoder returns the decoder that the flags ask for, or nil.
func (op *opener) decoder() (replay.Decoder, error) {
	codec, err := op.codec()
	if codec == nil {
		return nil, err
	}
	return codec, nil
}

// setRewrite has records sent as JSON if the flags ask for that, and without their error headers if strip is set.
func (op *opener) setRewrite(opts *replay.Options, strip bool) error {
	codec, err := op.codec()
	decode := op.settings.schemas.decode
	if err == nil && decode && codec == nil {
		err = errkind.Usage("--decode needs the schemas: give --schema-registry URL or --schema-file PATH")
	}
	if err != nil || !decode && !strip {
		return err
	}
	var warned sync.Once
	opts.Rewrite = func(ctx context.Context, r *spillway.Record) (value []byte, headers []spillway.Header, err error) {
		value, headers = r.Value, r.Headers
		if decode {
			value, headers, err = op.decoded(ctx, codec, r, &warned)
		}
		if strip {
			headers = envelope.Strip(headers)
		}
		return value, headers, err
	}
	return nil
}

// decoded returns what --decode sends of a record. A header that named the
// schema is left out, since a consumer would read the JSON with that schema.
func (op *opener) decoded(ctx context.Context, codec *schema.Codec, r *spillway.Record, warned *sync.Once) ([]byte, []spillway.Header, error) {
	if document, ok, err := codec.RecordToJSON(ctx, r); ok {
		return document, framing.StripHeaders(r.Headers), err
	}
	isJSON, err := schema.CheckPlain(r.Value)
	if err == nil && !isJSON {
		warned.Do(func() {
			op.out.notify(fmt.Sprintf("--decode sends text that has no schema as it is, though it is not JSON. Record %s is such a one; others are not named.", text.Safe(r.ID().String())))
		})
	}
	return r.Value, r.Headers, err
}
