package schema_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/record/schema"
)

const (
	avroGUID  = "30313233-3435-3637-3839-616263646566"
	guidFrame = "\x010123456789abcdef"
	sevenZero = "\x00\x00\x00\x00\x00\x00\x00"
	ping      = "\x0a\x01x"
)

// record takes each header as name=value.
func record(value string, headers ...string) *spillway.Record {
	r := &spillway.Record{Value: []byte(value)}
	for _, h := range headers {
		name, value, _ := strings.Cut(h, "=")
		r.Headers = append(r.Headers, spillway.Header{Key: name, Value: []byte(value)})
	}
	return r
}

func wantBothWays(t *testing.T, c *schema.Codec, r *spillway.Record, want string) {
	t.Helper()
	document, ok, err := c.RecordToJSON(t.Context(), r)
	require.NoError(t, err, "%q %q", r.Value, r.Headers)
	require.True(t, ok, "%q %q", r.Value, r.Headers)
	assert.Equal(t, want, string(document))
	back, err := c.RecordFromJSON(t.Context(), r, document)
	require.NoError(t, err)
	assert.Equal(t, r.Value, back)
}

func TestConfluentsHeadersAndGUIDs(t *testing.T) {
	c := open(t, schema.Config{Registry: newRegistry(t).url, Auth: "desk:s3cret"})
	const header = "__value_schema_id="
	wantBothWays(t, c, record(avroValue[5:], header+"stale", header+guidFrame), avroJSON)
	wantBothWays(t, c, record(avroValue[5:], header+avroValue[:5]), avroJSON)
	wantBothWays(t, c, record(guidFrame+avroValue[5:], "__key_schema_id=\x00\x00\x00\x00\x02"), avroJSON)
	wantBothWays(t, c, record(protoValue[8:], header+protoValue[:8]), protoJSON)
	wantBothWays(t, c, record(ping, header+protoValue[:5]), `{"name":"x"}`)
	wantBothWays(t, c, record("", header+protoValue[:5]+"\x00"), `{"name":""}`)

	for words, r := range map[string]*spillway.Record{
		"holds no schema ID": record(ping, header+"\x02abcd"),
		"has no schema 7":    record(ping, header+"\x01"+strings.Repeat("w", 16)),
		"does not fit":       record(ping, header+guidFrame),
	} {
		_, _, err := c.RecordToJSON(t.Context(), r)
		wantFailure(t, err, spillway.Rejected, words)
	}
	for _, plain := range []*spillway.Record{record(`{"a":1}`, header+guidFrame), {Headers: record("", header+guidFrame).Headers}} {
		_, ok, err := c.RecordToJSON(t.Context(), plain)
		assert.True(t, !ok && err == nil, "%q is read as it is: %v", plain.Value, err)
	}

	path := filepath.Join(t.TempDir(), "address.avsc")
	require.NoError(t, os.WriteFile(path, []byte(addressAvro), 0o644))
	c = open(t, schema.Config{Files: []string{avroGUID + "=" + path, "9=" + path}})
	wantBothWays(t, c, record("\x0e", header+guidFrame), `{"zip":7}`)
	wantBothWays(t, c, record("\x0e", "apicurio.value.globalId="+sevenZero+"\x09"), `{"zip":7}`)
}

func TestApicuriosHeadersAndLongIDs(t *testing.T) {
	const address = "/groups/default/artifacts/address/versions/1"
	for version, content := range map[string]string{"v2": "", "v3": "/content"} {
		answers := map[string]string{
			"/ids/globalIds/1":            orderAvro,
			"/ids/globalIds/1/references": `[{"groupId":null,"artifactId":"address","version":"1","name":"Address"}]`,
			address + content:             addressAvro,
			address + "/references":       "[]",
			"/ids/contentIds/1":           addressAvro,
			"/ids/globalIds/2":            `syntax = "proto3"; message Other { int32 n = 2; } message Ping { string name = 1; }`,
			"/ids/globalIds/3":            `{"type":"array"}`,
		}
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if answer, found := answers[strings.TrimPrefix(r.URL.Path, "/apis/registry/"+version)]; found {
				fmt.Fprint(w, answer)
			} else {
				http.NotFound(w, r)
			}
		}))
		defer server.Close()
		c := open(t, schema.Config{Registry: server.URL + "/apis/ccompat/v7"})
		const global = "apicurio.value.globalId=" + sevenZero
		wantBothWays(t, c, record(avroValue[5:], global+"\x01", "apicurio.value.encoding=BINARY"), avroJSON)
		wantBothWays(t, c, record("\x00"+sevenZero+"\x01"+avroValue[5:]), avroJSON)
		wantBothWays(t, c, record("\x0e", "apicurio.value.contentId="+sevenZero+"\x01"), `{"zip":7}`)
		wantBothWays(t, c, record(ping, global+"\x02", "apicurio.protobuf.type=Ping"), `{"name":"x"}`)
		wantBothWays(t, c, record("\x00"+sevenZero+"\x02"+"\x06\x0a\x04Ping"+ping), `{"name":"x"}`)
		wantBothWays(t, c, record("\x10\x05", global+"\x02"), `{"n":5}`)
		wantBothWays(t, c, record("[1]", global+"\x03"), "[1]")
		for words, r := range map[string]*spillway.Record{
			"global ID 9":           record(ping, global+"\x09"),
			"an ID has 8":           record(ping, global),
			"neither globalId":      record(ping, "apicurio.value.artifactId=orders"),
			"does not fit Protobuf": record(ping, global+"\x02", "apicurio.protobuf.type=Pong"),
		} {
			_, _, err := c.RecordToJSON(t.Context(), r)
			wantFailure(t, err, spillway.Rejected, words)
		}
	}
}

