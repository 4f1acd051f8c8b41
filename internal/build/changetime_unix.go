//go:build unix

package build

import (
	"io/fs"
	"syscall"

	continuity "github.com/containerd/continuity/fs"
)

// changeTime is in nanoseconds. Tools can set a file's modification time, but not its change time.
func changeTime(info fs.FileInfo) int64 {
	changed := continuity.StatCtime(info.Sys().(*syscall.Stat_t))
	return changed.Nano()
}
