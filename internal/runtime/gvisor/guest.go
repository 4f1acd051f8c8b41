//go:build linux

package gvisor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandpit/sandpit/internal/egress"
	"github.com/sandpit/sandpit/internal/egress/rules"
	"github.com/sandpit/sandpit/internal/guest"
	"github.com/sandpit/sandpit/internal/runtime"
	"github.com/sandpit/sandpit/internal/runtime/gvisor/runsc"
	"github.com/sandpit/sandpit/internal/runtime/host/cgroup"
	"github.com/sandpit/sandpit/internal/runtime/host/guestdir"
	"github.com/sandpit/sandpit/internal/runtime/host/pressure"
	"github.com/sandpit/sandpit/internal/runtime/initclient"
	"github.com/sandpit/sandpit/internal/util/bounded"
)

const (
	initTimeout   = 30 * time.Second
	exitTimeout   = 5 * time.Second
	warmUpTimeout = 250 * time.Millisecond
)

// Guest is one sentry, with its gateway. It is [runtime.Persistent], [runtime.Measurable] and [runtime.Sizable].
type Guest struct {
	initclient.Client
	dir     string
	config  guestConfig
	runtime *Runtime
	sentry  *runsc.Sentry
	gateway *egress.Gateway
	output  *outputReader
	memory  *pressure.Candidate
	hot     hotReporter

	// steps serialises the calls that pause or resume the guest, and guards countedPause.
	steps bounded.Queue
	// countedPause is set while a gVisor that counts pauses is paused by us.
	countedPause bool

	// killReason is set if we killed the guest for exceeding a limit.
	killReason atomic.Pointer[string]
	// adopted marks a guest that another process started, perhaps with other options.
	adopted bool
	// endedBeforeAdoption marks a guest that had ended before it was adopted.
	endedBeforeAdoption bool
	// halted is set while the guest's processes are paused.
	halted    atomic.Bool
	activated atomic.Bool
	done      chan struct{}
	exit      runtime.Exit
	released  bounded.Once
}

// newGuest must be followed by awaitEnd.
func (r *Runtime) newGuest(dir string, m guestConfig, sentry *runsc.Sentry, gatewayEnd *os.File) (*Guest, error) {
	output, err := r.outputs.open(filepath.Join(dir, outputFile))
	if err != nil {
		return nil, err
	}
	gateway, err := egress.NewGateway(gatewayEnd, r.network, output.notify)
	if err != nil {
		output.close()
		return nil, err
	}
	g := &Guest{dir: dir, config: m, runtime: r, sentry: sentry, gateway: gateway, output: output, done: make(chan struct{})}
	g.memory = &pressure.Candidate{Bytes: g.MemoryBytes, Halted: g.halted.Load, Kill: g.killFor}
	g.Connect = func(ctx context.Context) (initclient.Conn, error) { return gateway.DialGuest(ctx, guest.Port) }
	return g, nil
}

func (g *Guest) awaitEnd() {
	defer close(g.done)
	defer g.runtime.oomKiller.Add(g.memory)()
	select {
	case <-g.sentry.Done():
	case <-g.output.exited:
		if !bounded.ClosedWithin(g.sentry.Done(), exitTimeout) { // it ends by itself once the app's last replies are out
			g.sentry.Kill()
		}
	}
	g.gateway.Close()
	code, exited := g.output.finish()
	const killed = 128 + int(unix.SIGKILL)
	group := cgroup.Load(guestdir.CgroupRecord(g.dir))
	switch errorLog := g.sentry.ErrorLog(); {
	case g.killReason.Load() != nil:
		g.exit = runtime.Exit{Code: killed, Exceeded: *g.killReason.Load()}
	case group.RanOutOfMemory() && (!exited || code == killed), code == killed && g.output.justRanOutOfMemory():
		g.exit = runtime.Exit{Code: killed, Exceeded: fmt.Sprintf("it ran out of memory, of which it may use %d MiB", g.config.MemoryMiB)}
	case group.WasKilledForMemory() && (!exited || code == killed):
		g.exit = runtime.Exit{Code: killed, Exceeded: pressure.KilledByLinux}
	case exited:
		g.exit.Code = code
	case group.RanOutOfTasks():
		g.exit = runtime.Exit{Code: killed, Exceeded: fmt.Sprintf("it had more than %d processes and threads", runtime.MaxTasks)}
	case errorLog != "":
		g.exit.Err = fmt.Errorf("the guest's kernel failed: %s", errorLog)
	case g.endedBeforeAdoption:
		g.exit.Err = runtime.ErrLost
	default:
		g.exit.Err = errors.New("the guest's kernel was killed, perhaps because this machine ran out of memory")
	}
}

func (g *Guest) killFor(reason string) {
	g.killReason.Store(&reason)
	g.sentry.Kill()
}

func (g *Guest) ID() string { return filepath.Base(g.dir) }

func (g *Guest) Detach() {
	g.halted.Store(true) // so that this runtime's DiskKiller leaves it alone
	g.released.Do(func() {
		g.gateway.Close()
		g.output.close()
		g.runtime.sharing.Delete(g)
	})
}

func (g *Guest) MemoryBytes() int64 { return g.sentry.MemoryBytes() }

func (g *Guest) Done() <-chan struct{} { return g.done }

