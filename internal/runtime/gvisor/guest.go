//go:build linux

package gvisor

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandpit/sandpit/internal/cgroup"
	"github.com/sandpit/sandpit/internal/egress"
	"github.com/sandpit/sandpit/internal/guest"
	"github.com/sandpit/sandpit/internal/runsc"
	"github.com/sandpit/sandpit/internal/runtime"
	"github.com/sandpit/sandpit/internal/runtime/guestdir"
	"github.com/sandpit/sandpit/internal/runtime/initclient"
	"github.com/sandpit/sandpit/internal/runtime/manifest"
)

const (
	initTimeout   = 30 * time.Second
	exitTimeout   = 5 * time.Second
	warmUpTimeout = 250 * time.Millisecond
)

// Guest implements [runtime.Lasting].
type Guest struct {
	initclient.Client
	dir     string
	makeup  makeup
	runtime *Runtime
	sandbox *runsc.Sandbox
	gateway *egress.Gateway
	output  *outputReader

	// exceeded is set on a guest that we killed, and says why.
	exceeded atomic.Pointer[string]
	// endedUnseen marks a guest that had ended before it was adopted.
	endedUnseen bool
	// halted is set while the guest's processes are paused.
	halted      atomic.Bool
	activated   atomic.Bool
	done        chan struct{}
	exit        runtime.Exit
	releaseOnce sync.Once
}

// newGuest must be followed by awaitEnd.
func (r *Runtime) newGuest(dir string, m makeup, sandbox *runsc.Sandbox, gatewayEnd *os.File) (*Guest, error) {
	output, err := r.outputs.open(filepath.Join(dir, outputFile))
	if err != nil {
		return nil, err
	}
	gateway, err := egress.NewGateway(gatewayEnd, r.network, output.notify)
	if err != nil {
		output.close()
		return nil, err
	}
	g := &Guest{dir: dir, makeup: m, runtime: r, sandbox: sandbox, gateway: gateway, output: output, done: make(chan struct{})}
	g.Connect = func(ctx context.Context) (initclient.Conn, error) { return gateway.DialGuest(ctx, guest.Port) }
	return g, nil
}

func (g *Guest) awaitEnd() {
	defer close(g.done)
	defer g.runtime.valve.Add(g, g.killFor)()
	select {
	case <-g.sandbox.Done():
	case <-g.output.exited:
		select { // it ends by itself once the app's last replies are out
		case <-g.sandbox.Done():
		case <-time.After(exitTimeout):
			g.sandbox.Kill()
		}
	}
	g.gateway.Close()
	code, exited := g.output.finish()
	const killed = 128 + int(unix.SIGKILL)
	group := cgroup.Load(guestdir.CgroupRecord(g.dir))
	switch words := g.sandbox.LastWords(); {
	case g.exceeded.Load() != nil:
		g.exit = runtime.Exit{Code: killed, Exceeded: *g.exceeded.Load()}
	case group.RanOutOfMemory() && (!exited || code == killed), code == killed && g.output.justRanOutOfMemory():
		g.exit = runtime.Exit{Code: killed, Exceeded: fmt.Sprintf("it ran out of memory, of which it may use %d MiB", g.makeup.MemoryMiB)}
	case exited:
		g.exit.Code = code
	case group.RanOutOfTasks():
		g.exit = runtime.Exit{Code: killed, Exceeded: fmt.Sprintf("it had more than %d processes and threads", runtime.MaxTasks)}
	case words != "":
		g.exit.Err = fmt.Errorf("the guest's kernel failed: %s", words)
	case g.endedUnseen:
		g.exit.Err = runtime.ErrLost
	default:
		g.exit.Err = errors.New("the guest's kernel was killed, perhaps because this machine ran out of memory")
	}
}

func (g *Guest) killFor(reason string) {
	g.exceeded.Store(&reason)
	g.sandbox.Kill()
}

// ID implements [runtime.Lasting].
func (g *Guest) ID() string { return filepath.Base(g.dir) }

// Leave implements [runtime.Lasting].
func (g *Guest) Leave() {
	g.halted.Store(true) // as far as this runtime's disk valve is concerned
	g.releaseOnce.Do(func() {
		g.gateway.Close()
		g.output.close()
	})
}

// MemoryBytes implements [runtime.Measurable].
func (g *Guest) MemoryBytes() int64 { return g.sandbox.MemoryBytes() }

// Done implements [runtime.Guest].
func (g *Guest) Done() <-chan struct{} { return g.done }

// Exit implements [runtime.Guest].
func (g *Guest) Exit() runtime.Exit { return g.exit }

