// Package disk tells of the file system that a folder is on: its free room, and whether what it holds will last.
package disk

import (
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/source"
)

// littleRoom is about what a few million small records take.
const littleRoom = 1 << 30

// Disk is a file system.
type Disk struct {
	Free int64
	// Sized is false for a file system that tells no size, and so no free room.
	Sized bool
	// Kind is empty where the system does not say.
	Kind Kind
}

// Kind is where a file system keeps its files.
type Kind string

// The kinds of file system. A container's own is layered.
const (
	Local   Kind = "local"
	Network Kind = "network"
	Memory  Kind = "memory"
	Layered Kind = "layered"
)

// CheckRoom warns, with a fix, if little is free.
func (d Disk) CheckRoom(fix string) source.Check {
	check := source.Check{Name: "Free disk", Result: source.Passed, Detail: text.Bytes(d.Free)}
	if !d.Sized {
		check.Result, check.Detail = source.Unchecked, "the file system does not tell"
	} else if d.Free < littleRoom {
		check.Result, check.Fix = source.Warning, fix
	}
	return check
}

// CheckDurability warns, with a fix, if files may vanish. written is what its user flushes, such as "commit".
func (d Disk) CheckDurability(written, fix string) source.Check {
	check := source.Check{Name: "Durability", Result: source.Warning, Fix: fix}
	switch d.Kind {
	case Local:
		check.Result, check.Detail, check.Fix = source.Passed, "the folder is on a local disk, and each "+written+" is flushed", ""
	case Network:
		check.Result, check.Detail, check.Fix = source.Passed, "the folder is on a network file system, and each "+written+" is flushed", ""
	case Memory:
		check.Detail = "the folder is in memory, so a restart of the machine loses what was claimed"
	case Layered:
		check.Detail = "the folder is in a container's own file system, and may vanish with it"
	default:
		check.Result, check.Detail, check.Fix = source.Unchecked, "the kind of file system is not known", "Make sure that the folder is on a disk that lasts"
	}
	return check
}
