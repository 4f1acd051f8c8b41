//go:build linux

package main

import (
	"io/fs"
	"path/filepath"
	"strings"
	"syscall"
)

// diskMiB is the space of the files under root whose paths have text. A file with several links counts once.
func diskMiB(root, text string) (total float64) {
	counted := map[uint64]bool{}
	_ = filepath.WalkDir(root, func(path string, _ fs.DirEntry, _ error) error { // a file that has gone takes no space
		var stat syscall.Stat_t
		if strings.Contains(path, text) && syscall.Lstat(path, &stat) == nil && !counted[stat.Ino] {
			counted[stat.Ino], total = true, total+float64(stat.Blocks)/2048
		}
		return nil
	})
	return total
}
