//go:build linux

package agent

import (
	"errors"
	"net/netip"
	"os"

	"golang.org/x/sys/unix"

	"github.com/sandpit/sandpit/internal/guest"
	"github.com/sandpit/sandpit/internal/guest/machine"
	"github.com/sandpit/sandpit/internal/guest/mux"
)

// serveNetwork takes requests from the host's address, and writes output to the
// file that is stdout. The guest does not depend on the host being there.
func (a *agent) serveNetwork(hostAddress string) error {
	host, err := netip.ParseAddr(hostAddress)
	if err != nil {
		return err
	}
	if err := machine.AllowNestedProc(); err != nil {
		return err
	}
	listener, err := listen(anyAddress, guest.Port)
	if err != nil {
		return err
	}
	a.output = newOutput(os.Stdout, roomIn(os.Stdout))
	failed := make(chan error, 1)
	go func() { failed <- listener.serve(host.As4(), a.handle) }()
	return a.supervise(failed)
}

// serveStdio takes the host's connections from stdin and stdout, which neither
// the app nor a neighbour on the network can reach. The first one is for the
// output. The guest ends when the host hangs up.
func (a *agent) serveStdio() error {
	// In a container, the init shares its limits with every other process.
	reserveThreads()
	a.children.sharesMemoryLimit = true
	link, err := openStdio()
	if err != nil {
		return err
	}
	if err := a.listenForMetadata(); err != nil {
		return err
	}
	failed := make(chan error, 1)
	go func() {
		failed <- mux.Serve(link, func(stream *mux.Stream) {
			if a.output == nil {
				a.output = newOutput(stream, func() bool { return true }) // a full stream makes its writer wait
			} else {
				go a.handle(stream)
			}
		})
	}()
	if err := a.supervise(failed); err != nil {
		return err
	}
	<-failed //nolint:errcheck // the host hangs up when it has read the exit code
	return nil
}

type stdio struct{ in, out *os.File }

// openStdio puts both in Go's poller, where waiting ties up no thread.
func openStdio() (stdio, error) {
	err := errors.Join(unix.SetNonblock(unix.Stdin, true), unix.SetNonblock(unix.Stdout, true))
	return stdio{os.NewFile(uintptr(unix.Stdin), "stdin"), os.NewFile(uintptr(unix.Stdout), "stdout")}, err
}

func (s stdio) Read(p []byte) (int, error)  { return s.in.Read(p) }
func (s stdio) Write(p []byte) (int, error) { return s.out.Write(p) }
func (s stdio) Close() error                { return errors.Join(s.in.Close(), s.out.Close()) }
