package disk

import "golang.org/x/sys/unix"

var kinds = map[uint32]Kind{
	unix.EXT4_SUPER_MAGIC: Local, unix.XFS_SUPER_MAGIC: Local, unix.BTRFS_SUPER_MAGIC: Local, unix.F2FS_SUPER_MAGIC: Local,
	unix.NFS_SUPER_MAGIC: Network, unix.CIFS_SUPER_MAGIC: Network, unix.SMB2_SUPER_MAGIC: Network, unix.CEPH_SUPER_MAGIC: Network,
	unix.TMPFS_MAGIC: Memory, unix.RAMFS_MAGIC: Memory,
	unix.OVERLAYFS_SUPER_MAGIC: Layered,
}

// MayWrite asks whether this user may write a file or folder, without writing.
func MayWrite(path string) error { return unix.Access(path, unix.W_OK) }

// Of returns the file system that a folder is on.
func Of(folder string) (Disk, error) {
	var s unix.Statfs_t
	err := unix.Statfs(folder, &s)
	return Disk{int64(s.Bavail * uint64(s.Bsize)), s.Blocks > 0, kinds[uint32(s.Type)]}, err
}
