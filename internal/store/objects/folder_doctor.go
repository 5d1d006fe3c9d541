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

// nearest is the parent of a directory that does not exist yet, since Make would create it there.
func (d directory) nearest() string {
	if _, err := os.Stat(string(d)); errors.Is(err, fs.ErrNotExist) {
		return filepath.Dir(string(d))
	}
	return string(d)
}

func (d directory) Durability(context.Context) source.Check {
	on, err := disk.Of(d.nearest())
	if err != nil {
		return source.Check{Name: "Durability", Result: source.Unchecked, Detail: text.Safe(err.Error())}
	}
	return on.CheckDurability("object", "Give --pack-to a bucket, or a folder on a disk that lasts")
}

func (d directory) Examine(ctx context.Context) []source.Check {
	folder := d.nearest()
	rights := source.Check{Name: "Rights", Result: source.Passed, Detail: "this user may write, list and delete files in the folder"}
	if folder != string(d) {
		rights.Detail = "there is no such folder on this machine yet, and this user may create it"
	}
	if err := probeFolder(folder); err != nil {
		rights.Result, rights.Detail = source.Failed, "this user cannot keep files in "+text.Safe(folder+": "+text.WithoutPath(err).Error())
		rights.Fix = "Create or mount it, run as a user who may write there, or give --pack-to another folder"
	}
	on, err := disk.Of(folder)
	if err != nil {
		return []source.Check{rights, d.Durability(ctx)}
	}
	return []source.Check{rights, on.CheckRoom("Make room, or give --pack-to a folder on another disk"), d.Durability(ctx)}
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
