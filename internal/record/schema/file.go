package schema

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/google/uuid"

	"github.com/spillway/spillway/internal/expression"
	"github.com/spillway/spillway/internal/record/schema/framing"
	"github.com/spillway/spillway/internal/text"
)

const largestSchema = 4 << 20

// addFile reads ID=PATH, or PATH.
func (c *Codec) addFile(ctx context.Context, file string) error {
	name, path, _ := strings.Cut(file, "=")
	id, err := parseID(strings.TrimSpace(name))
	named := err == nil && path != ""
	if !named {
		path = file
	}
	f, err := compileFile(ctx, strings.TrimSpace(path))
	switch {
	case err != nil:
		return err
	case named && c.files[id] != nil:
		return fmt.Errorf("two files are given for schema %s: leave one out", id)
	case named:
		c.files[id] = f
	case c.anyID != nil:
		return errors.New("only one file can stand for every schema: give the others as ID=PATH, such as 7=order.avsc")
	default:
		c.anyID = f
	}
	return nil
}

// parseID reads a number or a GUID, as a key of Codec.files.
func parseID(s string) (id framing.ID, err error) {
	if id.Number, err = strconv.ParseUint(s, 10, 64); err == nil {
		return id, nil
	}
	guid, err := uuid.Parse(s)
	return framing.ID{Kind: framing.GUID, GUID: guid}, err
}

// fileKey lets the file for a number stand for an ID of any kind with that number.
func fileKey(id framing.ID) framing.ID {
	if id.Kind != framing.GUID {
		id.Kind = framing.Number
	}
	return id
}

func compileFile(ctx context.Context, path string) (f format, err error) {
	content, err := text.ReadFile(path, largestSchema)
	if err != nil {
		return nil, err
	}
	if strings.TrimSpace(content) == "" {
		return nil, fmt.Errorf("%s is empty", text.Safe(path))
	}
	switch strings.ToLower(filepath.Ext(path)) {
	case ".avsc":
		f, err = compileAvro([]source{{text: content}})
	case ".proto":
		var compiled protobufFormat
		compiled, err = compileProtobuf(ctx, filepath.Base(path), func(name string) (string, error) {
			if name == filepath.Base(path) {
				return content, nil
			}
			return readImport(filepath.Dir(path), name)
		})
		compiled.local = true
		f = compiled
	case ".json":
		f = jsonFormat{}
		var tree any
		tree, err = expression.ParseJSON([]byte(content))
		if fields, _ := tree.(map[string]any); fields["type"] == "record" { // No JSON Schema has that type.
			f, err = compileAvro([]source{{text: content}})
		} else if fields["schema"] != nil {
			err = errors.New(`it is a registry's answer: save the text of its "schema" field, as jq -r .schema does`)
		}
	default:
		err = errors.New("its name must end in .avsc, .proto or .json, which says what kind of schema it is")
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %s", text.Safe(path), text.Clip(text.Safe(err.Error()), 300))
	}
	return f, nil
}

// readImport looks in a folder and in those above it, since an import is written from the root of its project.
func readImport(folder, name string) (string, error) {
	folder, err := filepath.Abs(folder)
	if err != nil {
		return "", err
	}
	for filepath.IsLocal(name) {
		content, err := text.ReadFile(filepath.Join(folder, name), largestSchema)
		if !errors.Is(err, fs.ErrNotExist) {
			return content, err
		}
		if folder == filepath.Dir(folder) {
			break
		}
		folder = filepath.Dir(folder)
	}
	return "", fmt.Errorf("import %s is neither in the file's folder nor in one above it", name)
}
