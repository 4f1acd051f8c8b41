//go:build linux

package runsc

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"sync/atomic"

	specs "github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"github.com/sandpit/sandpit/internal/runtime/gvisor/sentry/abi"
	"github.com/sandpit/sandpit/internal/runtime/host/cgroup"
	"github.com/sandpit/sandpit/internal/runtime/host/process"
	"github.com/sandpit/sandpit/internal/runtime/host/userns"
)

const (
	controlFile = "control.sock"
	logFile     = "gvisor.log"
	// highFD is above those that gVisor picks by number. Passing it sizes the table of descriptors at once.
	// Growing that later, with several threads, waits some 10 ms for the host's kernel.
	highFD = 300
)

// BootOptions describe a sentry. The caller still owns the files after Boot.
type BootOptions struct {
	// Program is sandpit-runsc. It is passed open because root's sentries run as nobody, who may not be able to reach its path.
	Program *os.File
	// Dir is an empty directory for the sentry's own files.
	Dir  string
	Spec *specs.Spec
	// Disks are EROFS images: the root, then one for each such mount in Spec.
	Disks []string
	// Chain, unless empty, has the files of the layered snapshot that it will restore, open for reading only.
	Chain []*os.File
	// CopyPages keeps it from sharing that snapshot's pages.
	CopyPages bool
	// Hot are the blocks of memory that it copies at once.
	Hot []uint64
	// Filter, unless nil, keeps Program's system call filter from one sentry to the next.
	Filter *FilterCache
	// DiskBytes bounds what the guest can write over its root.
	DiskBytes   int64
	MemoryBytes int64
	CPUs        int
	// Output is a regular file, opened for appending, that takes the guest's stdout and stderr.
	Output *os.File
	// GatewayEnd is the far end of the guest's link. The sentry only keeps it open, so
	// that the link outlives us and [Sentry.GatewayEnd] can fetch it.
	GatewayEnd *os.File
	// Group bounds the sentry and all of its helper processes.
	Group *cgroup.Group
}

// Boot starts a sentry that waits for AttachLink, and then Start or Restore. It runs in
// namespaces of its own with an empty root, and outlives this process.
func Boot(ctx context.Context, options BootOptions) (_ *Sentry, failure error) {
	var ours process.Files
	defer ours.Close()
	ready, readyWriter, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer ready.Close()

	sentryEnd, forwardSocket, err := process.SocketPair(unix.SOCK_SEQPACKET)
	if err != nil {
		return nil, errors.Join(err, readyWriter.Close())
	}
	defer func() {
		if failure != nil {
			forwardSocket.Close()
		}
	}()

	in := func(name string) string { return filepath.Join(options.Dir, name) }
	null := ours.Add(os.Open(os.DevNull))
	log := ours.Add(os.OpenFile(in(logFile), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600))
	files := []*os.File{
		abi.StdinFD:         null,
		abi.StdoutFD:        log,
		abi.StderrFD:        log,
		abi.ProgramFD:       options.Program,
		abi.GatewayEndFD:    options.GatewayEnd,
		abi.ForwardHostFD:   forwardSocket,
		abi.ForwardSentryFD: ours.Add(sentryEnd, nil),
		abi.SpecFD:          ours.Add(specFile(options.Dir, options.Spec)),
		abi.ControlFD:       ours.Add(bindControl(in(controlFile))),
		abi.ReadyFD:         ours.Add(readyWriter, nil),
		abi.GuestStdinFD:    null,
		abi.GuestStdoutFD:   options.Output,
		abi.GuestStderrFD:   options.Output,
		abi.ScratchFD:       ours.Add(process.UnnamedFile(options.Dir)),
	}
	for _, disk := range options.Disks {
		files = append(files, ours.Add(os.Open(disk)))
	}
	if ours.Err != nil {
		return nil, ours.Err
	}
	files = append(files, options.Chain...)
	files = append(files, make([]*os.File, highFD-len(files))...)
	files = append(files, null)

	// If we die before it is recorded, the sentry ends when it reports ready to no one.
	started, err := process.Start(process.Options{Dir: options.Dir, Program: options.Program, Args: arguments(options), Files: files, Group: options.Group})
	if errors.Is(err, process.ErrRefused) {
		return nil, userns.ExplainNamespaceFailure(fmt.Errorf("starting gVisor: %w", err))
	} else if err != nil {
		return nil, fmt.Errorf("starting gVisor: %w %s", err, Ended(options.Dir).ErrorLog())
	}
	sentry := newSentry(options.Dir, started, forwardSocket)
	readyWriter.Close()
	defer context.AfterFunc(ctx, func() { ready.Close() })()
	message, err := io.ReadAll(ready)
	if err != nil || len(message) == 0 {
		sentry.Kill()
		if ctx.Err() != nil {
			return nil, context.Cause(ctx)
		}
		return nil, userns.ExplainNamespaceFailure(fmt.Errorf("gVisor did not start: %s", sentry.ErrorLog()))
	}
	options.Filter.store(message[1:])
	return sentry, nil
}

// FilterCache holds a compiled system call filter, since compiling it would take a fifth of a launch. The zero value is ready for concurrent use.
type FilterCache struct{ filter atomic.Pointer[abi.Filter] }

func (c *FilterCache) store(encoded []byte) {
	var filter abi.Filter
	if c != nil && json.Unmarshal(encoded, &filter) == nil {
		c.filter.Store(&filter)
	}
}

// Load returns an empty filter until a sentry has compiled one.
func (c *FilterCache) Load() abi.Filter {
	if c == nil || c.filter.Load() == nil {
		return abi.Filter{}
	}
	return *c.filter.Load()
}

func arguments(options BootOptions) []string {
	settings, _ := json.Marshal(abi.Settings{ // it cannot fail
		MemoryBytes: options.MemoryBytes, CPUs: options.CPUs, DiskBytes: options.DiskBytes, Disks: len(options.Disks),
		ChainFiles: len(options.Chain), CopyPages: options.CopyPages, Hot: options.Hot, Filter: options.Filter.Load(),
	})
	return []string{"sandpit-runsc", abi.Command, options.Dir, string(settings)}
}

func specFile(dir string, spec *specs.Spec) (*os.File, error) {
	file, err := process.UnnamedFile(dir)
	if err != nil {
		return file, err
	}
	return file, json.NewEncoder(file).Encode(spec) // gVisor rewinds it
}

// bindControl makes the socket on which the sentry will listen.
func bindControl(path string) (*os.File, error) {
	fd, err := unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(fd), path), withShortPath(path, func(addr *net.UnixAddr) error {
		return unix.Bind(fd, &unix.SockaddrUnix{Name: addr.Name})
	})
}
