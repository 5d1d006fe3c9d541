package sqlite

import "golang.org/x/sys/unix"

func mayWrite(path string) error { return unix.Access(path, unix.W_OK) }

func diskOf(folder string) (disk, error) {
	var s unix.Statfs_t
	err := unix.Statfs(folder, &s)
	d := disk{int64(s.Bavail * uint64(s.Bsize)), s.Blocks > 0, networkDisk}
	if s.Flags&unix.MNT_LOCAL != 0 {
		d.kind = localDisk
	}
	return d, err
}
