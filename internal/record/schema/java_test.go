package schema_test

import (
	"cmp"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/bufbuild/protocompile/parser"
	"github.com/bufbuild/protocompile/reporter"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/record/schema"
	"github.com/spillway/spillway/internal/test/testserver"
)

// sample is a value for Java to write. Value is in its library's JSON, and want in Spillway's if that differs.
type sample struct {
	Name, Schema, Value string
	Message             string `json:",omitempty"`
	Descriptor          []byte
	want                string
}

// field is a sample of a record whose one field, f, has the attributes.
func field(name, attributes, value, want string) sample {
	return sample{Name: name, Schema: `{"type":"record","name":"R","fields":[{"name":"f",` + attributes + `}]}`,
		Value: `{"f":` + value + `}`, want: `{"f":` + cmp.Or(want, value) + `}`}
}

func decimal(name, attributes, want string) sample {
	return field(name, `"type":{"logicalType":"decimal",`+attributes+`}`, `"\u0004Ò"`, want)
}

func logical(logicalType, kind, value string) sample {
	return field(logicalType+" "+value, fmt.Sprintf(`"type":{"type":%q,"logicalType":%q}`, kind, logicalType), value, "")
}

var avroSamples = []sample{
	field("a null default on a string", `"type":"string","default":null`, `"x"`, ""),
	field("a default of the wrong type", `"type":"int","default":"0"`, `1`, ""),
	field("a default that no branch has", `"type":["null","long"],"default":""`, `{"long":1}`, `1`),
	field("symbols outside the specification", `"type":{"type":"enum","name":"E","symbols":["a-b","1"]}`, `"a-b"`, ""),
	field("an order in capitals, and an alias of itself", `"type":"int","order":"ASCENDING","aliases":["f"]`, `1`, ""),
	field("attributes of other types", `"type":{"type":"array","items":"int","size":3,"values":"x","precision":"high"}`, `[1]`, ""),
	field("a logical type that is no text", `"type":{"type":"int","logicalType":7}`, `1`, ""),
	field("a decimal without precision on the field", `"type":"bytes","logicalType":"decimal","scale":2`, `"a"`, ""),
	field("infinity", `"type":{"type":"array","items":"double"}`, `["-Infinity",1e300]`, `["-Infinity",1e+300]`),
	field("a float", `"type":"float"`, `0.1`, ""),
	decimal("a decimal", `"type":"bytes","precision":4,"scale":2`, `12.34`),
	decimal("a fixed decimal", `"type":"fixed","name":"D","size":2,"precision":4`, `1234`),
	decimal("a decimal of the greatest precision", `"type":"bytes","precision":2147483647,"scale":2`, `12.34`),
	decimal("a decimal without precision", `"type":"bytes","scale":2`, ""),
	decimal("a precision in quotes", `"type":"bytes","precision":"4","scale":2`, ""),
	decimal("a scale above the precision", `"type":"bytes","precision":1,"scale":2`, ""),
	decimal("a negative scale", `"type":"bytes","precision":4,"scale":-2`, ""),
	decimal("a precision above the size", `"type":"fixed","name":"D","size":2,"precision":5`, ""),
	logical("timestamp-millis", "long", "9223372036854775807"),
	logical("timestamp-micros", "long", "-9223372036854775808"),
	logical("local-timestamp-nanos", "long", "-1"),
	logical("date", "int", "2147483647"),
	logical("time-millis", "int", "-1"),
	logical("time-micros", "long", "86400000001"),
	logical("uuid", "string", `"NOT-a-uuid"`),
	logical("uuid", "string", `"ABCDEF00-0000-0000-0000-000000000000"`),
	{Name: "names outside the specification", Value: `{"größe":1,"数量":{"my-shop.1st.Line-Item":{"a b":2}}}`, want: `{"größe":1,"数量":{"a b":2}}`,
		Schema: `{"type":"record","name":"Order","namespace":"my-shop.1st","fields":[{"name":"größe","type":"int"},
			{"name":"数量","type":["null",{"type":"record","name":"Line-Item","fields":[{"name":"a b","type":"int"}]}]}]}`},
	{Name: "comments", Value: `{"a":"//"}`, Schema: "/* licence */ {\"type\":\"error\", // one\r\"name\":\"R\",\"namespace\":null,\"doc\":null,\"fields\":[{\"name\":\"a\",\"type\":\"string\"}]}"},
	{Name: "a type that is defined twice", Value: `{"a":"X","b":"X"}`, Schema: `{"type":"record","name":"s.R","fields":[
		{"name":"a","type":{"type":"enum","name":"E","symbols":["X"]}},{"name":"b","type":{"type":"enum","name":"s.E","symbols":["X"]}}]}`},
	{Name: "a type without a namespace, used in one", Value: `{"a":"X","b":"X"}`, Schema: `{"type":"record","name":"s.R","fields":[
		{"name":"a","type":{"type":"enum","name":"E","namespace":"","symbols":["X"]}},{"name":"b","type":"E"}]}`},
	{Name: "a type that is defined after its use", Value: `{"a":"X","b":"X"}`, Schema: `{"type":"record","name":"R","fields":[
		{"name":"a","type":"E"},{"name":"b","type":{"type":"enum","name":"E","symbols":["X"]}}]}`},
	{Name: "a string alone", Schema: `{"type":"string","avro.java.string":"String"}`, Value: `"x"`},
}

