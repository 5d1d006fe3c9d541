package kinesis

import (
	"crypto/md5"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
)

func withChecksum(body string) []byte {
	sum := md5.Sum([]byte(body))
	return slices.Concat(aggregateMagic, []byte(body), sum[:])
}

func TestSplit(t *testing.T) {
	const tables = "\x0a\x01a\x0a\x01b\x12\x0242"
	const body = tables + "\x1a\x07\x08\x01\x10\x00\x1a\x01x" + "\x1a\x09\x08\x00\x1a\x00\x22\x03\x0a\x01t"
	records, ok := split(withChecksum(body))
	require.True(t, ok)
	require.Equal(t, []userRecord{{[]byte("b"), []byte("42"), []byte("x")}, {[]byte("a"), nil, []byte{}}}, records)

	for name, data := range map[string][]byte{
		"plain": []byte("hello"), "only the mark": aggregateMagic, "no record": withChecksum(tables), "cut short": withChecksum(body[:len(body)-1]),
		"wrong sum":    append(withChecksum(body)[:len(body)+4], make([]byte, md5.Size)...),
		"unknown key":  withChecksum(body + "\x1a\x05\x08\x02\x1a\x01x"),
		"without key":  withChecksum(body + "\x1a\x03\x1a\x01x"),
		"without data": withChecksum(body + "\x1a\x02\x08\x00"),
	} {
		_, ok := split(data)
		require.False(t, ok, name)
	}
}

func TestHashKeysOfAnotherShard(t *testing.T) {
	lower := shard{lowKey: "0", highKey: "170141183460469231731687303715884105727"}
	require.True(t, lower.holds(userRecord{key: []byte("a")}))  // Its MD5 begins 0c,
	require.False(t, lower.holds(userRecord{key: []byte("b")})) // and this one's 92.
	require.True(t, lower.holds(userRecord{key: []byte("b"), hashKey: []byte("99")}))
}
