package expression

import (
	"maps"
	"slices"
	"strings"

	"github.com/spillway/spillway/internal/text"
)

// The bounds of an Outline, for values whose names are data.
const (
	outlineNames = 5000
	outlineDepth = 8
	longestName  = 100
)

// Outline gathers the names that records have, so as to suggest one for a [Field] that they lack. Its zero value is empty.
type Outline struct {
	root  branch
	names int
}

type branch map[string]branch

// Add takes in a record's headers and, if asked, its value.
func (o *Outline) Add(v *View, withValue bool) {
	if o.root == nil {
		o.root = branch{"value": {}, "headers": {}}
	}
	if withValue {
		value, _ := v.decoded() // One that cannot be read has no names.
		o.add(o.root["value"], value, outlineDepth)
	}
	o.add(o.root["headers"], v.readHeaders(), 1)
}

func (o *Outline) add(to branch, tree any, depth int) {
	child := func(name string, tree any) {
		if to[name] == nil && o.names < outlineNames && len(name) <= longestName {
			to[strings.Clone(name)] = branch{}
			o.names++
		}
		if to[name] != nil && depth > 1 {
			o.add(to[name], tree, depth-1)
		}
	}
	switch tree := tree.(type) {
	case map[string]any:
		for name, value := range tree {
			child(name, value)
		}
	case []any:
		for _, item := range tree {
			child(anyItem, item)
		}
	}
}

// Advice returns a sentence on what the records have in a field's place, or "". If near, it names what was probably meant.
func (o *Outline) Advice(f Field) (advice string, near bool) {
	at, depth := o.root, 0
	for depth < len(f.path) && at[f.path[depth]] != nil {
		at, depth = at[f.path[depth]], depth+1
	}
	if depth == 0 || depth == len(f.path) {
		return "", false
	}
	names := slices.DeleteFunc(slices.Sorted(maps.Keys(at)), func(name string) bool { return name == anyItem })
	var meant []string
	for _, name := range text.Near(f.path[depth], names) {
		meant = append(meant, Field{path: slices.Concat(f.path[:depth], []string{name}, f.path[depth+1:])}.String())
	}
	if last := f.path[len(f.path)-1]; len(meant) == 0 && last != anyItem {
		meant = o.root.find(nil, last)
	}
	switch {
	case len(meant) > 0:
		return "Did you mean " + strings.Join(meant[:min(len(meant), 3)], " or ") + "?", true
	case len(names) > 0:
		return "Those of " + Field{path: f.path[:depth]}.String() + " are " + brief(text.List(names, 10), 200) + ".", false
	}
	return "", false
}

// find returns the fields of a name, wherever they are.
func (b branch) find(path []string, name string) (found []string) {
	for _, step := range slices.Sorted(maps.Keys(b)) {
		here := append(slices.Clone(path), step)
		if len(path) > 0 && strings.EqualFold(step, name) {
			found = append(found, Field{path: here}.String())
		}
		found = append(found, b[step].find(here, name)...)
	}
	return found
}
