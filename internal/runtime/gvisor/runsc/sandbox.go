//go:build linux

package runsc

import (
	"os"
	"path/filepath"
	"strings"

	"github.com/sandpit/sandpit/internal/runtime/gvisor/sentry/abi"
	"github.com/sandpit/sandpit/internal/runtime/host/process"
)

// ErrGone says that a sandbox's process has ended.
var ErrGone = process.ErrGone

// Sandbox is a running gVisor kernel.
type Sandbox struct {
	Control
	*process.Process
	dir      string
	doorbell *os.File
}

// Find picks up a sandbox that any process booted in dir. It returns ErrGone if there is none.
func Find(dir string) (*Sandbox, error) {
	found, err := process.Find(dir)
	if err != nil {
		return nil, err
	}
	doorbell, err := found.File(abi.DoorbellFD, "doorbell")
	if err != nil {
		found.Forget()
		return nil, err
	}
	return newSandbox(dir, found, doorbell), nil
}

// Ended stands for the sandbox of dir, once Find has returned ErrGone.
func Ended(dir string) *Sandbox { return newSandbox(dir, process.Ended(), nil) }

// newSandbox takes over the doorbell.
func newSandbox(dir string, p *process.Process, doorbell *os.File) *Sandbox {
	go func() {
		<-p.Done()
		doorbell.Close()
	}()
	return &Sandbox{Control{Socket: filepath.Join(dir, controlFile)}, p, dir, doorbell}
}

// GatewayEnd returns a copy of [BootOptions.GatewayEnd].
func (s *Sandbox) GatewayEnd() (*os.File, error) { return s.File(abi.GatewayEndFD, "link") }

// LastWords returns the start of what gVisor itself has complained of.
func (s *Sandbox) LastWords() string {
	file, err := os.Open(filepath.Join(s.dir, logFile))
	if err != nil {
		return ""
	}
	defer file.Close()
	text := make([]byte, 1024)
	n, _ := file.Read(text)
	return strings.TrimSpace(string(text[:n]))
}