func TestBytesAloneHaveALengthOnlyFromApicurio(t *testing.T) {
	c := withFile(t, "raw.avsc", `"bytes"`)
	wantBothWays(t, c, record("\x00\x00\x00\x00\x01\x04hi"), `"\u0004hi"`)
	wantBothWays(t, c, record("\x00\x00\x00\x00\x01"), `""`)
	wantBothWays(t, c, record("\x04hi", "__value_schema_id="+guidFrame), `"\u0004hi"`)
	wantBothWays(t, c, record("\x04hi", "apicurio.value.globalId="+sevenZero+"\x01"), `"hi"`)
	wantBothWays(t, c, record("\x00"+sevenZero+"\x01\x04hi"), `"hi"`)
}

func TestApicuriosNamesAndIndexes(t *testing.T) {
	c := withFile(t, "ping.proto", `syntax = "proto3"; message Other { int32 n = 2; } message Ping { string name = 1; }`)
	const short, name, second, header = "\x00\x00\x00\x00\x01", "\x06\x0a\x04Ping", "\x02\x02", "apicurio.value.contentId=" + sevenZero + "\x01"
	for _, r := range []*spillway.Record{record(short + name + ping), record(short + name + second + ping), record(second+ping, header, "apicurio.protobuf.type=Ping")} {
		wantBothWays(t, c, r, `{"name":"x"}`)
	}
}

func TestAnIDThatDoesNotSayItsKindIsNeverGuessed(t *testing.T) {
	one := func(name, kind string) string {
		return fmt.Sprintf(`{"type":"record","name":"R","fields":[{"name":%q,"type":%q}]}`, name, kind)
	}
	answers := map[string]string{}
	for id, schemas := range [][2]string{1: {one("qty", "int"), one("price", "int")}, 2: {one("qty", "int"), one("qty", "int")},
		3: {one("qty", "int"), one("qty", "double")}, 4: {`{"type":"bytes"}`, `{"type":"bytes"}`}} {
		answers[fmt.Sprint("/apis/registry/v3/ids/globalIds/", id)] = schemas[0]
		answers[fmt.Sprint("/apis/registry/v3/ids/contentIds/", id)] = schemas[1]
		answers[fmt.Sprint("/apis/ccompat/v7/schemas/ids/", id)] = fmt.Sprintf(`{"schema":%q}`, schemas[1])
	}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if answers[r.URL.Path] == "" {
			w.WriteHeader(http.StatusNotFound)
		}
		fmt.Fprint(w, answers[r.URL.Path])
	}))
	defer server.Close()
	with := func(option string) *schema.Codec {
		return open(t, schema.Config{Registry: server.URL + "/apis/ccompat/v7" + option})
	}
	const short, long = "\x00\x00\x00\x00", "\x00" + sevenZero
	for _, value := range []string{long + "\x01\x06", short + "\x01\x06", short + "\x03\x06", short + "\x04\x04hi"} {
		_, _, err := with("").RecordToJSON(t.Context(), record(value))
		wantFailure(t, err, spillway.Misconfigured, "?use-id=contentId")
		_, err = with("").RecordFromJSON(t.Context(), record(value), []byte(`{"qty":1}`))
		wantFailure(t, err, spillway.Misconfigured, "?use-id=contentId")
	}
	for _, value := range []string{long + "\x02\x06", short + "\x02\x06", long + "\x03\x06"} {
		wantBothWays(t, with(""), record(value), `{"qty":3}`)
	}
	for _, value := range []string{long + "\x01\x06", short + "\x01\x06"} {
		wantBothWays(t, with("?use-id=globalId"), record(value), `{"qty":3}`)
		wantBothWays(t, with("?use-id=contentId"), record(value), `{"price":3}`)
	}
	wantBothWays(t, with("?use-id=contentId"), record("\x06", "apicurio.value.globalId="+sevenZero+"\x01"), `{"qty":3}`)
	wantBothWays(t, with("?use-id=contentId"), record(short+"\x04\x04hi"), `"hi"`)
	wantBothWays(t, with("?use-id=confluent"), record(short+"\x04\x04hi"), `"\u0004hi"`)
	_, err := schema.New(t.Context(), schema.Config{Registry: server.URL + "?use-id=s3cret"})
	wantFailure(t, err, spillway.Failed, "globalId, contentId or confluent")
}
