package evidence

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/internal/text/properties"
)

const (
	// maxConfig is the largest file of properties or YAML. A log that holds settings may have maxSize.
	maxConfig = 1 << 20
	// maxNodes and maxDepth bound YAML with its aliases expanded.
	maxNodes, maxDepth = 200_000, 100
)

// document is a file of settings, a part of one between lines of ---, or a block in a log.
type document struct {
	pairs []pair
	// line is where a logged block begins. A block has all that one consumer runs with, and inherits nothing.
	line int
}

// pair has a key as properties write it, with dots between the levels of YAML.
type pair struct{ key, value string }

func (d *document) add(key, value string) { d.pairs = append(d.pairs, pair{key, value}) }

// parseDocuments reads properties, YAML or JSON, or the blocks that the Java client logs when it starts.
func parseDocuments(r io.Reader) ([]document, error) {
	var content strings.Builder
	logged := blockParser{open: map[string]*document{}}
	err := eachLine(decode(r), func(line string) {
		if strings.HasPrefix(line, "```") { // Chat quotes with these.
			line = ""
		}
		logged.line(line)
		if content.Len() <= maxConfig {
			content.WriteString(line + "\n")
		}
	})
	switch {
	case err != nil:
		return nil, err
	case logged.isLog():
		return logged.documents(), nil
	case content.Len() > maxConfig:
		return nil, fmt.Errorf("it has no logged ConsumerConfig values, and is larger than the limit of %s for a file of settings; check that it is the right file", text.Bytes(maxConfig))
	}
	return new(flattener).file(content.String(), "", 0)
}

var (
	// yamlLike is a key with others nested under it, the start of a document, or JSON.
	yamlLike = regexp.MustCompile(`(?m)^[ \t]*(?:- )?[\w."'%\[\]-]+:[ \t]*(?:[|>]-?|&\w+)?[ \t]*(?:#.*)?\n(?:[ \t]*(?:#.*)?\n)*(?:[ \t]+\S|- )|^---[ \t]*$|\A\s*(?:\{|\[\s*\{|- )`)
	// buildToken is what Maven or Helm replaces in a file, or the stars that hide a password. Neither is valid YAML.
	buildToken = regexp.MustCompile(`(?m)(:[ \t]+|^[ \t]*- +)(?:@[\w.-]+@|\{\{.*\}\}|\*\*).*$`)
	// omission is a line that stands for others: dots in a paste, or a directive of Helm.
	omission       = regexp.MustCompile(`(?m)^[ \t]*(?:\.{3,}|…|\{\{.*\}\})[ \t]*$`)
	propertiesPart = regexp.MustCompile(`(?m)^[#!]---[ \t]*$`)
	yamlLine       = regexp.MustCompile(`^yaml: (line \d+)`)
	embeddedFile   = regexp.MustCompile(`(?i)(?:\.ya?ml|\.properties|application[._]json)$`)
	assignment     = regexp.MustCompile(`^(?:--|-D)?([\w.\[\]-]+)=(.*)$`)
)

// flattener turns files into documents, within one budget.
type flattener struct {
	nodes int
	// embedded are the files within the current document, as in a ConfigMap.
	embedded []document
}

// file reads YAML or properties. lead goes before each key.
func (f *flattener) file(content, lead string, depth int) (documents []document, err error) {
	content = omission.ReplaceAllString(content, "")
	if !yamlLike.MatchString(content) {
		for _, part := range propertiesPart.Split(content, -1) {
			var d document
			err := properties.Each(part, func(key, value string) {
				if key == "export" || key == "ENV" || key == "set" {
					key, value, _ = strings.Cut(value, "=")
				}
				value, _, _ = strings.Cut(value, " #")
				d.add(lead+key, strings.Trim(value, " \t\"',"))
			})
			if err != nil {
				return nil, err
			}
			documents = append(documents, d)
		}
		return documents, nil
	}
	decoder := yaml.NewDecoder(strings.NewReader(buildToken.ReplaceAllString(strings.ToValidUTF8(content, "?"), `$1"$${unfilled}"`)))
	for {
		var root yaml.Node
		if err := decoder.Decode(&root); errors.Is(err, io.EOF) {
			return documents, nil
		} else if err != nil { // The library's message may quote the file.
			return nil, fmt.Errorf("it is not valid YAML near %s; check the indentation there, which must be of spaces and not tabs, and the quotes",
				cmp.Or(submatch(yamlLine, err.Error()), "its start"))
		}
		var d document
		outer := f.embedded
		f.embedded = nil
		for _, top := range root.Content {
			path := lead
			if name := field(field(top, "metadata"), "name"); name != nil { // Each object of Kubernetes stands apart.
				path += name.Value + "."
			}
			if err := f.node(&d, path, top, depth); err != nil {
				return nil, err
			}
		}
		documents, f.embedded = append(append(documents, d), f.embedded...), outer
	}
}

