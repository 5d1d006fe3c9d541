package testserver

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
)

// postgresFolder holds one server's data and log. PostgreSQL refuses to run as root, so another user may own it.
type postgresFolder struct {
	*scratch
	programs string
	asOwner  func(*exec.Cmd)
}

// newPostgresFolder returns a folder that the caller closes, also after an error.
func newPostgresFolder() (f postgresFolder, err error) {
	if f.programs, err = findPostgres(); err != nil {
		return f, err
	}
	if f.scratch, err = newScratch("", "postgres"); err != nil {
		return f, err
	}
	f.asOwner, err = unprivileged(f.path)
	return f, err
}

func (f postgresFolder) data() string { return filepath.Join(f.path, "data") }

// command runs one of PostgreSQL's programs on the data.
func (f postgresFolder) command(ctx context.Context, name string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, filepath.Join(f.programs, name), append(args, "-D", f.data())...)
	cmd.Dir = f.path
	f.asOwner(cmd)
	return cmd
}

// initialize copies the data that initdb has made once, which takes a fraction of the time.
func (f postgresFolder) initialize(ctx context.Context) error {
	installed, err := os.Stat(filepath.Join(f.programs, "initdb"))
	if err != nil {
		return err
	}
	flags := postgresInitFlags + " --auth=scram-sha-256 --pwfile=password --username=" + postgresUser
	key := sha256.Sum256(fmt.Append(nil, f.programs, installed.ModTime().Unix(), flags, postgresPassword))
	initialized, err := cached(fmt.Sprintf("storage/postgres-%.6x", key), func(work string) error {
		password := filepath.Join(f.path, "password")
		if err := os.WriteFile(password, []byte(postgresPassword), 0o600); err != nil {
			return err
		}
		if _, err := unprivileged(password); err != nil {
			return err
		}
		if _, err := run(f.command(ctx, "initdb", strings.Fields(flags)...)); err != nil {
			return err
		}
		return errors.Join(os.CopyFS(filepath.Join(work, "out"), os.DirFS(f.data())), os.RemoveAll(f.data()))
	})
	if err != nil {
		return err
	}
	if err := errors.Join(os.Mkdir(f.data(), 0o700), os.CopyFS(f.data(), os.DirFS(initialized))); err != nil {
		return err
	}
	return filepath.WalkDir(f.data(), func(path string, _ fs.DirEntry, err error) error {
		if err == nil {
			_, err = unprivileged(path)
		}
		return err
	})
}

// findPostgres returns the folder of the server's programs. Debian keeps them off PATH.
func findPostgres() (string, error) {
	if initdb, err := exec.LookPath("initdb"); err == nil {
		if initdb, err = filepath.EvalSymlinks(initdb); err == nil {
			return filepath.Dir(initdb), nil
		}
	}
	if found, _ := filepath.Glob("/usr/lib/postgresql/[1-9][0-9]/bin/initdb"); len(found) > 0 {
		return filepath.Dir(slices.Max(found)), nil
	}
	return "", errors.New("initdb is neither on PATH nor in /usr/lib/postgresql/*/bin; " +
		"install PostgreSQL 13 or later (apt-get install postgresql, or brew install postgresql)")
}
