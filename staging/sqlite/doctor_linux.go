package sqlite

import "golang.org/x/sys/unix"

var diskKinds = map[uint32]diskKind{
	unix.EXT4_SUPER_MAGIC: localDisk, unix.XFS_SUPER_MAGIC: localDisk, unix.BTRFS_SUPER_MAGIC: localDisk, unix.F2FS_SUPER_MAGIC: localDisk,
	unix.NFS_SUPER_MAGIC: networkDisk, unix.CIFS_SUPER_MAGIC: networkDisk, unix.SMB2_SUPER_MAGIC: networkDisk, unix.CEPH_SUPER_MAGIC: networkDisk,
	unix.TMPFS_MAGIC: memoryDisk, unix.RAMFS_MAGIC: memoryDisk,
	unix.OVERLAYFS_SUPER_MAGIC: layeredDisk,
}

func mayWrite(path string) error { return unix.Access(path, unix.W_OK) }

func diskOf(folder string) (disk, error) {
	var s unix.Statfs_t
	err := unix.Statfs(folder, &s)
	return disk{int64(s.Bavail * uint64(s.Bsize)), s.Blocks > 0, diskKinds[uint32(s.Type)]}, err
}
