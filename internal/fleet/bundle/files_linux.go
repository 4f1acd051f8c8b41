package bundle

import (
	"io/fs"
	"os"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/sandpit/sandpit/internal/util/fsutil"
)

func extents(file *os.File, _ int64, each func(offset, length int64) error) error {
	return fsutil.Extents(file, each)
}

// wipe turns a part of a file back into a hole.
func wipe(file *os.File, offset, length int64) error {
	return os.NewSyscallError("fallocate", unix.Fallocate(int(file.Fd()), unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, offset, length))
}

func hasOtherLinks(info fs.FileInfo) bool { return info.Sys().(*syscall.Stat_t).Nlink > 1 }
