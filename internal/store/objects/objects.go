// Package objects is where a spill keeps its packs when they are not in the database: a folder, or an object store.
package objects

import (
	"context"
	"errors"
	"strings"

	"github.com/spillway/spillway/source"
)

// ErrMissing is in the chain of the error for an object that its place is known not to have.
var ErrMissing = errors.New("the object is missing")

// FolderPrefix begins the name of each spill's folder.
const FolderPrefix = "spillway-"

// Place keeps objects, which never change. An object's name is "folder/file", and each spill has a folder of its own.
//
// An error names the place and the next step. One that may pass has [source.ErrUnavailable]
// in its chain, and the caller tries again. A Place is safe for concurrent use.
type Place interface {
	// Address leads to the same place from any process, whatever its settings. It holds no secret.
	Address() string
	// URL names an object or a folder for people.
	URL(name string) string
	// Make prepares a folder for its first object.
	Make(ctx context.Context, folder string) error
	// Put returns once the object is durable. It may be repeated, with the same bytes.
	Put(ctx context.Context, name string, data []byte) error
	// Get returns length bytes of an object from a position on, or fewer if the object ends before.
	Get(ctx context.Context, name string, at, length int64) ([]byte, error)
	// Delete deletes those of the objects that exist.
	Delete(ctx context.Context, names []string) error
	// Clear deletes a folder with all that is in it, and returns how many objects that was, and their bytes.
	Clear(ctx context.Context, folder string) (count, bytes int64, err error)
	// Examine tells doctor whether this user may keep packs here, and whether they would last. It deletes its probe, or names it.
	Examine(ctx context.Context) []source.Check
	// Durability is the check of Examine that says whether packs would last. It writes nothing.
	Durability(ctx context.Context) source.Check
}

// Finding returns what a check found, and its fix, without the last full stop.
func Finding(c source.Check) string {
	return strings.TrimSuffix(strings.TrimSuffix(c.Detail, ".")+". "+strings.TrimSuffix(c.Fix, "."), ". ")
}

// Opener returns the place at an address. It creates nothing.
type Opener func(ctx context.Context, address string) (Place, error)
