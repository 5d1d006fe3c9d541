package cli

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"go.yaml.in/yaml/v3"

	"github.com/spillway/spillway/internal/errkind"
	"github.com/spillway/spillway/internal/text"
)

const largestConfig = 256 << 10

var (
	separators = strings.NewReplacer(" ", "_", "-", "_", ".", "_")
	plainName  = regexp.MustCompile(`^[A-Za-z ._-]{1,60}$`)
	yamlLine   = regexp.MustCompile(`line \d+`)
)

// typedOnly are the flags that must be on the command line, so that no stray setting can do harm.
var typedOnly = map[string]bool{"yes": true, "all": true, "force": true, "missed": true, "test-notice": true, "help": true}

// readEnvironment sets the flags that the command line left out.
func readEnvironment(cmd *cobra.Command) (err error) {
	cmd.Flags().VisitAll(func(f *pflag.Flag) {
		for _, name := range variablesFor(cmd, f) {
			if value := os.Getenv(name); value != "" && !f.Changed && !typedOnly[f.Name] && err == nil {
				if errSet := f.Value.Set(value); errSet != nil {
					err = errkind.Usage("%s in the environment: %v", name, errSet)
				}
				f.Changed = true
			}
		}
	})
	return err
}

// variableFor returns SPILLWAY_FLAG for a flag that every command has, and otherwise SPILLWAY_COMMAND_FLAG.
func variableFor(cmd *cobra.Command, flag string) string {
	prefix := cmd.CommandPath()
	if cmd.Root().PersistentFlags().Lookup(flag) != nil {
		prefix = cmd.Root().Name()
	}
	return strings.ToUpper(separators.Replace(prefix + " " + flag))
}

const sharedAnnotation = "shared"

// markShared lets one setting, SPILLWAY_FLAG or a key at the top of --config, serve all the commands that have the flag.
func markShared(f *pflag.FlagSet, names ...string) {
	for _, name := range names {
		_ = f.SetAnnotation(f.Lookup(name).Name, sharedAnnotation, nil) // It fails only for an unknown flag.
	}
}

// variablesFor returns the variables that can set a flag. The first that is set counts.
func variablesFor(cmd *cobra.Command, f *pflag.Flag) []string {
	if _, shared := f.Annotations[sharedAnnotation]; shared {
		return []string{variableFor(cmd, f.Name), variableFor(cmd.Root(), f.Name)}
	}
	return []string{variableFor(cmd, f.Name)}
}

// config is a --config file. A key's path, joined, is the name of its variable
// in the environment, so the two can never differ in what they may set.
type config struct {
	// flags and sections map a variable, and the start of a command's variables, to how the key is written.
	flags, sections map[string]string
	// refused holds the variables of the flags that count only on the command line.
	refused map[string]bool
	values  map[string]*yaml.Node
	seen    map[string]bool
}

// readConfig sets the flags that the command line and the environment left out.
// Any value may be a secret, so errors give lines and keys only.
func readConfig(cmd *cobra.Command, path string) (err error) {
	if path == "" {
		return nil
	}
	content, err := text.ReadFile(path, largestConfig)
	if err != nil {
		return errkind.Usage("--config: %v", err)
	}
	c := &config{map[string]string{}, map[string]string{}, map[string]bool{}, map[string]*yaml.Node{}, map[string]bool{}}
	c.addCommand(cmd.Root())
	err = c.parse(strings.ToUpper(cmd.Root().Name()), content)
	cmd.Flags().VisitAll(func(f *pflag.Flag) {
		for _, name := range variablesFor(cmd, f) {
			if node := c.values[name]; node != nil && !f.Changed && err == nil {
				if err = setFlag(f, node); err != nil {
					err = fmt.Errorf("line %d: %s: %w", node.Line, c.flags[name], err)
				}
			}
		}
	})
	if err != nil {
		return errkind.Usage("--config %s: %v", text.Safe(path), err)
	}
	return nil
}

func (c *config) addCommand(cmd *cobra.Command) {
	path := strings.Fields(cmd.CommandPath())[1:]
	c.sections[strings.ToUpper(separators.Replace(cmd.CommandPath()))] = strings.Join(path, ".")
	cmd.LocalFlags().VisitAll(func(f *pflag.Flag) {
		name := variableFor(cmd, f.Name)
		if c.flags[name] != "" { // A command's own form of a flag that all have.
			return
		}
		c.refused[name] = typedOnly[f.Name] || f.Name == "config"
		if !c.refused[name] {
			c.flags[name] = strings.Join(append(slices.Clone(path), f.Name), ".")
		}
		for _, shared := range variablesFor(cmd, f)[1:] {
			c.flags[shared] = f.Name
		}
	})
	for _, child := range cmd.Commands() {
		c.addCommand(child)
	}
}