// Freeze implements [runtime.Savable].
func (g *Guest) Freeze(ctx context.Context) error {
	g.warmUp(ctx)
	// Guest code runs in other processes than the kernel's, so it is paused
	// first. The kernel is stopped too, because it polls even when paused.
	g.halted.Store(true)
	if err := g.sandbox.Pause(ctx); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, warmUpTimeout)
	defer cancel()
	_ = g.sandbox.Prefault(ctx) // without it the guest is only slower
	return g.sandbox.Signal(unix.SIGSTOP)
}

// Activate implements [runtime.Guest].
func (g *Guest) Activate(ctx context.Context, attachment runtime.Attachment) error {
	if g.activated.Swap(true) {
		return errors.New("the guest is already in use")
	}
	g.runtime.diskValve.Add(g.layer())
	g.output.start(attachment.Print)
	g.gateway.Open(attachment.Metadata, attachment.Egress)
	if g.endedUnseen {
		g.awaitEnd()
	}
	if !g.halted.Swap(false) {
		return nil
	}
	if err := g.sandbox.Signal(unix.SIGCONT); err != nil {
		return err
	}
	return g.sandbox.Resume(ctx)
}

// Snapshot implements [runtime.Savable].
func (g *Guest) Snapshot(ctx context.Context, dir string) error {
	_ = g.Flush(ctx) // or every clone would print those lines again
	// gVisor can only save a network that is at rest. If packets arrive meanwhile,
	// the restored guest may never handle another; with a connection half open,
	// the restore hangs. So our own connections are cut, since stalled ones keep
	// probing, and the gateway brings the link to rest.
	_ = g.HangUp(ctx) // an init that does not answer only adds to that risk
	if err := os.WriteFile(filepath.Join(g.dir, pausedFile), nil, 0o600); err != nil {
		return err
	}
	if err := g.sandbox.Pause(ctx); err != nil {
		return err
	}
	g.halted.Store(true)
	err := g.sandbox.ShutDoor(ctx)
	if err == nil {
		g.gateway.Hold(ctx)
		err = g.sandbox.Checkpoint(ctx, dir)
	}
	if err == nil {
		err = manifest.Write(&g.runtime.checksums, dir, runsc.SnapshotFiles, g.makeup)
	}
	if err != nil && ctx.Err() == nil {
		if err := g.Continue(ctx); err != nil {
			return fmt.Errorf("%w: %s", err, g.sandbox.LastWords())
		}
	}
	return err
}

// Doze implements [runtime.Savable].
func (g *Guest) Doze(ctx context.Context) error {
	g.gateway.Cut(ctx)
	return g.sandbox.Signal(unix.SIGSTOP)
}

// Continue implements [runtime.Savable].
func (g *Guest) Continue(ctx context.Context) error {
	g.gateway.Release()
	if err := errors.Join(g.sandbox.Signal(unix.SIGCONT), g.sandbox.OpenDoor(ctx), g.sandbox.Resume(ctx)); err != nil {
		return err
	}
	g.halted.Store(false)
	return os.Remove(filepath.Join(g.dir, pausedFile))
}

// Stop implements [runtime.Guest].
func (g *Guest) Stop() {
	if g.activated.Load() && !g.halted.Load() {
		_ = g.Flush(context.Background()) // at worst a line is lost
	}
	g.release()
}

func (g *Guest) release() {
	g.releaseOnce.Do(func() {
		if g.endedUnseen && !g.activated.Swap(true) {
			g.awaitEnd()
		}
		g.sandbox.Kill()
		<-g.done
		g.output.close()
		_ = guestdir.Remove(g.dir) // the next Tidy or Clear tries again, and reports it
	})
}

// awaitInit waits until the guest's init answers.
func (g *Guest) awaitInit(ctx context.Context, patience time.Duration) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	for {
		err := g.Flush(ctx)
		if err == nil {
			return nil
		}
		select {
		case <-time.After(2 * time.Millisecond):
		case <-ctx.Done():
			return fmt.Errorf("the guest's init did not answer: %w", err)
		case <-g.done:
			return fmt.Errorf("the guest's init did not start: %w", g.exit.Err)
		}
	}
}

// Dial implements [runtime.Guest].
func (g *Guest) Dial(ctx context.Context, port uint16) (net.Conn, error) {
	if port == guest.Port || port == guest.MetadataPort {
		return nil, runtime.ErrRefused
	}
	conn, err := g.sandbox.Dial(ctx, port)
	if errors.Is(err, runsc.ErrRefused) {
		err = runtime.ErrRefused
	}
	return conn, err
}

// warmUp has a restored kernel fault in the code that a launch will need. It
// dials port 0, on which nothing can listen, so the app notices nothing.
func (g *Guest) warmUp(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, warmUpTimeout)
	defer cancel()
	_ = g.sandbox.Settle(ctx)
	_, _ = g.Dial(ctx, 0)
}
