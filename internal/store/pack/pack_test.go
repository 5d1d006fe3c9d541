package pack_test

import (
	"encoding/hex"
	"testing"
	"time"

	"github.com/cespare/xxhash/v2"
	"github.com/klauspost/compress/s2"
	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/store/pack"
)

var orders = spillway.Partition{Topic: "orders", Number: 3}

func records() []spillway.Record {
	return []spillway.Record{
		{Topic: "orders", Partition: 3, Offset: 1030, Timestamp: time.UnixMilli(1_700_000_000_000), Key: []byte("k"), Value: []byte{}},
		{Topic: "orders", Partition: 3, Offset: 1033, Timestamp: time.UnixMilli(-1), NativeID: "id", Headers: []spillway.Header{{Key: "a"}, {Value: []byte("b")}}},
	}
}

// Stores hold these bytes, so they must read alike in every release.
const stored = "53575031238802860880a0abfef96205026b0101000381a0abfef9620c000003696402026100010262"

func TestAStoredPackReads(t *testing.T) {
	data, err := hex.DecodeString(stored)
	require.NoError(t, err)
	p, err := pack.Decode(data, -3393100030866989695)
	require.NoError(t, err)
	require.Equal(t, records(), []spillway.Record{p.Record(orders, 0), p.Record(orders, 1)})
}

func TestEveryChangedByteIsDamage(t *testing.T) {
	data, checksum := pack.Encode(records())
	for i := range data {
		_, err := pack.Decode(data[:i], checksum)
		require.Error(t, err)
		data[i] ^= 1
		_, err = pack.Decode(data, checksum)
		require.ErrorContains(t, err, "checksum")
		data[i] ^= 1
	}
}

func TestContentCutShortIsRefusedWhateverItsChecksum(t *testing.T) {
	data, _ := pack.Encode(records())
	raw, err := s2.Decode(nil, data[4:])
	require.NoError(t, err)
	for i := 1; i < len(raw); i++ {
		short := append([]byte("SWP1"), s2.Encode(nil, raw[:i])...)
		_, err := pack.Decode(short, int64(xxhash.Sum64(short)))
		require.Error(t, err, "%d of %d bytes", i, len(raw))
	}
}
