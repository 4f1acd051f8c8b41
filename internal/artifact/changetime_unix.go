//go:build unix

package artifact

import (
	"io/fs"
	"syscall"

	continuity "github.com/containerd/continuity/fs"
)

// ChangeTime is in nanoseconds. Tools can set a file's modification time, but not its change time.
func ChangeTime(info fs.FileInfo) int64 {
	changed := continuity.StatCtime(info.Sys().(*syscall.Stat_t))
	return changed.Nano()
}
