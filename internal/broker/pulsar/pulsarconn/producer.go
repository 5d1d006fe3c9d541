package pulsarconn

import (
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/apache/pulsar-client-go/pulsar"
	"github.com/apache/pulsar-client-go/pulsar/crypto"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/spillway/spillway/internal/text"
)

// These properties carry a message's metadata through the library, and never leave the process.
// They are not UTF-8, so [Message] gives no header such a name.
const (
	carrierPrefix   = "\xff"
	carrierVersion  = carrierPrefix + "schema-version"
	carrierKeyBytes = carrierPrefix + "key-base64"
)

// Producer sends messages of one schema, or of none.
type Producer struct {
	pulsar.Producer
	// version is the broker's own word for the schema on this topic.
	version   []byte
	binaryKey bool
}

// announcedSchema is a schema that the library only announces. It is never asked to encode.
type announcedSchema struct {
	pulsar.Schema
	info *pulsar.SchemaInfo
}

func (s announcedSchema) GetSchemaInfo() *pulsar.SchemaInfo { return s.info }

// Produce creates a producer, and the topic if the broker allows that: make sure of it first. The broker
// registers a schema that is new to the topic, if the topic's policies allow that. The schema may be nil.
func (c *Client) Produce(ctx context.Context, t Topic, schema *Schema) (*Producer, error) {
	// Without batches a Key_Shared subscription sees each message's own key, and a message too large for the broker can go in chunks.
	o := pulsar.ProducerOptions{Topic: t.URL(), DisableBatching: true, EnableChunking: true, Encryption: &pulsar.ProducerEncryptionInfo{MessageCrypto: metadataWriter{}}}
	p := &Producer{}
	if schema != nil && schema.Type != "NONE" && schema.Type != "BYTES" {
		kind := slices.Index(schemaTypes, schema.Type)
		if kind < 0 {
			return nil, fmt.Errorf("cannot send with a schema of type %s: choose another kind of target", text.Safe(schema.Type))
		}
		o.Schema = announcedSchema{info: &pulsar.SchemaInfo{Type: pulsar.SchemaType(kind), Schema: string(schema.definition()), Properties: schema.Properties}}
		p.binaryKey = schema.BinaryKey()
	}
	var err error
	if p.Producer, err = Call(ctx, c, func() (pulsar.Producer, error) { return c.CreateProducer(o) }, pulsar.Producer.Close); err != nil {
		return nil, err
	}
	if o.Schema == nil {
		return p, nil
	}
	version, ok := c.versions.Load(p.Name())
	if !ok {
		go p.Close()
		return nil, errors.New("the broker took the schema, but gave it no version: choose another topic")
	}
	p.version = version.([]byte)
	return p, nil
}

// Version is the number that the topic gives the producer's schema.
func (p *Producer) Version() string { return versionText(p.version) }

// SendAsync sends a message of [Message]. Calls must not overlap: the library numbers a message before it
// queues it, and a topic with deduplication confirms and drops one that is overtaken by a higher number.
func (p *Producer) SendAsync(ctx context.Context, m *pulsar.ProducerMessage, sent func(pulsar.MessageID, *pulsar.ProducerMessage, error)) {
	if p.version != nil {
		m.Properties[carrierVersion] = hex.EncodeToString(p.version)
	}
	if p.binaryKey && looksBase64(m.Key) { // The first release did not stage the flag.
		m.Properties[carrierKeyBytes] = ""
	}
	p.Producer.SendAsync(ctx, m, sent)
}

// metadataWriter sets a key's base64 flag, which the library cannot, and the schema's version, which it leaves
// out of a message that is not batched. Encryption is its one step that is shown the metadata. Nothing is encrypted.
type metadataWriter struct{ crypto.MessageCrypto }

func (metadataWriter) Encrypt(_ []string, _ crypto.KeyReader, supplier crypto.MessageMetadataSupplier, payload []byte) ([]byte, error) {
	m := metadataOf(supplier)
	if m == nil {
		return nil, errors.New("this version of Pulsar's Go client hides a message's metadata")
	}
	fields := m.Descriptor().Fields()
	properties, kept := m.Mutable(fields.ByName("properties")).List(), 0
	for i := range properties.Len() {
		property := properties.Get(i)
		name := get(property.Message(), "key").String()
		switch name {
		case carrierKeyBytes:
			m.Set(fields.ByName("partition_key_b64_encoded"), protoreflect.ValueOfBool(true))
		case carrierVersion:
			version, err := hex.DecodeString(get(property.Message(), "value").String())
			if err != nil {
				return nil, err
			}
			m.Set(fields.ByName("schema_version"), protoreflect.ValueOfBytes(version))
		}
		if !strings.HasPrefix(name, carrierPrefix) {
			properties.Set(kept, property)
			kept++
		}
	}
	properties.Truncate(kept) // The chunks of a message share its metadata, so the later ones find this done.
	return payload, nil
}

// metadataOf returns the message in the supplier's one field, which is not exported, or nil.
func metadataOf(supplier crypto.MessageMetadataSupplier) protoreflect.Message {
	wrapper, ok := supplier.(*crypto.MessageMetadata)
	if !ok {
		return nil
	}
	field := reflect.ValueOf(wrapper).Elem().FieldByName("messageMetadata")
	if field.Kind() != reflect.Pointer || field.IsNil() {
		return nil
	}
	m, ok := reflect.NewAt(field.Type().Elem(), field.UnsafePointer()).Interface().(proto.Message)
	if !ok {
		return nil
	}
	return m.ProtoReflect()
}
