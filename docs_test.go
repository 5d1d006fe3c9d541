package spillway_test

import (
	"io/fs"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"
)

var (
	repository  = os.DirFS(".")
	codeBlock   = regexp.MustCompile("(?s)```.*?```")
	link        = regexp.MustCompile(`\]\(([^):]+)\)`)
	mention     = regexp.MustCompile(`\b(docs/[\w/-]+\.md(?:#[\w-]+)?)`)
	heading     = regexp.MustCompile(`(?m)^#+ (.+)$`)
	punctuation = regexp.MustCompile(`[^\w -]`)
	source      = regexp.MustCompile(`^deploy/|^Makefile$|\.(go|sh)$`)
)

// The manual's links, and the code's references to it, must resolve.
func TestLinksResolve(t *testing.T) {
	err := fs.WalkDir(repository, ".", func(name string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil || entry.IsDir():
			return err
		case name == "README.md" || strings.HasPrefix(name, "docs/") && path.Ext(name) == ".md":
			for _, match := range link.FindAllStringSubmatch(codeBlock.ReplaceAllString(read(t, name), ""), -1) {
				target := match[1]
				if strings.HasPrefix(target, "#") {
					target = path.Base(name) + target
				}
				check(t, name, path.Join(path.Dir(name), target))
			}
		case source.MatchString(name):
			for _, target := range mention.FindAllString(read(t, name), -1) {
				check(t, name, target)
			}
		}
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
}

func check(t *testing.T, from, target string) {
	file, anchor, _ := strings.Cut(target, "#")
	hasAnchor := func(match []string) bool {
		return anchor == strings.ReplaceAll(punctuation.ReplaceAllString(strings.ToLower(match[1]), ""), " ", "-")
	}
	if _, err := fs.Stat(repository, file); err != nil {
		t.Errorf("%s: %v", from, err)
	} else if anchor != "" && !slices.ContainsFunc(heading.FindAllStringSubmatch(read(t, file), -1), hasAnchor) {
		t.Errorf("%s: %s has no heading for #%s", from, file, anchor)
	}
}

func read(t *testing.T, name string) string {
	data, err := fs.ReadFile(repository, name)
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}
