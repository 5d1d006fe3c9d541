package pulsarconn

import (
	"bytes"
	"compress/zlib"
	"errors"
	"fmt"
	"io"
	"sync"

	"github.com/klauspost/compress/snappy"
	"github.com/klauspost/compress/zstd"
	"github.com/pierrec/lz4/v4"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"

	"github.com/spillway/spillway/internal/broker/adapter"
)

// frame is an entry as the broker sent it. The library keeps some of what it says to itself.
type frame []byte

var errFrame = errors.New("its metadata cannot be read")

// split returns the entry's metadata and its payload.
func (f frame) split() (metadata, payload []byte, ok bool) {
	const brokerMetadata, checksum = 0x0e02, 0x0e01
	r := adapter.Reader{Rest: f}
	magic := r.Number(2)
	if magic == brokerMetadata {
		r.Take(r.Number(4))
		magic = r.Number(2)
	}
	r.Take(4) // the checksum
	metadata = r.Take(r.Number(4))
	if r.Broken || magic != checksum {
		return nil, nil, false
	}
	return metadata, r.Rest, true
}

// parse reads one of the protocol's messages, whose Go types the library does not export. It returns nil if it cannot.
func parse(name protoreflect.FullName, b []byte) protoreflect.Message {
	kind, err := protoregistry.GlobalTypes.FindMessageByName("pulsar.proto." + name)
	if err != nil {
		return nil
	}
	m := kind.New()
	if proto.Unmarshal(b, m.Interface()) != nil {
		return nil
	}
	return m
}

// binaryKeys says, for each message of the entry, whether its key is bytes in base64.
func (f frame) binaryKeys() (flags []bool, err error) {
	const flag = "partition_key_b64_encoded"
	metadata, payload, _ := f.split() // Without metadata the next step fails.
	m := parse("MessageMetadata", metadata)
	if m == nil {
		return nil, errFrame
	}
	batch := m.Descriptor().Fields().ByName("num_messages_in_batch")
	if !m.Has(batch) {
		return []bool{get(m, flag).Bool()}, nil
	}
	if payload, err = decompress(get(m, "compression").Enum(), payload, get(m, "uncompressed_size").Uint()); err != nil {
		return nil, fmt.Errorf("%w: %w", errFrame, err)
	}
	r := adapter.Reader{Rest: payload}
	for range m.Get(batch).Int() {
		one := parse("SingleMessageMetadata", r.Take(r.Number(4)))
		if one == nil {
			return nil, errFrame
		}
		r.Take(uint64(get(one, "payload_size").Int()))
		if r.Broken {
			return nil, errFrame
		}
		flags = append(flags, get(one, flag).Bool())
	}
	return flags, nil
}

var zstdDecoder = sync.OnceValues(func() (*zstd.Decoder, error) { return zstd.NewReader(nil) })

func decompress(kind protoreflect.EnumNumber, packed []byte, size uint64) ([]byte, error) {
	const withNothing, withLZ4, withZlib, withZstd, withSnappy = 0, 1, 2, 3, 4
	if kind == withNothing {
		return packed, nil
	}
	plain := make([]byte, size)
	switch kind {
	case withLZ4:
		_, err := lz4.UncompressBlock(packed, plain)
		return plain, err
	case withZlib:
		r, err := zlib.NewReader(bytes.NewReader(packed))
		if err == nil {
			_, err = io.ReadFull(r, plain)
		}
		return plain, err
	case withZstd:
		d, err := zstdDecoder()
		if err != nil {
			return nil, err
		}
		return d.DecodeAll(packed, plain[:0])
	case withSnappy:
		return snappy.Decode(plain, packed)
	}
	return nil, fmt.Errorf("compression %d is unknown", kind)
}
