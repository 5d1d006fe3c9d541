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
}

func (o *schemaFlags) add(f *pflag.FlagSet) {
	f.StringVar(&o.Registry, "schema-registry", "", "read Avro, Protobuf and JSON Schema values with the registry at this `URL`; user:password is in SPILLWAY_SCHEMA_REGISTRY_AUTH")
	f.StringArrayVar(&o.Files, "schema-file", nil, "read them with an .avsc, .proto or .json file, as `[ID=]PATH`; may repeat")
	markSecret(f, "schema-registry")
}

// words returns the flags with which a suggested command reads values with the same schemas.
func (o *schemaFlags) words() (words []string) {
	if o.Registry != "" {
		words = append(words, "--schema-registry", pasteable("schema-registry", o.Registry))
	}
	for _, file := range o.Files {
		words = append(words, "--schema-file", text.ShellQuote(file))
	}
	return words
}

// decoder returns the decoder that the flags ask for, or nil. The first call loads op.codec.
func (op *opener) decoder() (_ replay.Decoder, err error) {
	config := op.settings.schemas.Config
	if config.Registry == "" && len(config.Files) == 0 {
		return nil, nil
	}
	if op.codec == nil {
		config.Auth = os.Getenv("SPILLWAY_SCHEMA_REGISTRY_AUTH")
		if op.codec, err = schema.New(op.settings.cmd.Context(), config); err != nil {
			return nil, errkind.Usage("%v", err)
		}
	}
	return op.codec, nil
}

// setRewrite has records sent as JSON if the flags ask for that, and without their error headers if strip is set.
func (op *opener) setRewrite(opts *replay.Options, strip bool) error {
	decoder, err := op.decoder()
	decode := op.settings.schemas.decode
	if err == nil && decode && decoder == nil {
		err = errkind.Usage("--decode needs the schemas: give --schema-registry URL or --schema-file PATH")
	}
	if err != nil || !decode && !strip {
		return err
	}
	var warned sync.Once
	opts.Rewrite = func(ctx context.Context, r *spillway.Record) (value []byte, headers []spillway.Header, err error) {
		value, headers = r.Value, r.Headers
		if decode {
			value, headers, err = op.decoded(ctx, r, &warned)
		}
		if strip {
			headers = envelope.Strip(&spillway.Record{Topic: r.Topic, Headers: headers})
		}
		return value, headers, err
	}
	return nil
}

// decoded returns what --decode sends of a record. A header that named the
// schema is left out, since a consumer would read the JSON with that schema.
func (op *opener) decoded(ctx context.Context, r *spillway.Record, warned *sync.Once) ([]byte, []spillway.Header, error) {
	if document, ok, err := op.codec.RecordToJSON(ctx, r); ok {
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
