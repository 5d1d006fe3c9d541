package schema

import (
	"cmp"
	"context"
	"encoding/json"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/record/schema/framing"
	"github.com/spillway/spillway/internal/text"
)

// apicurio is one version of Apicurio's own API. Its copy of Confluent's has one
// kind of ID, and does not say which, so it could give another schema.
type apicurio struct {
	*registry
	base string
	// content follows the path of an artifact's version, to give its text.
	content string
}

// loadApicurio asks the server at the registry's address, with each version of the API in turn.
func (r *registry) loadApicurio(ctx context.Context, id framing.ID) (format, error) {
	root, _, _ := strings.Cut(r.address+"/", "/apis/")
	root = strings.TrimSuffix(root, "/")
	path, kind := "/ids/globalIds/"+id.String(), "global"
	if id.Kind == framing.ContentID {
		path, kind = "/ids/contentIds/"+id.String(), "content"
	}
	for _, api := range []apicurio{{r, root + "/apis/registry/v3", "/content"}, {r, root + "/apis/registry/v2", ""}} {
		schema, found, err := api.read(ctx, path)
		if err != nil {
			return nil, err
		}
		if !found {
			continue
		}
		var sources []source
		schemaType := typeOf(schema)
		if schemaType != "JSON" {
			if err := api.addReferences(ctx, path, map[string]bool{}, &sources); err != nil {
				return nil, err
			}
		}
		return r.compile(ctx, id, schemaType, append(sources, source{"schema " + id.String(), schema}))
	}
	return nil, r.fail(spillway.Rejected, "has no schema with Apicurio's %s ID %s: the value is damaged, or was written with another registry", kind, id)
}

// typeOf tells a schema's type by its text, since not every version of the API gives it.
func typeOf(schema string) string {
	tree, err := parseCommented(schema)
	if err != nil {
		return "PROTOBUF"
	} else if isAvro(tree) {
		return "AVRO"
	}
	return "JSON"
}

// isAvro takes an object for a JSON Schema unless it has a type, or an attribute, that only Avro has.
func isAvro(tree any) bool {
	switch tree := tree.(type) {
	case string, []any:
		return true
	case map[string]any:
		kind, _ := tree["type"].(string)
		return slices.Contains([]string{"record", "error", "enum", "fixed", "map", "bytes", "int", "long", "float", "double"}, kind) ||
			tree["logicalType"] != nil || tree["avro.java.string"] != nil || tree["connect.name"] != nil ||
			kind == "array" && tree["$schema"] == nil && isAvro(tree["items"])
	}
	return false
}

// addReferences appends what the schema at a path refers to, each after what that refers to.
func (a apicurio) addReferences(ctx context.Context, path string, seen map[string]bool, sources *[]source) error {
	list, found, err := a.read(ctx, path+"/references")
	if err != nil || !found { // A server from before references lacks the path. A schema that needs one fails to compile.
		return err
	}
	var references []struct{ GroupID, ArtifactID, Version, Name string }
	if json.Unmarshal([]byte(list), &references) != nil {
		return a.fail(spillway.Misconfigured, "answers %s/references with no list of references. Check --schema-registry", text.Safe(path))
	}
	for _, ref := range references {
		if seen[ref.Name] {
			continue
		}
		seen[ref.Name] = true
		if len(seen) > mostReferences {
			return a.fail(spillway.Misconfigured, "has a schema with more references than the limit of %d", mostReferences)
		}
		inner := "/groups/" + url.PathEscape(cmp.Or(ref.GroupID, "default")) + "/artifacts/" + url.PathEscape(ref.ArtifactID) + "/versions/" + url.PathEscape(ref.Version)
		schema, found, err := a.read(ctx, inner+a.content)
		if err != nil {
			return err
		}
		if !found {
			return a.fail(spillway.Misconfigured, "lacks %s, to which a schema refers. Give a copy of that schema with --schema-file ID=PATH", text.Clip(text.Safe(inner), 300))
		}
		if err := a.addReferences(ctx, inner, seen, sources); err != nil {
			return err
		}
		*sources = append(*sources, source{ref.Name, schema})
	}
	return nil
}

func (a apicurio) read(ctx context.Context, path string) (body string, found bool, err error) {
	answer, status, err := a.fetch(ctx, a.base, path, "*/*")
	if err == nil && status != http.StatusOK && status != http.StatusNotFound {
		err = a.fail(spillway.Misconfigured, "answers %s with HTTP %d. Check --schema-registry", text.Safe(path), status)
	}
	return string(answer), status == http.StatusOK, err
}
