package schema_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/record/schema"
)

const (
	orderAvro = `{"type":"record","name":"Order","fields":[{"name":"id","type":"long"},{"name":"note","type":["null","string"],"default":null},
		{"name":"price","type":{"type":"bytes","logicalType":"decimal","precision":9,"scale":2}},{"name":"to","type":"Address"}]}`
	addressAvro = `{"type":"record","name":"Address","fields":[{"name":"zip","type":"int"}]}`
	orderProto  = `syntax = "proto3"; package shop; import "shop/address.proto"; import "google/protobuf/timestamp.proto"; import "confluent/meta.proto";
		message Ping { string name = 1 [(confluent.field_meta).doc = "who"]; }
		message Batch { map<string, int64> totals = 1; message Order { int64 order_id = 1; int32 qty = 2; Address to = 3; google.protobuf.Timestamp at = 4; } }`
	addressProto = `syntax = "proto3"; package shop; message Address { uint64 zip = 1; }`
)

// The values are written out by hand from the specifications, so that no library checks itself.
const (
	avroValue  = "\x00\x00\x00\x00\x01" + "\x82\x80\x80\x80\x80\x80\x80\x20" + "\x02\x04hi" + "\x04\x04\xd2" + "\x0e"
	avroJSON   = `{"id":9007199254740993,"note":"hi","price":12.34,"to":{"zip":7}}`
	protoValue = "\x00\x00\x00\x00\x02" + "\x04\x02\x00" + "\x08\x81\x80\x80\x80\x80\x80\x80\x10" + "\x1a\x02\x08\x07" + "\x22\x02\x08\x01"
	protoJSON  = `{"at":"1970-01-01T00:00:01Z","order_id":9007199254740993,"qty":0,"to":{"zip":7}}`
)

type registry struct {
	url           string
	status, calls atomic.Int32
}

func newRegistry(t *testing.T) *registry {
	ref := func(name, subject string) []any {
		return []any{map[string]any{"name": name, "subject": subject, "version": 1}}
	}
	entries := map[string]map[string]any{
		"/schemas/ids/1":                            {"schema": orderAvro, "references": ref("Address", "address")},
		"/subjects/address/versions/1":              {"schema": addressAvro},
		"/schemas/ids/2":                            {"schema": orderProto, "schemaType": "PROTOBUF", "references": ref("shop/address.proto", "shop/address.proto")},
		"/subjects/shop%2Faddress.proto/versions/1": {"schema": addressProto, "schemaType": "PROTOBUF"},
		"/schemas/guids/" + avroGUID:                {"schema": orderAvro, "references": ref("Address", "address")},
		"/schemas/ids/3":                            {"schema": `{"type":"object"}`, "schemaType": "JSON"},
		"/schemas/ids/4":                            {"schema": `["int","long"]`},
		"/schemas/ids/5":                            {"schema": `{"type":"nonsense"}`},
		"/schemas/ids/6":                            {"schema": `{"type":"array","items":"null"}`},
		"/schemas/ids/7":                            {"schema": `{"type":"record","name":"L","fields":[{"name":"next","type":["null","L"]}]}`},
		"/schemas/ids/9":                            {"schema": `"string"`, "ruleSet": map[string]any{"encodingRules": []any{map[string]any{"type": "ENCRYPT_PAYLOAD"}}}},
		"/schemas/ids/40":                           {"schema": `"string"`, "ruleSet": map[string]any{"domainRules": []any{map[string]any{"type": "ENCRYPT"}}}},
		"/schemas/ids/10":                           {"schema": `syntax = "proto3"; import public "shop/address.proto";`, "schemaType": "PROTOBUF", "references": ref("shop/address.proto", "shop/address.proto")},
		"/schemas/ids/8": {"schema": `{"type":"record","name":"T","fields":[{"name":"at","type":["null",{"type":"long","logicalType":"timestamp-millis"}]},
			{"name":"raw","type":"bytes"},{"name":"m","type":{"type":"map","values":"double"}},{"name":"e","type":{"type":"enum","name":"E","symbols":["A","B"]}}]}`},
	}
	r := &registry{}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		r.calls.Add(1)
		user, password, _ := req.BasicAuth()
		entry, found := entries[req.URL.EscapedPath()]
		switch {
		case r.status.Load() != 0:
			w.WriteHeader(int(r.status.Load()))
		case user != "desk" || password != "s3cret":
			http.Error(w, "wrong: "+password, http.StatusUnauthorized)
		case found:
			_ = json.NewEncoder(w).Encode(entry)
		case strings.HasPrefix(req.URL.Path, "/schemas/"):
			http.Error(w, `{"error_code":40403}`, http.StatusNotFound)
		default:
			http.Error(w, `{"error_code":404}`, http.StatusNotFound)
		}
	}))
	t.Cleanup(server.Close)
	r.url = server.URL
	return r
}

