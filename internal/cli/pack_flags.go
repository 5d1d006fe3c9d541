package cli

import (
	"context"
	"fmt"
	"path/filepath"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"github.com/spillway/spillway/internal/errkind"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/internal/store/objects"
	"github.com/spillway/spillway/source"
	"github.com/spillway/spillway/staging"
)

// durabilityLimit bounds how long a drain waits for what can only be a warning.
const durabilityLimit = 5 * time.Second

func addPackFlags(f *pflag.FlagSet, pack *bool, packTo *string) {
	f.BoolVar(pack, "pack", false, "keep a new spill's records in compressed packs: faster and smaller, but hidden from SQL")
	f.StringVar(packTo, "pack-to", "", "keep the packs at this `ADDRESS`, s3://BUCKET/PREFIX or a folder, and only the ledger in the store; implies --pack")
	markShared(f, "pack", "pack-to")
}

// settlePackFlags makes --pack and --pack-to agree. One that is on the command line overrides one that is not.
func (op *opener) settlePackFlags(pack *bool, packTo *string) error {
	s := op.settings
	*packTo = strings.TrimSpace(*packTo)
	switch {
	case *packTo == "" && s.typed["pack-to"] && !s.typed["pack"]: // As an unset variable gives.
		return errkind.Usage("--pack-to is empty: give it s3://BUCKET/PREFIX or a folder. For packs in the database, add --pack")
	case *packTo == "":
	case *pack || !s.given("pack") || s.typed["pack-to"] && !s.typed["pack"]:
		*pack = true
	case s.typed["pack"] && !s.typed["pack-to"]:
		*packTo = ""
		op.out.notify("--pack=false overrides the setting pack-to.")
	default:
		return errkind.Usage("--pack-to keeps packs, and --pack=false asks for rows: leave one out")
	}
	return nil
}

// settleLayout returns the layout that a drain will use. A flag that differs from its spill's is refused. A mere
// setting is for new spills, since it also reaches every command that is suggested for the others.
func (op *opener) settleLayout(ctx context.Context, st *staging.Store, flags *drainFlags) (store.Layout, error) {
	s := op.settings
	packing, err := store.Of(st).Packing(ctx, flags.Pack, flags.PackTo)
	if err != nil {
		return store.Layout{}, err
	}
	sp, err := packing.Spill(ctx, s.drainName())
	if err != nil { // The drain makes it, or says what is wrong.
		op.sayWhichFolder(ctx, st, flags.PackTo)
		return packing.Layout(), nil
	}
	wantsRows := s.given("pack") && !flags.Pack
	switch differs := sp.CheckLayout(); {
	case wantsRows && sp.Layout.Packed && s.typed["pack"]:
		return sp.Layout, errkind.Usage("spill %s has %s, and cannot change to %s: leave --pack=false out to go on with it, or name a new one with --spill", sp.Name, sp.Layout, store.Layout{})
	case differs != nil && s.typed["pack-to"] && flags.PackTo != "":
		return sp.Layout, differs
	case differs != nil || wantsRows && sp.Layout.Packed:
		flags.Pack, flags.PackTo = flags.Pack && s.typed["pack"], ""
		if sp.Layout.Packed || !flags.Pack { // Otherwise the drain refuses --pack.
			op.out.notify(fmt.Sprintf("Spill %s has %s, and keeps that. The settings pack and pack-to count only for a new spill.", sp.Name, sp.Layout))
		}
	}
	return sp.Layout, nil
}

// sayWhichFolder tells what a relative --pack-to stands for.
func (op *opener) sayWhichFolder(ctx context.Context, st *staging.Store, packTo string) {
	if place, err := store.Of(st).OpenPlace(ctx, packTo); err == nil && !filepath.IsAbs(packTo) && filepath.IsAbs(place.Address()) {
		op.out.notify("--pack-to is " + place.URL("") + ". A spill remembers that path, so every command on it must find the folder there.")
	}
}

// warnIfPacksMayNotLast is the warning of checkStoreLasts for a place.
func (op *opener) warnIfPacksMayNotLast(ctx context.Context, st *staging.Store, packTo string) error {
	if packTo == "" {
		return nil
	}
	place, err := store.Of(st).OpenPlace(ctx, packTo)
	if err != nil {
		return err
	}
	limited, cancel := context.WithTimeout(ctx, durabilityLimit)
	defer cancel()
	switch check := place.Durability(limited); {
	case ctx.Err() != nil || check.Result == source.Passed:
	case check.Result == source.Unchecked:
		op.out.notifyOnce("It is not known whether " + place.URL("") + " keeps the claimed records: " + objects.Finding(check) + ".")
	default:
		op.out.notifyOnce(place.URL("") + " may not keep the claimed records: " + objects.Finding(check) + ".")
	}
	return nil
}