const (
	batchHead = `syntax = "proto3"; package shop; import "google/type/decimal.proto"; import "google/type/datetime.proto";
		import "google/type/interval.proto"; import "google/type/dayofweek.proto";`
	batchMessages = `
		message Order { int64 id = 1; google.type.Decimal price = 2; google.type.DateTime at = 3; google.type.Interval open = 4; google.type.DayOfWeek day = 5; }
		message Refund { int64 refund = 1; }`
	// batchSource is the file as its author wrote it.
	batchSource = batchHead + `message Batch { map<string, int64> totals = 1; ` + batchMessages + ` map<int32, Refund> by_id = 2; }`
	// batchRegistered is the same as Confluent's Java serializer registers it, with a message for each map.
	batchRegistered = batchHead + `import "confluent/meta.proto"; message Batch {
		repeated .shop.Batch.TotalsEntry totals = 1 [(confluent.field_meta) = { rules: [{ name: "any" }] }];
		repeated by_idEntry by_id = 2;
		message TotalsEntry { option map_entry = true; string key = 1; int64 value = 2; }` + batchMessages + `
		message by_idEntry { option map_entry = true; int32 key = 1; .shop.Batch.Refund value = 2; } }`
)

var protobufSamples = []sample{
	{Name: "maps", Message: "Batch", Value: `{"by_id":{"3":{"refund":1}},"totals":{"a":9007199254740993}}`},
	{Name: "Google's types", Message: "Batch.Order", Value: `{"at":{"day":3,"hours":4,"minutes":5,"month":2,"nanos":7,"seconds":6,"utc_offset":"3600s","year":2024},` +
		`"day":"FRIDAY","id":7,"open":{"start_time":"2024-01-02T03:04:05Z"},"price":{"value":"12.34"}}`},
	{Name: "a nested message", Message: "Batch.Refund", Value: `{"refund":9}`},
}

// descriptorOf compiles no further than a registry does: the types' names stay as they are written, and fields have no JSON names.
func descriptorOf(t *testing.T, source string) []byte {
	handler := reporter.NewHandler(nil)
	tree, err := parser.Parse("default", strings.NewReader(source), handler)
	require.NoError(t, err)
	result, err := parser.ResultFromAST(tree, true, handler)
	require.NoError(t, err)
	for _, field := range result.FileDescriptorProto().MessageType[0].Field {
		field.JsonName = nil
	}
	descriptor, err := proto.Marshal(result.FileDescriptorProto())
	require.NoError(t, err)
	return descriptor
}