func open(t *testing.T, config schema.Config) *schema.Codec {
	t.Helper()
	c, err := schema.New(t.Context(), config)
	if err != nil {
		t.Fatal(err)
	}
	return c
}

func wantJSON(t *testing.T, c *schema.Codec, value, want string) {
	t.Helper()
	if got, ok, err := c.RecordToJSON(t.Context(), record(value)); err != nil || !ok || string(got) != want {
		t.Errorf("%q: got %s (%v), want %s", value, got, err, want)
	}
}

func wantFailure(t *testing.T, err error, class spillway.Class, words string) {
	t.Helper()
	if err == nil || spillway.ClassOf(err) != class || !strings.Contains(err.Error(), words) || strings.Contains(err.Error(), "s3cret") {
		t.Errorf("got %v, want it %s with %q and no secret", err, class, words)
	}
}

func TestValuesPassThroughJSONAndBack(t *testing.T) {
	r := newRegistry(t)
	c := open(t, schema.Config{Registry: r.url + "/", Auth: "desk:s3cret\r\n"})
	for value, document := range map[string]string{
		avroValue: avroJSON, protoValue: protoJSON, "\x00\x00\x00\x00\x0a\x00\x08\x07": `{"zip":7}`,
		"\x00\x00\x00\x00\x02\x00\x0a\x01x":                                                     `{"name":"x"}`,
		"\x00\x00\x00\x00\x02\x02\x02\x0a\x05\x0a\x01a\x10\x05":                                 `{"totals":{"a":5}}`,
		"\x00\x00\x00\x00\x03{\"b\":1.10, \"a\":2}":                                             `{"b":1.10, "a":2}`,
		"\x00\x00\x00\x00\x08\x02\x0a\x02\xff\x02\x02k\x00\x00\x00\x00\x00\x00\xf8\x3f\x00\x02": `{"at":5,"e":"B","m":{"k":1.5},"raw":"ÿ"}`,
	} {
		wantJSON(t, c, value, document)
		calls := r.calls.Load()
		if back, err := c.RecordFromJSON(t.Context(), record(value), []byte(document)); err != nil || string(back) != value || r.calls.Load() != calls {
			t.Errorf("%s: got %q (%v) after %d more calls, want %q after none", document, back, err, r.calls.Load()-calls, value)
		}
	}
	value, _, err := c.Decode(t.Context(), &spillway.Record{Value: []byte(protoValue)})
	if id := value.(map[string]any)["order_id"]; err != nil || id != 9007199254740993 {
		t.Errorf("an expression sees %#v (%v)", id, err)
	}
	if _, ok, err := c.RecordToJSON(t.Context(), record(`{"plain":true}`)); ok || err != nil {
		t.Errorf("plain JSON has a schema: %v", err)
	}
}

func TestExpressionsReadWhatCannotBeWrittenAgain(t *testing.T) {
	c := open(t, schema.Config{Registry: newRegistry(t).url, Auth: "desk:s3cret"})
	for value, words := range map[string]string{protoValue[:8] + "\x1a\x02\x10\x07": "cannot pass through JSON", "\x00\x00\x00\x00\x28\x02x": "encrypts fields"} {
		if tree, _, err := c.Decode(t.Context(), record(value)); tree == nil || err != nil {
			t.Errorf("%q is read as %v, %v", value, tree, err)
		}
		_, err := c.RecordFromJSON(t.Context(), record(value), []byte(`{}`))
		wantFailure(t, err, spillway.Rejected, words)
	}
}

func TestABadValueIsRejected(t *testing.T) {
	c := open(t, schema.Config{Registry: newRegistry(t).url, Auth: "desk:s3cret"})
	for value, words := range map[string]string{
		avroValue[:10]: "does not fit Avro schema 1", avroValue + "x": "left over", strings.Replace(avroValue, "hi", "\xffi", 1): "not UTF-8",
		protoValue[:12]: "does not fit Protobuf schema 2", protoValue + "\x78\x01": "lacks", protoValue[:5]: "indexes", protoValue[:5] + "\x02\x0a": "no message at index 5",
		protoValue[:8] + "\x1a\x02\x10\x07": "message shop.Address lacks", "\x00\x00\x00\x00\x08\x00\x00\x02\x02\xff12345678\x00\x00": "key is not UTF-8",
		"\x00\x00\x00\x00\x03{": "not JSON", "\x00\x00\x00\x00\x63": "has no schema 99", "\x00\xff\xff\xff\xff": "has no schema",
		"\x00\x00\x00\x00\x06\xfe\xff\xff\xff\x0f\x00": "does not fit", "\x00\x00\x00\x00\x07" + strings.Repeat("\x02", 1<<20) + "\x00": "does not fit",
	} {
		_, _, err := c.RecordToJSON(t.Context(), record(value))
		wantFailure(t, err, spillway.Rejected, words)
	}
	for _, bad := range [][3]string{
		{avroValue, strings.Replace(avroJSON, `"note"`, `"nose"`, 1), "no field nose"},
		{avroValue, strings.Replace(avroJSON, `7}`, `"seven"}`, 1), "does not fit"},
		{avroValue, strings.Replace(avroJSON, `12.34`, `12.345`, 1), "does not fit"},
		{protoValue, `{"qyt":1}`, "qyt"},
		{"\x00\x00\x00\x00\x04\x02\x02", "2", "--bytes-file"},
	} {
		_, err := c.RecordFromJSON(t.Context(), record(bad[0]), []byte(bad[1]))
		wantFailure(t, err, spillway.Rejected, bad[2])
	}
}