func (g *Guest) ChangeEgress(grant rules.Grant) { g.gateway.Change(grant) }

func (g *Guest) Exit() runtime.Exit { return g.exit }

func (g *Guest) Freeze(ctx context.Context) error {
	return g.steps.Do(ctx, func() error {
		warmUp(ctx, g.sentry.TrimMemory)
		// Guest code runs outside the sentry's process, so it is paused first. The
		// sentry is stopped too, because it polls even when paused.
		if err := g.pause(); err != nil {
			return err
		}
		warmUp(ctx, g.sentry.Prefault)
		return g.sleep()
	})
}

// warmUp runs an optional optimisation, with a short timeout.
func warmUp(ctx context.Context, work func(context.Context) error) {
	ctx, cancel := context.WithTimeout(ctx, warmUpTimeout)
	defer cancel()
	_ = work(ctx)
}

// sleep stops the sentry of a paused guest, and marks the guest as one that may be dropped for memory.
func (g *Guest) sleep() error {
	g.memory.SetIdle()
	return g.sentry.Signal(unix.SIGSTOP)
}

func (g *Guest) Activate(ctx context.Context, attachment runtime.Attachment) error {
	if g.activated.Swap(true) {
		return errors.New("the guest is already in use")
	}
	g.runtime.diskKiller.Add(g.layer())
	g.hot.reportSoon()
	g.output.start(attachment.Print)
	g.gateway.Open(attachment.Metadata, attachment.Egress)
	if g.endedBeforeAdoption {
		g.awaitEnd()
	}
	if !g.halted.Load() {
		return nil
	}
	return g.steps.Do(ctx, g.wake)
}

// wake undoes sleep and pause. It is a step of g.steps.
func (g *Guest) wake() error {
	if err := g.memory.Claim(); err != nil {
		return err
	}
	if err := g.sentry.Signal(unix.SIGCONT); err != nil {
		return err
	}
	if err := g.resume(); err != nil {
		return err
	}
	g.halted.Store(false)
	return nil
}

func (g *Guest) Snapshot(ctx context.Context, dir string) error {
	_ = g.Flush(ctx) // otherwise every clone would print those lines again
	g.hot.flush()
	err := g.steps.Do(ctx, func() error {
		// Our own connections are cut, since gVisor cannot save the host's ends and stalled ones keep probing. This is
		// within the step, because otherwise it could arrive after a Continue and cut new ones.
		_ = g.HangUp(context.WithoutCancel(ctx)) // an init that does not answer only keeps dead connections
		return g.save(ctx, dir)
	})
	if err != nil && ctx.Err() == nil {
		if continueErr := g.Continue(ctx); continueErr != nil {
			return fmt.Errorf("%w: %s", errors.Join(err, continueErr), g.sentry.ErrorLog())
		}
	}
	return err
}

// save is a step of g.steps. If ctx ends, it stops after the call that is under way.
func (g *Guest) save(ctx context.Context, dir string) error {
	uncancelled := context.WithoutCancel(ctx)
	for _, do := range []func() error{
		g.pause,
		func() error { return g.sentry.StopForwarding(uncancelled) },
		func() error { g.gateway.Hold(ctx); return nil },
		func() error { return g.checkpoint(ctx, dir) },
	} {
		if err := cmp.Or(do(), context.Cause(ctx)); err != nil {
			return err
		}
	}
	return nil
}

func (g *Guest) Standby(ctx context.Context) error {
	if g.adopted && g.runtime.noSharing {
		return errors.New("it may share memory, which only a restore can undo")
	}
	return g.steps.Do(ctx, func() error {
		g.gateway.Cut(ctx)
		return g.sleep()
	})
}

func (g *Guest) Continue(ctx context.Context) error {
	return g.steps.Do(ctx, func() error {
		if !g.halted.Load() {
			return nil
		}
		if err := g.sentry.Signal(unix.SIGCONT); err != nil {
			return err
		}
		g.gateway.Release()
		if err := g.sentry.StartForwarding(context.WithoutCancel(ctx)); err != nil {
			return err
		}
		return g.wake()
	})
}

func (g *Guest) Stop() {
	if g.activated.Load() && !g.halted.Load() && !g.sentry.IsStopped() {
		_ = g.Flush(context.Background()) // at worst a line is lost
		g.hot.flush()
	}
	g.release()
}

func (g *Guest) release() {
	g.released.Do(func() {
		if g.endedBeforeAdoption && !g.activated.Swap(true) {
			g.awaitEnd()
		}
		g.sentry.Kill()
		<-g.done
		g.output.close()
		g.runtime.sharing.Delete(g)
		_ = guestdir.Remove(g.dir) // the next Cleanup or Clear tries again, and reports it
	})
}

// awaitInit waits until the guest's init answers.
func (g *Guest) awaitInit(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, initTimeout)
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

func (g *Guest) Dial(ctx context.Context, port uint16) (net.Conn, error) {
	if port == guest.Port || port == guest.MetadataPort {
		return nil, runtime.ErrRefused
	}
	g.hot.reportSoon()
	conn, err := g.sentry.Dial(ctx, port)
	if errors.Is(err, runsc.ErrRefused) {
		err = runtime.ErrRefused
	}
	return conn, err
}
