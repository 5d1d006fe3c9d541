package storetest

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/database"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/migrations"
	"github.com/spillway/spillway/staging"
)

func readingCreatesNothing(t *testing.T, open Opener) {
	s := open.Open(t)
	spills, err := s.Spills(t.Context())
	check(t, err)
	want(t, "spills", len(spills), 0)
	_, err = s.Ledger(t.Context(), "")
	wantError(t, err, staging.ErrNoSpill, s.Location(), "spillway drain")
	_, err = store.Of(s).Create(t.Context(), "bad\x00name", "", "")
	wantError(t, err, nil, "cannot name a spill")
	exists, err := store.Of(s).DB().Exists(t.Context())
	check(t, err)
	want(t, "the tables exist", exists, false)

	Pending(t, open.Open(t), "later")
	spills, err = s.Spills(t.Context())
	check(t, err)
	want(t, "spills that another process has created since", spills, []string{"later"})
}

func concurrentFirstWrites(t *testing.T, open Opener) {
	uuids := make([]string, 4)
	var writers []func()
	for i := range uuids {
		s := store.Of(open.Open(t))
		writers = append(writers, func() {
			sp, err := s.Create(t.Context(), "spill", "group", "")
			if err == nil {
				uuids[i] = sp.UUID
				_, err = sp.AddPartitions(t.Context(), []spillway.Partition{{Topic: "orders"}, {Topic: "orders", Number: int32(i + 1)}})
			}
			assert.NoError(t, err)
		})
	}
	together(writers...)
	want(t, "distinct UUIDs", len(slices.Compact(uuids)), 1)
	s := store.Of(open.Open(t))
	want(t, "partitions", count(t, s, "spillway_partitions"), 5)
	want(t, "versions", count(t, s, "spillway_store"), 1)
}

func namingASpill(t *testing.T, open Opener) {
	s := open.Open(t)
	first := Pending(t, s, "order-service")
	again, err := store.Of(s).Create(t.Context(), "order-service", "another group", "elsewhere:9092")
	check(t, err)
	want(t, "the spill, created again", again, first)
	require.NotEqual(t, Pending(t, s, "BILLING").ID, Pending(t, s, "billing").ID, "two names that differ in case are one spill")
	_, err = s.Ledger(t.Context(), "")
	wantError(t, err, store.ErrWhichSpill, "billing", "order-service", "--spill")
	_, err = s.Ledger(t.Context(), "order-servce")
	wantError(t, err, staging.ErrNoSpill, "Did you mean --spill order-service?")
}

func newerRelease(t *testing.T, open Opener) {
	s := Pending(t, open.Open(t), "spill", Orders(0, 0, 3)...).Store()
	Exec(t, s, "UPDATE spillway_store SET version = 999")
	_, err := open(t.Context())
	wantError(t, err, nil, "format 999", "newer")
	_, err = s.Create(t.Context(), "other", "", "")
	wantError(t, err, nil, "format 999", "newer")
	want(t, "spills", count(t, s, "spillway_spills"), 1)
	want(t, "rows with the newer version", count(t, s, "spillway_store WHERE version = 999"), 1)
}

func migration(t *testing.T, open Opener) {
	sp := Pending(t, open.Open(t), "spill", Orders(0, 0, 3)...)
	db := sp.Store().DB()
	schema, err := database.ReadSchema(migrations.Files, db.Dialect().Name)
	check(t, err)
	const next = "-- A comment.\nALTER TABLE spillway_spills ADD COLUMN note text;\n\nUPDATE spillway_spills SET note = 'kept?';\n"

	wantError(t, db.Migrate(t.Context(), append(slices.Clip(schema), next+"UPDATE nowhere SET n = 1;\n")), nil, "nowhere")
	version, err := db.Version(t.Context(), schema)
	check(t, err)
	want(t, "the version after a migration failed", version, len(schema))

	newer := append(slices.Clip(schema), next)
	migrate := func() {
		assert.NoError(t, db.Migrate(t.Context(), newer))
	}
	together(migrate, migrate)
	want(t, "migrated rows", count(t, sp.Store(), "spillway_spills WHERE note LIKE 'kept_'"), 1)
	WantLedger(t, sp, Counts{spillway.Pending: 3})
	_, err = open(t.Context())
	wantError(t, err, nil, fmt.Sprintf("format %d", len(newer)))
}

func sizeAndReclaim(t *testing.T, open Opener) {
	records, noise := Orders(0, 0, 2000), rand.NewChaCha8([32]byte{})
	for i := range records {
		records[i].Value = make([]byte, 400)
		Must(noise.Read(records[i].Value))
	}
	sp := Pending(t, open.Open(t), "spill", records...)
	s := sp.Store()
	full, err := s.DB().Size(t.Context())
	check(t, err)
	check(t, sp.Remove(t.Context(), func(*store.Snapshot) (any, error) { return map[string]string{"spill": "spill"}, nil }))
	want(t, "deleted records", Must(s.DeletePurged(t.Context(), func(int64, int64) {})), 2000)
	if sp.Layout.PackTo != "" {
		require.Less(t, full, int64(800_000), "the database holds more than the ledger")
		require.Greater(t, Must(s.ClearPurged(t.Context(), false)).Bytes, int64(800_000))
		return
	}
	Eventually(t, "the store has shrunk", func() bool { // A database keeps rows that a running transaction might see.
		check(t, s.DB().Reclaim(t.Context()))
		size, err := s.DB().Size(t.Context())
		check(t, err)
		return size > 0 && size < full-300_000
	})
}
