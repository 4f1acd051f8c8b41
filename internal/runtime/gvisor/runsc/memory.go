//go:build linux

package runsc

import (
	"fmt"
	"os"
	"strings"
	"syscall"
)

// MemoryBytes returns what the sentry alone holds: gVisor's own memory and the guest's, but
// not the files that it shares with others. It is zero once it has ended.
func (s *Sentry) MemoryBytes() int64 {
	bytes := s.AnonymousBytes()
	if bytes == 0 {
		return 0
	}

	// The guest's memory is in files that are opened before any of its connections.
	const firstFDs = 48
	for fd := range firstFDs {
		path := s.Path(fmt.Sprint("fd/", fd))
		var stat syscall.Stat_t
		if target, _ := os.Readlink(path); strings.HasPrefix(target, "/memfd:") && syscall.Stat(path, &stat) == nil {
			bytes += stat.Blocks * 512
		}
	}
	if s.HasEnded() { // its id may be another's by now
		return 0
	}
	return bytes
}
