package database_test

import (
	"io/fs"
	"path"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/spillway/spillway/internal/database"
	"github.com/spillway/spillway/migrations"
)

func TestReadSchema(t *testing.T) {
	files := fstest.MapFS{"db/0001_a.sql": {Data: []byte("A;\r\n")}, "db/0002_b.sql": {Data: []byte("B;\n")}}
	if schema, err := database.ReadSchema(files, "db"); err != nil || !slices.Equal(schema, database.Schema{"A;\n", "B;\n"}) {
		t.Fatalf("got %q, %v", schema, err)
	}
	files["db/0004_d.sql"] = &fstest.MapFile{}
	if _, err := database.ReadSchema(files, "db"); err == nil || !strings.Contains(err.Error(), "db/0003_") {
		t.Fatalf("got %v, want the number that is missing", err)
	}
}

func TestEveryDatabaseHasTheSameMigrations(t *testing.T) {
	paths, err := fs.Glob(migrations.Files, "*/*.sql")
	if err != nil || len(paths) == 0 {
		t.Fatalf("found %q, %v", paths, err)
	}
	names := map[string][]string{}
	for _, p := range paths {
		names[path.Dir(p)] = append(names[path.Dir(p)], path.Base(p))
	}
	for folder, own := range names {
		if !slices.Equal(own, names["sqlite"]) {
			t.Errorf("%s has %q, but sqlite has %q", folder, own, names["sqlite"])
		}
	}
}
