//go:build linux

package runsc

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/sandpit/sandpit/internal/runtime/gvisor/sentry/abi"
	"github.com/sandpit/sandpit/internal/runtime/host/process"
	"github.com/sandpit/sandpit/internal/runtime/layers"
)

// ErrGone says that a sentry's process has ended.
var ErrGone = process.ErrGone

// Sentry is a running gVisor process.
type Sentry struct {
	Control
	*process.Process
	dir           string
	forwardSocket *os.File
}

// Find opens a sentry that any process booted in dir. It returns ErrGone if there is none.
func Find(dir string) (*Sentry, error) {
	found, err := process.Find(dir)
	if err != nil {
		return nil, err
	}
	forwardSocket, err := found.File(abi.ForwardHostFD, "forwarding socket")
	if err != nil {
		found.Detach()
		return nil, err
	}
	return newSentry(dir, found, forwardSocket), nil
}

// Ended stands for the sentry of dir, once Find has returned ErrGone.
func Ended(dir string) *Sentry { return newSentry(dir, process.Ended(), nil) }

// newSentry takes over forwardSocket.
func newSentry(dir string, p *process.Process, forwardSocket *os.File) *Sentry {
	go func() {
		<-p.Done()
		forwardSocket.Close()
	}()
	return &Sentry{Control{Socket: filepath.Join(dir, controlFile)}, p, dir, forwardSocket}
}

// GatewayEnd returns a copy of [BootOptions.GatewayEnd].
func (s *Sentry) GatewayEnd() (*os.File, error) { return s.File(abi.GatewayEndFD, "link") }

// ErrorLog returns the start of gVisor's own error output.
func (s *Sentry) ErrorLog() string {
	file, err := os.Open(filepath.Join(s.dir, logFile))
	if err != nil {
		return ""
	}
	defer file.Close()
	text := make([]byte, 1024)
	n, _ := file.Read(text)
	return strings.TrimSpace(string(text[:n]))
}

// MemoryBytes returns what the sentry alone holds: gVisor's own memory and the guest's, but
// not the files that it shares with others. It is zero once it has ended.
func (s *Sentry) MemoryBytes() int64 {
	bytes := s.AnonymousBytes()
	if bytes == 0 {
		return 0
	}

	// The guest's memory is in files that are opened before any of its connections.
	const firstFDs = 48 + 1 + layers.MaxLayers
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