// writtenByJava returns the bytes of each sample, by its name.
func writtenByJava(t *testing.T, samples []sample) (values map[string][]byte) {
	jars := testserver.Jars(t, "schemas", "org.apache.avro:avro:1.12.2", "com.google.protobuf:protobuf-java:4.36.2",
		"com.google.protobuf:protobuf-java-util:4.36.2", "com.google.api.grpc:proto-google-common-protos:2.59.2")
	dir := t.TempDir()
	listed, err := json.Marshal(samples)
	require.NoError(t, err)
	testserver.WriteFiles(t, dir, map[string]string{"samples": string(listed)})
	testserver.Run(t, "java", "-XX:TieredStopAtLevel=1", "-cp", jars, "testdata/Writer.java", filepath.Join(dir, "samples"), filepath.Join(dir, "values"))
	written, err := os.ReadFile(filepath.Join(dir, "values"))
	require.NoError(t, err)
	require.NoError(t, json.Unmarshal(written, &values))
	return values
}

// serving returns a codec whose registry has one schema for every ID, and another text of it for ?format=serialized.
func serving(t *testing.T, schemaType, text, serialized string) *schema.Codec {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		answer := map[string]string{"schemaType": schemaType, "schema": text}
		if r.URL.Query().Get("format") == "serialized" {
			answer["schema"] = serialized
		}
		_ = json.NewEncoder(w).Encode(answer)
	}))
	t.Cleanup(server.Close)
	return open(t, schema.Config{Registry: server.URL})
}

func withFile(t *testing.T, name, content string) *schema.Codec {
	dir := t.TempDir()
	testserver.WriteFiles(t, dir, map[string]string{name: content})
	return open(t, schema.Config{Files: []string{filepath.Join(dir, name)}})
}

func TestValuesThatJavaWrote(t *testing.T) {
	const prefix = "\x00\x00\x00\x00\x01"
	descriptor, samples := descriptorOf(t, batchSource), append([]sample{}, avroSamples...)
	for _, s := range protobufSamples {
		s.Descriptor = descriptor
		samples = append(samples, s)
	}
	values := writtenByJava(t, samples)

	for _, s := range avroSamples {
		t.Run(s.Name, func(t *testing.T) {
			wantBothWays(t, serving(t, "AVRO", s.Schema, ""), record(prefix+string(values[s.Name])), cmp.Or(s.want, s.Value))
		})
	}

	// The indexes count the messages of the registered text, and so the entries of maps only where it has those.
	withEntries, without := []string{"\x00", "\x04\x00\x02", "\x04\x00\x04"}, []string{"\x00", "\x04\x00\x00", "\x04\x00\x02"}
	serialized := base64.StdEncoding.EncodeToString(descriptor)
	for name, registry := range map[string]struct {
		text, serialized string
		indexes          []string
	}{
		"as the serializer registers it":     {batchRegistered, batchRegistered, withEntries},
		"as its author wrote it":             {batchSource, batchSource, without},
		"only a descriptor":                  {serialized, serialized, withEntries},
		"a text that only its registry read": {"message {", serialized, withEntries},
	} {
		t.Run(name, func(t *testing.T) {
			c := serving(t, "PROTOBUF", registry.text, registry.serialized)
			for i, s := range protobufSamples {
				wantBothWays(t, c, record(prefix+registry.indexes[i]+string(values[s.Name])), s.Value)
			}
		})
	}

	t.Run("a file cannot tell how the producer counted", func(t *testing.T) {
		c, refund := withFile(t, "batch.proto", batchSource), string(values["a nested message"])
		wantBothWays(t, c, record(prefix+withEntries[2]+refund), `{"refund":9}`)
		_, _, err := c.RecordToJSON(t.Context(), record(prefix+without[2]+refund))
		wantFailure(t, err, spillway.Misconfigured, "is a shop.Batch.Refund or a shop.Batch.Order")
	})
}
