package disk

import "golang.org/x/sys/unix"

// MayWrite asks whether this user may write a file or folder, without writing.
func MayWrite(path string) error { return unix.Access(path, unix.W_OK) }

// Of returns the file system that a folder is on.
func Of(folder string) (Disk, error) {
	var s unix.Statfs_t
	err := unix.Statfs(folder, &s)
	d := Disk{int64(s.Bavail * uint64(s.Bsize)), s.Blocks > 0, Network}
	if s.Flags&unix.MNT_LOCAL != 0 {
		d.Kind = Local
	}
	return d, err
}
