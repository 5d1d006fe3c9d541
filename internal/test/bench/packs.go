package main

import (
	"context"
	"errors"
	"fmt"
	"math"
	"os"
	"runtime"
	"slices"

	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/database"
	"github.com/spillway/spillway/internal/store"
)

// scanSpill reads all records through the store, some of one partition at a time.
func scanSpill(ctx context.Context, address string, each func([]spillway.Record)) error {
	st, err := openStore(ctx, address)
	if err != nil {
		return err
	}
	defer st.Close()
	spill, err := store.Of(st).Spill(ctx, "")
	if err != nil {
		return err
	}
	if !spill.Layout.Packed {
		return fmt.Errorf("the spill has %s, and should have packs", spill.Layout)
	}
	snap, err := spill.Snapshot(ctx)
	if err != nil {
		return err
	}
	for _, p := range snap.Partitions {
		for left := store.All; left.From < left.To; {
			page, err := spill.Scan(ctx, p.ID, left)
			if err != nil {
				return err
			}
			each(page.Rows)
			left.From = page.To
		}
	}
	return nil
}

// checkPacks is checkTable for a packed spill.
func checkPacks(ctx context.Context, address string, t task) error {
	c := newTally(t.Orders, true)
	if err := scanSpill(ctx, address, func(records []spillway.Record) {
		for i := range records {
			c.add(records[i].Value)
		}
	}); err != nil {
		return err
	}
	return c.check(t.Want)
}

// compressRecords makes packs of records in memory, on all cores, and keeps none.
func compressRecords(ctx context.Context, j job, begin func()) error {
	var pages [][]spillway.Record
	if err := scanSpill(ctx, j.Store, func(records []spillway.Record) { pages = append(pages, records) }); err != nil {
		return err
	}
	runtime.GC()
	begin()
	return inParallel(len(pages), runtime.NumCPU(), func(i int) error {
		store.PackedBytes(pages[i])
		return nil
	})
}

// rewritePacks takes a drain's packs out of the store, and writes them back from memory, with no states, checkpoints or ledger.
func rewritePacks(ctx context.Context, j job, begin func()) error {
	st, err := openStore(ctx, j.Store)
	if err != nil {
		return err
	}
	defer st.Close()
	db := store.Of(st).DB()
	packs, err := database.Get(ctx, db.Read, func(c *database.Conn) ([]database.PackRow, error) {
		var r database.PackRow
		return database.List(c, "SELECT part, first_offset, end_offset, records, bytes, earliest, latest, checksum, length, data FROM spillway_packs ORDER BY part, first_offset", nil,
			[]any{&r.Part, &r.From, &r.To, &r.Records, &r.Bytes, &r.Earliest, &r.Latest, &r.Checksum, &r.Length, &r.Data}, func() database.PackRow { return r })
	})
	if err != nil {
		return err
	}
	// Neither leaves free pages, which would be cheaper to fill than new ones.
	emptying := []string{"DELETE FROM spillway_packs", "VACUUM", "PRAGMA wal_checkpoint(TRUNCATE)"}
	if isPostgres(j.Store) {
		emptying = []string{"TRUNCATE spillway_packs", "CHECKPOINT"}
	}
	if err := execute(ctx, j.Store, emptying...); err != nil {
		return err
	}
	commits := slices.Collect(slices.Chunk(packs, j.PacksPerCommit))
	runtime.GC()
	begin()
	return inParallel(len(commits), j.Connections, func(i int) error {
		return db.Write(ctx, func(c *database.Conn) error { return c.CopyPacks(commits[i]) })
	})
}

// rewritingPacks is W for packs.
func (b *bench) rewritingPacks(at func() place, connections int) runner {
	return func(ctx context.Context, t task) (sample, error) {
		if err := b.countPacksPerCommit(ctx, t); err != nil {
			return sample{}, err
		}
		if _, err := b.stage(ctx, at(), t.untimed()); err != nil {
			return sample{}, err
		}
		s, err := b.child(ctx, job{Kind: "rewrite", Task: t, Store: at().store, Connections: connections, PacksPerCommit: b.packsPerCommit})
		if err != nil {
			return s, err
		}
		return s, checkPacks(ctx, at().store, t)
	}
}

// countPacksPerCommit asks PostgreSQL, whose rows name the transaction that wrote them.
func (b *bench) countPacksPerCommit(ctx context.Context, t task) error {
	if b.packsPerCommit > 0 {
		return nil
	}
	if _, err := b.stage(ctx, b.near(), t.untimed()); err != nil {
		return err
	}
	mean, err := queryNumber(ctx, b.near().store, "SELECT count(*)::float8 / count(DISTINCT xmin::text) FROM spillway_packs")
	if err == nil {
		b.packsPerCommit = int(math.Ceil(mean))
		note("the drain commits %.1f packs at a time, so W commits %d", mean, b.packsPerCommit)
	}
	return err
}

// withRoom adds to a drain's figures the size of its store, and that of its topic.
func (b *bench) withRoom(at func() place, drain runner) runner {
	return func(ctx context.Context, t task) (sample, error) {
		s, err := drain(ctx, t)
		if err != nil {
			return s, err
		}
		stored, errStore := storeSize(ctx, at().store)
		s.Room += stored
		s.Topic, err = b.topicSize(ctx, t.data)
		return s, errors.Join(err, errStore)
	}
}

// storeSize counts every table with its indexes, or SQLite's whole file. Neither database's log is counted.
func storeSize(ctx context.Context, address string) (int64, error) {
	if isPostgres(address) {
		size, err := queryNumber(ctx, address, "SELECT sum(pg_total_relation_size(relid))::float8 FROM pg_stat_user_tables")
		return int64(size), err
	}
	if err := execute(ctx, address, "PRAGMA wal_checkpoint(TRUNCATE)"); err != nil {
		return 0, err
	}
	file, err := os.Stat(address)
	if err != nil {
		return 0, err
	}
	return file.Size(), nil
}

func (b *bench) topicSize(ctx context.Context, d data) (size int64, err error) {
	err = b.withAdmin(func(admin *kadm.Client) error {
		brokers, err := admin.DescribeAllLogDirs(ctx, nil)
		for _, dirs := range brokers {
			dirs.EachPartition(func(p kadm.DescribedLogDirPartition) {
				if p.Topic == d.topic() {
					size += p.Size
				}
			})
		}
		return err
	})
	if err == nil && size == 0 {
		err = fmt.Errorf("the broker gives no size for topic %s", d.topic())
	}
	return size, err
}

func execute(ctx context.Context, address string, statements ...string) error {
	db, err := openSQL(address)
	if err != nil {
		return err
	}
	defer db.Close()
	for _, statement := range statements {
		if _, err := db.ExecContext(ctx, statement); err != nil {
			return fmt.Errorf("%s: %w", statement, err)
		}
	}
	return nil
}

func queryNumber(ctx context.Context, address, query string) (n float64, err error) {
	db, err := openSQL(address)
	if err != nil {
		return 0, err
	}
	defer db.Close()
	err = db.QueryRowContext(ctx, query).Scan(&n)
	return n, err
}
