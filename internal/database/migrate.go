package database

import (
	"context"
	"fmt"
	"io/fs"
	"strings"
)

// Schema is a database's migrations, in order. Its length is its version.
type Schema []string

// ReadSchema returns the migrations in a database's folder.
func ReadSchema(files fs.FS, database string) (Schema, error) {
	names, err := fs.Glob(files, database+"/*.sql")
	if err != nil {
		return nil, err
	}
	var schema Schema
	for i, name := range names {
		if want := fmt.Sprintf("%s/%04d_", database, i+1); !strings.HasPrefix(name, want) {
			return nil, fmt.Errorf("migration %s is out of sequence: its name should begin with %s", name, want)
		}
		b, err := fs.ReadFile(files, name)
		if err != nil {
			return nil, err
		}
		schema = append(schema, strings.ReplaceAll(string(b), "\r\n", "\n"))
	}
	return schema, nil
}

// Version returns the store's version, or 0 where there is no store. It changes
// nothing, and fails at once if the database is away or the store is too new.
func (db *DB) Version(ctx context.Context, schema Schema) (int, error) {
	if exists, err := db.Exists(ctx); err != nil || !exists {
		return 0, db.Explain(err)
	}
	return Get(ctx, db.Read, func(c *Conn) (int, error) { return c.version(schema) })
}

type examining struct{}

// WhileExamining returns a context in which [DB.Migrate] does nothing, so that
// a store that an older release wrote can be opened without changing it.
func WhileExamining(ctx context.Context) context.Context {
	return context.WithValue(ctx, examining{}, true)
}

// Migrate creates the store or brings it up to date: all or nothing, or with
// [Dialect.Applied] in steps that the next try takes up.
func (db *DB) Migrate(ctx context.Context, schema Schema) error {
	if ctx.Value(examining{}) != nil {
		return nil
	}
	if version, err := db.Version(ctx, schema); err != nil || version == len(schema) {
		return err
	}
	if err := db.Prepare(ctx); err != nil {
		return db.Explain(err)
	}
	return db.Write(ctx, func(c *Conn) error {
		if c.dialect.UnlockSchema != "" {
			defer execOrClose(ctx, c.Raw, c.dialect.UnlockSchema)
		}
		if c.dialect.LockSchema != "" {
			if _, err := c.Exec(c.dialect.LockSchema); err != nil {
				return err
			}
		}
		version, err := c.version(schema)
		if err != nil || version == len(schema) {
			return err
		}
		stamp := "UPDATE spillway_store SET version = %d"
		if version == 0 {
			stamp = "INSERT INTO spillway_store (version) VALUES (%d)"
		}
		script := strings.Join(schema[version:], "\n") + "\n" + fmt.Sprintf(stamp, len(schema))
		if c.dialect.Applied == nil {
			_, err := c.exec(script)
			return err
		}
		for statement := range strings.SplitSeq(script, ";\n") {
			if strings.TrimSpace(statement) == "" {
				continue
			}
			if _, err := c.exec(statement); err != nil && !c.dialect.Applied(err) {
				return err
			}
		}
		return nil
	})
}

func (c *Conn) version(schema Schema) (int, error) {
	var tables, version int
	if _, err := c.Row(c.dialect.HasStore, nil, &tables); err != nil || tables == 0 {
		return 0, err
	}
	if _, err := c.Row("SELECT version FROM spillway_store", nil, &version); err != nil {
		return 0, err
	}
	if version > len(schema) {
		return 0, fmt.Errorf("store %s has format %d, from a newer Spillway; this one knows formats up to %d, and has left it untouched. Use the newer release",
			c.db.Location(), version, len(schema))
	}
	return version, nil
}
