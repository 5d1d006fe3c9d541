// Package store is the mechanics of a store, the same on every database: staged
// rows, the state of each record, dead letters, leases and the audit trail.
// Package staging is its public face.
//
// A record's content is in a row or in a pack, as its spill's [Layout] says, and never changes.
// A record's state is one byte in a block of 1,024
// offsets, and changes only in a [Tx], under the lock of its partition's row,
// together with that row's counters. So the ledger always adds up.
package store

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/google/uuid"

	"github.com/spillway/spillway/internal/database"
	"github.com/spillway/spillway/internal/errkind"
	"github.com/spillway/spillway/internal/store/pack"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/migrations"
)

// ErrNoSpill is in the chain of the error for a spill, or a store, that does not exist.
var ErrNoSpill = errors.New("no such spill")

// ErrWhichSpill is in the chain of the error for a store with several spills, where none was named.
var ErrWhichSpill = errors.New("several spills")

// Store is an open store. It is safe for concurrent use. All that changes in it
// is behind a pointer, so a copy is the same store and shares its locks.
type Store struct {
	db      *database.DB
	schema  database.Schema
	command string
	serials *serials
	// protectTurn is held by [Store.TakeProtectTurn].
	protectTurn *sync.Mutex
	// layout is that of new spills: see [Store.Packing].
	layout Layout
	places *places
	packs  *pack.Cache
}

// Open connects to a store, and migrates one that an older release wrote. It
// creates nothing: the first [Store.Create] does.
func Open(ctx context.Context, adapter database.Adapter) (*Store, error) {
	s := &Store{db: &database.DB{Adapter: adapter}, serials: new(serials), protectTurn: new(sync.Mutex), places: newPlaces(), packs: pack.NewCache()}
	if err := s.open(ctx); err != nil {
		_ = s.db.Close()
		return nil, err
	}
	return s, nil
}

func (s *Store) open(ctx context.Context) (err error) {
	if s.schema, err = database.ReadSchema(migrations.Files, s.db.Dialect().Name); err != nil {
		return err
	}
	version, err := s.db.Version(ctx, s.schema)
	if err != nil || version == 0 || version == len(s.schema) {
		return err
	}
	return s.db.Migrate(ctx, s.schema)
}

// DB returns the database that the store is in.
func (s *Store) DB() *database.DB { return s.db }

// SetCommand sets what the audit trail gives as the command, before the first use. It must hold no secret.
func (s *Store) SetCommand(line string) { s.command = text.Safe(line) }

// WithCommand returns the same store, whose audit events give another command.
func (s *Store) WithCommand(line string) *Store {
	other := *s
	other.SetCommand(line)
	return &other
}

// Spill is one named piece of work in a store. Its fields never change.
type Spill struct {
	store *Store
	db    spillDB
	ID    int64
	Name  string
	UUID  string
	// Group is empty for a plain copy.
	Group string
	// Address is the broker's, without secrets.
	Address string
	// Imported is empty for a spill that is drained. See [Settings.Imported].
	Imported string
	Layout   Layout
}

// NameFor returns the name of the spill for a drain: the one given, or else its
// group, or else its topics, in whatever order and however often they were given.
func NameFor(given, group string, topics []string) string {
	return cmp.Or(given, group, strings.Join(slices.Compact(slices.Sorted(slices.Values(topics))), "+"))
}

// Store returns the store that the spill is in.
func (s *Spill) Store() *Store { return s.store }

// Spills returns the spills in order of name; none where the store does not exist yet.
func (s *Store) Spills(ctx context.Context) ([]*Spill, error) {
	if exists, err := s.db.Exists(ctx); err == nil && !exists {
		return nil, nil
	}
	return database.Get(ctx, s.db.Read, func(c *database.Conn) ([]*Spill, error) {
		var row Spill
		var settings []byte
		return database.List(c, "SELECT id, name, uuid, group_name, address, settings FROM spillway_spills ORDER BY name", nil,
			[]any{&row.ID, &row.Name, &row.UUID, &row.Group, &row.Address, &settings}, func() *Spill {
				spill := s.bind(row)
				var fixed Settings
				_ = json.Unmarshal(settings, &fixed) // The spill's first snapshot reports damage, and the other spills stay usable.
				spill.Imported, spill.Layout = fixed.Imported, fixed.Layout
				return spill
			})
	})
}

// Spill returns the spill of that name; or, without a name, the store's only one.
func (s *Store) Spill(ctx context.Context, name string) (*Spill, error) {
	spills, err := s.Spills(ctx)
	if err != nil {
		return nil, err
	}
	var names []string
	for _, spill := range spills {
		if spill.Name == name || name == "" && len(spills) == 1 {
			return spill, nil
		}
		names = append(names, text.Safe(spill.Name))
	}
	where := s.db.Location()
	switch near := text.Near(name, names); {
	case len(names) == 0:
		return nil, errkind.Errorf(ErrNoSpill, "store %s holds no spill. Check --store, or stage a backlog first with: spillway drain -b BROKER -g GROUP", where)
	case name == "":
		return nil, errkind.Errorf(ErrWhichSpill, "store %s holds %s. Name one with --spill", where, text.List(names, 10))
	case len(near) > 0:
		return nil, errkind.Errorf(ErrNoSpill, "store %s has no spill %s. Did you mean --spill %s?", where, text.Safe(name), near[0])
	default:
		return nil, errkind.Errorf(ErrNoSpill, "store %s has no spill %s. It holds %s: name one with --spill", where, text.Safe(name), text.List(names, 10))
	}
}

// Create returns the spill of that name, and first creates it, and the store,
// if need be. A spill that exists keeps its own group, address and layout.
func (s *Store) Create(ctx context.Context, name, group, address string) (*Spill, error) {
	return s.create(ctx, name, group, address, Settings{Layout: s.layout})
}

func (s *Store) create(ctx context.Context, name, group, address string, settings Settings) (*Spill, error) {
	if name == "" || len(name) > 255 || text.Safe(name) != name {
		return nil, fmt.Errorf("%q cannot name a spill: give --spill a name of 1 to 255 printable characters", name)
	}
	id, mayExist := uuid.NewString(), false
	if settings.Layout.PackTo != "" {
		if spill, err := s.Spill(ctx, name); !errors.Is(err, ErrNoSpill) {
			return spill, err
		}
		defer func() {
			if !mayExist {
				s.dropFolder(ctx, id)
			}
		}()
		if err := s.makeFolder(ctx, id); err != nil {
			return nil, err
		}
	}
	if err := s.db.Migrate(ctx, s.schema); err != nil {
		return nil, err
	}
	table := database.Table{
		Name: "spillway_spills", Keys: []string{"name"}, Keep: true,
		Columns: []string{"uuid", "group_name", "address", "created_at", "settings"},
	}
	mayExist = true
	if err := s.db.Write(ctx, func(c *database.Conn) error {
		return c.Insert(table, [][]any{{name, id, group, address, database.Now{}, toJSON(settings)}})
	}); err != nil {
		return nil, err
	}
	spill, err := s.Spill(ctx, name)
	mayExist = err != nil || spill.UUID == id // Otherwise another process was first.
	return spill, err
}