func TestARegistrysFaultIsNotTheRecords(t *testing.T) {
	r := newRegistry(t)
	decode := func(c *schema.Codec, value string) error {
		_, _, err := c.RecordToJSON(t.Context(), record(value))
		return err
	}
	withUser := strings.Replace(r.url, "//", "//desk:s3cret@", 1)
	c := open(t, schema.Config{Registry: withUser})
	for status, class := range map[int32]spillway.Class{500: spillway.Unavailable, 429: spillway.Unavailable, 403: spillway.Misconfigured, 302: spillway.Misconfigured, 200: spillway.Misconfigured} {
		r.status.Store(status)
		wantFailure(t, decode(c, avroValue), class, fmt.Sprint("HTTP ", status))
	}
	r.status.Store(0)
	wantJSON(t, c, avroValue, avroJSON)
	wantFailure(t, decode(c, "\x00\x00\x00\x00\x05"), spillway.Misconfigured, "--schema-file 5=PATH")
	wantFailure(t, decode(c, "\x00\x00\x00\x00\x09\x02x"), spillway.Misconfigured, "cannot decrypt")
	wantFailure(t, decode(open(t, schema.Config{Registry: withUser + "/wrong"}), avroValue), spillway.Misconfigured, "Check --schema-registry")
	wantFailure(t, decode(open(t, schema.Config{Registry: r.url, Auth: "desk:s3cret2"}), avroValue), spillway.Misconfigured, "HTTP 401")

	gone := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }))
	defer gone.Close()
	wantFailure(t, decode(open(t, schema.Config{Registry: strings.Replace(gone.URL, "//", "//desk:s3cret@", 1)}), avroValue), spillway.Unavailable, "cannot be reached")
	for _, address := range []string{"desk:s3cret@127.0.0.1:1", "http://desk:1/s3cret@127.0.0.1:1"} {
		_, err := schema.New(t.Context(), schema.Config{Registry: address})
		wantFailure(t, err, spillway.Failed, "give one URL")
	}
}

func TestLocalFiles(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "shop")
	file := func(name, content string) string {
		path := filepath.Join(dir, name)
		if err := errors.Join(os.MkdirAll(dir, 0o755), os.WriteFile(path, []byte("\uFEFF"+strings.ReplaceAll(content, "\n", "\r\n")), 0o644)); err != nil {
			t.Fatal(err)
		}
		return path
	}
	file("address.proto", addressProto)
	avsc, proto := file("order.AVSC", strings.Replace(orderAvro, `"Address"`, addressAvro, 1)), file("order.proto", orderProto)
	c := open(t, schema.Config{Files: []string{avsc, "2=" + proto, "3=" + file("any.json", "{}")}})
	wantJSON(t, c, avroValue, avroJSON)
	wantJSON(t, c, protoValue, protoJSON)
	wantJSON(t, c, "\x00\x00\x00\x00\x03[]", "[]")

	_, _, err := open(t, schema.Config{Files: []string{"2=" + proto}}).RecordToJSON(t.Context(), record(avroValue))
	wantFailure(t, err, spillway.Misconfigured, "--schema-file 1=PATH")
	for words, files := range map[string][]string{
		"only one file": {avsc, proto}, "must end in": {file("order.txt", "{}")}, "is empty": {file("empty.avsc", "")}, "missing.proto": {file("bad.proto", `import "missing.proto";`)},
		"after top-level value": {file("two.avsc", addressAvro+addressAvro)},
		"jq -r .schema":         {file("answer.json", `{"schema":"\"int\""}`)},
	} {
		_, err := schema.New(t.Context(), schema.Config{Files: files})
		wantFailure(t, err, spillway.Failed, words)
	}
}