// field returns a mapping's value for a key, or nil.
func field(n *yaml.Node, key string) *yaml.Node {
	for i := 0; n != nil && n.Kind == yaml.MappingNode && i+1 < len(n.Content); i += 2 {
		if n.Content[i].Value == key {
			return n.Content[i+1]
		}
	}
	return nil
}

// node adds what is under path, which is empty or ends in a dot.
func (f *flattener) node(d *document, path string, n *yaml.Node, depth int) error {
	f.nodes += 1 + len(path)/256
	if f.nodes > maxNodes || depth > maxDepth {
		return fmt.Errorf("its YAML has over %s or %d levels, which is the limit; give only the consumer's settings", plural(maxNodes, "value"), maxDepth)
	}
	key := strings.TrimSuffix(path, ".")
	switch n.Kind {
	case yaml.AliasNode:
		return f.node(d, path, n.Alias, depth+1)
	case yaml.MappingNode:
		return f.mapping(d, path, n, depth+1)
	case yaml.SequenceNode:
		return f.sequence(d, path, n, depth+1)
	}
	if file := embeddedFile.FindString(key); file != "" && strings.ContainsAny(n.Value, "\n{") {
		f.nodes += len(n.Value) / 16
		owner, _, _ := strings.Cut(path, ".")
		more, err := f.file(n.Value, owner+".", depth+1)
		if err != nil {
			return fmt.Errorf("the file within it at line %d: %w", n.Line, err)
		}
		f.embedded = append(f.embedded, more...)
		return nil
	}
	d.add(key, n.Value)
	return nil
}

func (f *flattener) mapping(d *document, path string, n *yaml.Node, depth int) error {
	if merged := field(n, "<<"); merged != nil {
		if err := f.node(d, path, merged, depth); err != nil {
			return err
		}
	}
	for entry := range slices.Chunk(n.Content, 2) {
		if key := entry[0].Value; key != "<<" {
			if err := f.node(d, path+key+".", entry[1], depth); err != nil {
				return err
			}
		}
	}
	return nil
}

// sequence reads a list of values as one value, and the lists of variables that Compose and Kubernetes have as mappings.
func (f *flattener) sequence(d *document, path string, n *yaml.Node, depth int) (err error) {
	var values []string
	for i, item := range n.Content {
		f.nodes++
		name, value := field(item, "name"), field(item, "value")
		switch m := assignment.FindStringSubmatch(item.Value); {
		case m != nil:
			d.add(path+m[1], m[2])
		case item.Kind == yaml.ScalarNode:
			values = append(values, item.Value)
		case name != nil && value != nil:
			err = f.node(d, path+name.Value+".", value, depth)
		case name != nil && field(item, "valueFrom") != nil:
			d.add(path+name.Value, "${elsewhere}")
		case name != nil:
			err = f.node(d, path+name.Value+".", item, depth)
		case item.Kind == yaml.AliasNode:
			err = f.node(d, path, item, depth)
		default:
			err = f.node(d, fmt.Sprintf("%s%d.", path, i), item, depth)
		}
		if err != nil {
			return err
		}
	}
	if len(values) > 0 {
		d.add(strings.TrimSuffix(path, "."), strings.Join(values, ","))
	}
	return nil
}