func (c *config) parse(prefix, content string) error {
	var document, second yaml.Node
	decoder := yaml.NewDecoder(strings.NewReader(content))
	err := decoder.Decode(&document)
	if err == nil {
		if err = decoder.Decode(&second); err == nil && second.Content[0].ShortTag() != "!!null" {
			return fmt.Errorf("line %d begins a second document: join the two", second.Line)
		}
	}
	switch {
	case err != nil && strings.Contains(err.Error(), "max depth"):
		return errors.New("it is nested too deeply: a setting has at most two commands above it")
	case err != nil && strings.Contains(err.Error(), "UTF-8"):
		return errors.New("it is not UTF-8: save it as that")
	case err != nil && !errors.Is(err, io.EOF):
		return fmt.Errorf("it is not valid YAML%s. Write key: value, use plain spaces and no tabs, and put a value in single quotes if it has a colon or begins with a sign",
			strings.TrimSuffix(" near "+yamlLine.FindString(err.Error()), " near "))
	case len(document.Content) == 0:
		return nil
	}
	return c.section(prefix, document.Content[0])
}

// section goes no deeper than the commands do, and visits no key twice, whatever the file's aliases.
func (c *config) section(prefix string, node *yaml.Node) error {
	if node.ShortTag() == "!!null" {
		return nil
	} else if node.Kind != yaml.MappingNode {
		return fmt.Errorf("line %d: expected settings, each written key: value. A client.properties file goes to --command-config", node.Line)
	}
	for pair := range slices.Chunk(node.Content, 2) {
		key, value := pair[0], resolved(pair[1])
		word := strings.ToUpper(separators.Replace(strings.TrimLeft(key.Value, "-")))
		name := prefix + "_" + strings.Replace(word, "BOOTSTRAP_SERVER", "BROKER", 1)
		_, isSection := c.sections[name]
		switch {
		case c.refused[name], typedOnly[strings.ToLower(word)]:
			return fmt.Errorf("line %d: %s counts only on the command line: remove it", key.Line, key.Value)
		case c.seen[name]:
			return fmt.Errorf("line %d: %s is given twice: keep one", key.Line, key.Value)
		case isSection && (c.flags[name] == "" || value.Kind == yaml.MappingNode):
			c.seen[name] = true
			if err := c.section(name, value); err != nil {
				return err
			}
		case c.flags[name] != "":
			c.seen[name], c.values[name] = true, value
		default:
			return fmt.Errorf("line %d: %s", key.Line, c.unknown(c.sections[prefix], key.Value))
		}
	}
	return nil
}

func resolved(node *yaml.Node) *yaml.Node {
	if node.Kind == yaml.AliasNode {
		return node.Alias
	}
	return node
}

func (c *config) unknown(section, key string) string {
	if !plainName.MatchString(key) {
		return "this key is no flag's name. Check the line's colon, and the space after it"
	}
	typed := strings.TrimPrefix(section+"."+key, ".")
	known := slices.Sorted(maps.Values(c.flags))
	near := slices.DeleteFunc(slices.Clone(known), func(k string) bool { return k != key && !strings.HasSuffix(k, "."+key) })
	if len(near) == 0 {
		near = text.Near(typed, slices.AppendSeq(known, maps.Values(c.sections)))
		near = slices.DeleteFunc(near, func(k string) bool { return k == section })
	}
	if len(near) == 0 {
		return typed + " is no setting. The keys are the flags' names, and a command's own go under its name"
	}
	return fmt.Sprintf("%s is no setting. Did you mean %s?", typed, strings.Join(near[:min(3, len(near))], " or "))
}

// setFlag takes a value's text as it is written, so that 007 and no stay what they are.
func setFlag(f *pflag.Flag, node *yaml.Node) error {
	items := []*yaml.Node{node}
	if node.Kind == yaml.SequenceNode {
		items = node.Content
	}
	var values []string
	size := 0
	for _, item := range items {
		item = resolved(item)
		size += len(item.Value)
		switch {
		case item.Kind != yaml.ScalarNode, !strings.HasPrefix(item.ShortTag(), "!!"):
			return errors.New("expected a value or a list of values; put it in single quotes if it has a colon or begins with a sign")
		case size > largestConfig:
			return fmt.Errorf("its values are larger than the limit of %s", text.Bytes(largestConfig))
		case item.ShortTag() != "!!null" && item.Value != "":
			values = append(values, item.Value)
		}
	}
	// Of the flags that don't repeat, only addresses and waits are lists, with commas.
	if !mayRepeat(f) && len(values) > 1 {
		if f.Name != "broker" && f.Value.Type() != "durations" {
			return errors.New("expected one value, and not a list")
		}
		values = []string{strings.Join(values, ",")}
	}
	for _, value := range values {
		if word, ok := map[string]string{"yes": "true", "on": "true", "no": "false", "off": "false"}[strings.ToLower(value)]; ok && f.Value.Type() == "bool" {
			value = word
		}
		if err := f.Value.Set(value); err != nil && f.Value.Type() == "bool" {
			return errors.New("write true or false")
		} else if err != nil {
			return err
		}
		f.Changed = true
	}
	return nil
}
