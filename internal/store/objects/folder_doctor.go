package objects

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/spillway/spillway/internal/database/disk"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/source"
)

// Examine looks at the parent of a directory that does not exist yet, since Make would create it there.
func (d directory) Examine(context.Context) []source.Check {
	folder := string(d)
	rights := source.Check{Name: "Rights", Result: source.Passed, Detail: "this user may write, list and delete files in the folder"}
	if _, err := os.Stat(folder); errors.Is(err, fs.ErrNotExist) {
		folder = filepath.Dir(folder)
		rights.Detail = "there is no such folder on this machine yet, and this user may create it"
	}
	if err := probeFolder(folder); err != nil {
		rights.Result, rights.Detail = source.Failed, "this user cannot keep files in "+text.Safe(folder+": "+text.WithoutPath(err).Error())
		rights.Fix = "Create or mount it, run as a user who may write there, or give --pack-to another folder"
	}
	on, err := disk.Of(folder)
	if err != nil {
		return []source.Check{rights, {Name: "Durability", Result: source.Unchecked, Detail: text.Safe(err.Error())}}
	}
	return []source.Check{
		rights, on.CheckRoom("Make room, or give --pack-to a folder on another disk"),
		on.CheckDurability("object", "Give --pack-to a bucket, or a folder on a disk that lasts"),
	}
}

// probeFolder writes a file as Put does, and deletes it.
func probeFolder(folder string) error {
	file, err := os.CreateTemp(folder, FolderPrefix+"doctor-")
	if err != nil {
		return err
	}
	_, err = file.WriteString("spillway doctor wrote this, and it can be deleted\n")
	return cmp.Or(err, file.Sync(), file.Close(), os.Remove(file.Name()), syncFolder(folder))
}
