package sqlite

import (
	"context"
	"errors"
	"io/fs"
	"path/filepath"

	"github.com/spillway/spillway/internal/database"
	"github.com/spillway/spillway/internal/database/disk"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/source"
)

var _ database.Examiner = (*adapter)(nil)

// Examine asks the system about the file and its folder, and writes to neither.
func (a *adapter) Examine(context.Context, bool) []source.Check {
	folder := filepath.Dir(a.path)
	rights := source.Check{Name: "Rights", Result: source.Passed, Detail: "this user may write the file and its folder"}
	for _, path := range []string{folder, a.path} {
		if err := disk.MayWrite(path); errors.Is(err, errors.ErrUnsupported) {
			rights.Result, rights.Detail = source.Unchecked, "on this system only a write would tell"
		} else if err != nil && !errors.Is(err, fs.ErrNotExist) {
			rights.Result, rights.Detail = source.Failed, "this user may not write "+text.Safe(path+": "+err.Error())
			rights.Fix = "Give --store a file in a folder that it may write; the store keeps three more files there"
		}
	}
	d, err := disk.Of(folder)
	if err != nil {
		return []source.Check{rights, {Name: "Disk", Result: source.Unchecked, Detail: text.Safe(err.Error())}}
	}
	room := d.CheckRoom("The store needs more room than the backlog has uncompressed. Make room, or give --store a file on another disk")
	const fix = "Give --store a database, or a file on a local disk that lasts"
	durability := d.CheckDurability("commit", fix)
	switch d.Kind {
	case disk.Network:
		durability.Result, durability.Detail, durability.Fix = source.Failed, "the folder is on a network file system, where SQLite's locks do not hold", fix
	case "":
		durability.Fix = "Make sure that the folder is on a local disk that lasts"
	}
	return []source.Check{rights, room, durability}
}
