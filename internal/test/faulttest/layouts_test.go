//go:build unix

package faulttest

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/cespare/xxhash/v2"
	"github.com/klauspost/compress/s2"
)

const inRows, inPacks, inFolder, inS3 = "rows", "packs", "folder", "s3"

var layoutNames = []string{inRows, inPacks, inFolder, inS3}

// layout is how a world's spill keeps its records.
type layout struct {
	// flags and env lead Spillway to it.
	flags, env []string
	// list returns the paths of the objects, and read one of them, or nil. Both are nil where packs have no place.
	list func() []string
	read func(path string) []byte
	s3   *bucket
}

func (w *world) newLayout(name string) layout {
	if name == inRows {
		return layout{}
	}
	w.history.Packing = &Packing{Puts: map[string][]string{}}
	switch name {
	case inPacks:
		return layout{flags: []string{"--pack"}}
	case inS3:
		return w.newBucket()
	}
	dir := w.t.TempDir()
	return layout{
		flags: []string{"--pack-to", dir},
		list: func() []string {
			paths, err := filepath.Glob(filepath.Join(dir, "*", "*"))
			must(w.t, err)
			return paths
		},
		read: func(path string) []byte {
			data, _ := os.ReadFile(path) // It may just have been pruned.
			return data
		},
	}
}

// packRow is a row of spillway_packs.
type packRow struct {
	ID
	end, count, checksum, length, at int64
	object, data                     string
}

func (w *world) packRows() (found []packRow) {
	w.t.Helper()
	w.retry(func() error {
		rows, err := w.store.db.Query(`SELECT p.number, k.first_offset, k.end_offset, k.records, k.checksum, k.length, k.object_at, coalesce(k.object, ''), k.data
			FROM spillway_packs k JOIN spillway_partitions p ON p.id = k.part ORDER BY 1, 2`)
		if err != nil {
			return err
		}
		defer rows.Close()
		for found = nil; rows.Next(); {
			var r packRow
			var data []byte
			if err := rows.Scan(&r.Partition, &r.Offset, &r.end, &r.count, &r.checksum, &r.length, &r.at, &r.object, &data); err != nil {
				return err
			}
			r.data = string(data)
			found = append(found, r)
		}
		return rows.Err()
	})
	return found
}

// audit reads each pack from where it is kept, with none of Spillway's code. Processes may run meanwhile.
// Of a row that it has read before, it only sees that the object is still there.
func (w *world) audit() {
	w.t.Helper()
	if w.history.Packing == nil {
		return
	}
	var a Audit
	if w.kafka != nil {
		a.Group = w.broker.offsets()
	}
	if b := w.layout.s3; b != nil {
		b.deleting.Lock()
		defer b.deleting.Unlock()
	}
	rows, paths := w.packRows(), map[string]string{}
	if w.layout.list != nil {
		for _, path := range w.layout.list() {
			paths[filepath.Base(path)] = path
		}
	}
	for _, row := range rows {
		p := Pack{ID: row.ID, End: row.end, Count: row.count}
		var err error
		if p.Records, err = w.readPack(row, paths[row.object]); err != nil {
			p.Unreadable = err.Error()
		}
		a.Packs = append(a.Packs, p)
	}
	if slices.ContainsFunc(a.Packs, func(p Pack) bool { return p.Unreadable != "" }) { // A folder's pruning cannot be held back.
		still := w.packRows()
		a.Packs = slices.DeleteFunc(a.Packs, func(p Pack) bool {
			return p.Unreadable != "" && !slices.ContainsFunc(still, func(r packRow) bool { return r.ID == p.ID })
		})
	}
	a.At = time.Now()
	w.history.Packing.Audits = append(w.history.Packing.Audits, a)
}

func (w *world) readPack(row packRow, path string) (records map[int64]Record, err error) {
	data := []byte(row.data)
	switch {
	case w.layout.read != nil && path == "":
		return nil, fmt.Errorf("there is no object %q", row.object)
	case w.decoded[row] != nil:
		return w.decoded[row], nil
	case w.layout.read != nil:
		data = w.layout.read(path)
		data = data[min(row.at, int64(len(data))):min(row.at+row.length, int64(len(data)))]
	}
	if int64(len(data)) != row.length || int64(xxhash.Sum64(data)) != row.checksum {
		return nil, errors.New("its bytes are not those that its row describes")
	}
	w.decoded[row], err = decodePack(data)
	return w.decoded[row], err
}

// decodePack follows the format's description in internal/store/pack.
func decodePack(data []byte) (map[int64]Record, error) {
	raw, err := s2.Decode(nil, bytes.TrimPrefix(data, []byte("SWP1")))
	number := func(from *bytes.Buffer) int {
		n, errRead := binary.ReadUvarint(from)
		err = errors.Join(err, errRead)
		return int(n)
	}
	field := func(from *bytes.Buffer) string { return string(from.Next(max(0, number(from)-1))) }
	in, records, offset := bytes.NewBuffer(raw), map[int64]Record{}, 0
	for left := number(in); left > 0 && err == nil; left-- {
		offset += number(in)
		number(in) // Its time.
		content := bytes.NewBuffer(in.Next(number(in)))
		records[int64(offset)] = Record{Key: field(content), Value: field(content)}
	}
	if err != nil {
		return nil, err
	}
	return records, nil
}

// stateNames are by the codes in spillway_blocks, as the view spillway_records has them.
var stateNames = [16]string{1: "unclaimed", "released", "pending", "held", "delivered", "degraded", "filtered", "duplicate", "superseded", "dead", "discarded", "forwarded"}

// readCells stands in for the view, which has no record of a packed spill.
func (w *world) readCells() (map[ID]string, error) {
	rows, err := w.store.db.Query(`SELECT p.number, b.block, b.states FROM spillway_blocks b JOIN spillway_partitions p ON p.id = b.part`)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	states := map[ID]string{}
	for rows.Next() {
		var partition int32
		var block int64
		var cells []byte
		if err := rows.Scan(&partition, &block, &cells); err != nil {
			return nil, err
		}
		for i, cell := range cells {
			if cell != 0 {
				states[ID{partition, block*1024 + int64(i)}] = stateNames[cell&15]
			}
		}
	}
	return states, rows.Err()
}

// purge reads all packs afresh, has the spill purged, and notes what is left. One that is not settled stays, and the checker says why.
func (w *world) purge() {
	w.t.Helper()
	h := &w.history
	clear(w.decoded)
	w.audit()
	if h.Ledger.States["delivered"]+h.Ledger.States["released"] != h.Ledger.Staged {
		return
	}
	if w.layout.list != nil {
		used := map[string]bool{}
		for row := range w.decoded {
			used[row.object] = true
		}
		w.orphans = len(w.layout.list()) - len(used)
	}
	w.until("a purge that succeeds", func() bool {
		out, err := w.command("purge", "--yes").CombinedOutput()
		if err != nil { // A killed process may still count as running, and the catch-up group's broker may be away.
			w.t.Logf("purge: %v\n%s", err, out)
			time.Sleep(lease)
		}
		return err == nil
	})
	if w.layout.list != nil {
		h.Packing.Left = w.layout.list()
	}
	for _, table := range []string{"spillway_packs", "spillway_blocks", "spillway_purged_folders"} {
		var n int
		if w.query("SELECT count(*) FROM "+table, &n); n > 0 {
			h.Packing.Left = append(h.Packing.Left, table)
		}
	}
}
