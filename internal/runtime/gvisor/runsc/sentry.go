//go:build linux

package runsc

import (
	"os"
	"path/filepath"
	"strings"

	"github.com/sandpit/sandpit/internal/runtime/gvisor/sentry/abi"
	"github.com/sandpit/sandpit/internal/runtime/host/process"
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
