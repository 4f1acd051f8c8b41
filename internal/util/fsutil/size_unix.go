//go:build unix

package fsutil

import (
	"io/fs"
	"syscall"
)

func spaceOf(info fs.FileInfo, counted map[uint64]bool) int64 {
	const blockBytes = 512
	stat := info.Sys().(*syscall.Stat_t)
	if stat.Nlink > 1 && !info.IsDir() {
		if counted[stat.Ino] {
			return 0
		}
		counted[stat.Ino] = true
	}
	return stat.Blocks * blockBytes
}

// Available returns how many more bytes this user can store in dir's file system.
func Available(dir string) (int64, error) {
	var stat syscall.Statfs_t
	err := syscall.Statfs(dir, &stat)
	return int64(stat.Bavail * uint64(stat.Bsize)), err
}
