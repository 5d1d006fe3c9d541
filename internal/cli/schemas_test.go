package cli

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/record/jsonl"
	"github.com/spillway/spillway/internal/test/storetest"
)

func TestDecodeSendsNothingUndecodedInSilence(t *testing.T) {
	const payload, guid = "\x04A1\x02", "\x010123456789abcdef"
	records := storetest.Orders(0, 0, 7)
	for i, value := range []string{payload, guid + payload, `{"plain":1}`, "text", "\x03\x000123456789abcdef" + payload, "\x07" + payload, payload} {
		records[i].Value = []byte(value)
	}
	records[0].Headers = []spillway.Header{{Key: "__value_schema_id", Value: []byte(guid)}, {Key: "trace"}}
	records[6].Headers = []spillway.Header{{Key: "apicurio.value.globalId", Value: []byte("\x00\x00\x00\x00\x00\x00\x00\x07")}}
	r := rigOf(t, records...)
	avsc, out := filepath.Join(t.TempDir(), "order.avsc"), filepath.Join(t.TempDir(), "out.jsonl")
	require.NoError(t, os.WriteFile(avsc, []byte(`{"type":"record","name":"O","fields":[{"name":"sku","type":"string"},{"name":"qty","type":"int"}]}`), 0o644))
	sent := func() map[int64]string {
		file, err := os.ReadFile(out)
		require.NoError(t, err)
		got := map[int64]string{}
		for line := range strings.Lines(string(file)) {
			record, err := jsonl.ParseRecord([]byte(line))
			require.NoError(t, err)
			got[record.Offset] = string(record.Value)
			for _, h := range record.Headers {
				got[record.Offset] += " " + h.Key
			}
		}
		return got
	}

	r.run([]string{"dlq", "add", "orders:0:6"}, 0)
	r.run([]string{"replay", "--decode", "--schema-file", avsc, "--to", "file:" + out}, 3, "Record orders:0:3 is such a one", "2 became dead letters")
	require.Equal(t, map[int64]string{0: `{"qty":1,"sku":"A1"} trace`, 1: `{"qty":1,"sku":"A1"}`, 2: `{"plain":1}`, 3: "text"}, sent())
	r.run([]string{"dlq", "show", "orders:0:4"}, 0, "AWS Glue", "without --decode")

	r.run([]string{"dlq", "show", "orders:0:6", "--schema-file", avsc}, 0, "Avro schema 7", `"sku": "A1"`)
	r.run([]string{"dlq", "redrive", "orders:0:6", "--value", `{"sku": "B", "qty": 1}`}, 1, "seems to have a schema")
	r.run([]string{"dlq", "redrive", "orders:0:6", "--set", "qty=2", "--schema-file", avsc, "--to", "file:" + out}, 0)
	require.Equal(t, "\x04A1\x04 apicurio.value.globalId", sent()[6])
}
