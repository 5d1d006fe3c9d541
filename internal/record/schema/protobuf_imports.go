package schema

import (
	"strings"

	"github.com/bufbuild/protocompile"
	_ "google.golang.org/genproto/googleapis/type/calendarperiod" // Each of these registers a file of google/type.
	_ "google.golang.org/genproto/googleapis/type/color"
	_ "google.golang.org/genproto/googleapis/type/date"
	_ "google.golang.org/genproto/googleapis/type/datetime"
	_ "google.golang.org/genproto/googleapis/type/dayofweek"
	_ "google.golang.org/genproto/googleapis/type/decimal"
	_ "google.golang.org/genproto/googleapis/type/expr"
	_ "google.golang.org/genproto/googleapis/type/fraction"
	_ "google.golang.org/genproto/googleapis/type/interval"
	_ "google.golang.org/genproto/googleapis/type/latlng"
	_ "google.golang.org/genproto/googleapis/type/localized_text"
	_ "google.golang.org/genproto/googleapis/type/money"
	_ "google.golang.org/genproto/googleapis/type/month"
	_ "google.golang.org/genproto/googleapis/type/phone_number"
	_ "google.golang.org/genproto/googleapis/type/postaladdress"
	_ "google.golang.org/genproto/googleapis/type/quaternion"
	_ "google.golang.org/genproto/googleapis/type/timeofday"
	"google.golang.org/protobuf/reflect/protodesc"
	"google.golang.org/protobuf/reflect/protoregistry"
)

var confluentFiles = map[string]string{
	"confluent/meta.proto":         ``, // It defines only options, which are dropped.
	"confluent/type/decimal.proto": `package confluent.type; message Decimal { bytes value = 1; uint32 precision = 2; int32 scale = 3; }`,
	"confluent/type/variant.proto": `package confluent.type; message Variant { bytes metadata = 1; bytes value = 2; }`,
}

// builtIn returns an import that registries have built in, and so name in no schema's references. For any other it returns missing.
func builtIn(name string, missing error) (protocompile.SearchResult, error) {
	if content, ok := confluentFiles[name]; ok {
		return protocompile.SearchResult{Source: strings.NewReader(`syntax = "proto3"; ` + content)}, nil
	}
	if file, err := protoregistry.GlobalFiles.FindFileByPath(name); err == nil && strings.HasPrefix(name, "google/type/") {
		// Linked anew, it uses a registry's own copy of what it imports, if there is one.
		return protocompile.SearchResult{Proto: protodesc.ToFileDescriptorProto(file)}, nil
	}
	return protocompile.SearchResult{}, missing
}
