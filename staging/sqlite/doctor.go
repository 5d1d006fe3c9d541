package sqlite

import (
	"context"
	"errors"
	"io/fs"
	"path/filepath"

	"github.com/spillway/spillway/internal/database"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/source"
)

// littleRoom is about what a few million small records take.
const littleRoom = 1 << 30

var _ database.Examiner = (*adapter)(nil)

// disk is the file system that a folder is on.
type disk struct {
	free int64
	// sized is false for a file system that tells no size, and so no free room.
	sized bool
	// kind is empty where the system does not say.
	kind diskKind
}

type diskKind string

const (
	localDisk   diskKind = "local"
	networkDisk diskKind = "network"
	memoryDisk  diskKind = "memory"
	layeredDisk diskKind = "layered"
)

// Examine asks the system about the file and its folder, and writes to neither.
func (a *adapter) Examine(context.Context, bool) []source.Check {
	folder := filepath.Dir(a.path)
	rights := source.Check{Name: "Rights", Result: source.Passed, Detail: "this user may write the file and its folder"}
	for _, path := range []string{folder, a.path} {
		if err := mayWrite(path); errors.Is(err, errors.ErrUnsupported) {
			rights.Result, rights.Detail = source.Unchecked, "on this system only a write would tell"
		} else if err != nil && !errors.Is(err, fs.ErrNotExist) {
			rights.Result, rights.Detail = source.Failed, "this user may not write "+text.Safe(path+": "+err.Error())
			rights.Fix = "Give --store a file in a folder that it may write; the store keeps three more files there"
		}
	}
	d, err := diskOf(folder)
	if err != nil {
		return []source.Check{rights, {Name: "Disk", Result: source.Unchecked, Detail: text.Safe(err.Error())}}
	}
	return []source.Check{rights, d.checkRoom(), d.checkKind()}
}

func (d disk) checkRoom() source.Check {
	check := source.Check{Name: "Free disk", Result: source.Passed, Detail: text.Bytes(d.free)}
	if !d.sized {
		check.Result, check.Detail = source.Unchecked, "the file system does not tell"
	} else if d.free < littleRoom {
		check.Result, check.Fix = source.Warning, "The store needs more room than the backlog has uncompressed. Make room, or give --store a file on another disk"
	}
	return check
}

func (d disk) checkKind() source.Check {
	check := source.Check{Name: "Durability", Result: source.Failed, Fix: "Give --store a database, or a file on a local disk that lasts"}
	switch d.kind {
	case localDisk:
		check.Result, check.Detail, check.Fix = source.Passed, "the folder is on a local disk, and each commit is flushed", ""
	case networkDisk:
		check.Detail = "the folder is on a network file system, where SQLite's locks do not hold"
	case memoryDisk:
		check.Result, check.Detail = source.Warning, "the folder is in memory, so a restart of the machine loses what was claimed"
	case layeredDisk:
		check.Result, check.Detail = source.Warning, "the folder is in a container's own file system, and may vanish with it"
	default:
		check.Result, check.Detail, check.Fix = source.Unchecked, "the kind of file system is not known", "Make sure that the folder is on a local disk that lasts"
	}
	return check
}
