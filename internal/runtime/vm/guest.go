//go:build linux

package vm

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandpit/sandpit/internal/egress"
	"github.com/sandpit/sandpit/internal/egress/rules"
	"github.com/sandpit/sandpit/internal/guest"
	"github.com/sandpit/sandpit/internal/runtime"
	"github.com/sandpit/sandpit/internal/runtime/host/cgroup"
	"github.com/sandpit/sandpit/internal/runtime/host/guestdir"
	"github.com/sandpit/sandpit/internal/runtime/host/pressure"
	"github.com/sandpit/sandpit/internal/runtime/initclient"
	"github.com/sandpit/sandpit/internal/runtime/vm/qemu"
	"github.com/sandpit/sandpit/internal/util/bounded"
)

const (
	// flushTimeout bounds the wait for a guest's last lines, which a hostile one could drag out.
	flushTimeout = 5 * time.Second
	// lingerTime is how long the app's last replies may take to be read.
	lingerTime = 2 * time.Second
	killedCode = 128 + int(unix.SIGKILL)
)

// Guest is one virtual machine, with its gateway. It is [runtime.Persistent], [runtime.Measurable] and [runtime.Sizable].
type Guest struct {
	initclient.Client
	dir     string
	config  guestConfig
	runtime *Runtime
	machine *qemu.Machine
	gateway *egress.Gateway
	memory  *pressure.Candidate
	// alive ends with the machine, or when the guest is detached.
	alive       context.Context
	cancelAlive context.CancelFunc
	// open counts the connections made for Client.
	open atomic.Int64

	print atomic.Pointer[func(runtime.Line)] // set by Activate
	// outputGeneration is incremented to stop the goroutine that keeps the output connection open.
	outputGeneration atomic.Int64
	// reading is held while output is passed on.
	reading sync.Mutex
	// exitReason is set by whatever first decides that the guest has ended.
	exitReason atomic.Pointer[runtime.Exit]
	// steps serialises the calls that pause or resume the guest, and guards the next two.
	steps bounded.Queue
	// standby is set from Standby until a thaw, and following while there is a connection for output.
	standby, following bool
	// halted is set from when the app is frozen until it is thawed.
	halted   atomic.Bool
	done     chan struct{}
	exit     runtime.Exit
	released bounded.Once
}

// newGuest takes over gatewayEnd. It must be followed by awaitEnd or disconnect.
func (r *Runtime) newGuest(dir string, m guestConfig, machine *qemu.Machine, gatewayEnd *os.File) (_ *Guest, err error) {
	g := &Guest{dir: dir, config: m, runtime: r, machine: machine, done: make(chan struct{})}
	if g.gateway, err = egress.NewGateway(gatewayEnd, r.options.Network, g.notify); err != nil {
		return nil, err
	}
	g.alive, g.cancelAlive = context.WithCancel(context.Background())
	g.Connect = g.connect
	g.memory = &pressure.Candidate{Bytes: g.MemoryBytes, Halted: g.halted.Load, Kill: g.killFor}
	return g, nil
}

// countedConn is one of [Guest.open].
type countedConn struct {
	initclient.Conn
	closed func()
}

func (c countedConn) Close() error {
	c.closed()
	return c.Conn.Close()
}

func (g *Guest) connect(ctx context.Context) (initclient.Conn, error) {
	conn, err := g.gateway.DialGuest(ctx, guest.Port)
	if err != nil {
		return nil, err
	}
	g.open.Add(1)
	return countedConn{conn, sync.OnceFunc(func() { g.open.Add(-1) })}, nil
}

// end kills the machine, and records the reason unless there is one already.
func (g *Guest) end(exit runtime.Exit) {
	g.exitReason.CompareAndSwap(nil, &exit)
	g.machine.Kill()
}

func (g *Guest) killFor(reason string) { g.end(runtime.Exit{Code: killedCode, Exceeded: reason}) }

func (g *Guest) awaitEnd() {
	defer g.runtime.oomKiller.Add(g.memory)()
	select {
	case <-g.machine.Done():
	case <-g.alive.Done():
		return
	}
	errorLog := g.machine.ErrorLog()
	g.disconnect()
	group := cgroup.Load(guestdir.CgroupRecord(g.dir))
	switch exitReason := g.exitReason.Load(); {
	case exitReason != nil:
		g.exit = *exitReason
	case group.RanOutOfMemory():
		g.exit = g.outOfMemory()
	case group.WasKilledForMemory():
		g.exit = runtime.Exit{Code: killedCode, Exceeded: pressure.KilledByLinux}
	case errorLog != "":
		g.exit.Err = fmt.Errorf("the virtual machine failed: %q", errorLog)
	default:
		g.exit.Err = errors.New("the virtual machine was killed, or shut itself down")
	}
	close(g.done)
}

// disconnect returns when no more output will be passed on.
func (g *Guest) disconnect() {
	g.cancelAlive()
	g.gateway.Close()
	g.reading.Lock()
	defer g.reading.Unlock()
	g.machine.Close()
}

func (g *Guest) outOfMemory() runtime.Exit {
	return runtime.Exit{Code: killedCode, Exceeded: fmt.Sprintf("it ran out of memory, of which it may use %d MiB", g.config.MemoryMiB)}
}

func (g *Guest) ID() string { return filepath.Base(g.dir) }

func (g *Guest) Detach() {
	g.flush() // otherwise lines that were passed on but not acknowledged would come again
	g.released.Do(g.disconnect)
}

// MemoryBytes implements [runtime.Measurable]. It leaves out the pages that are still those of its base.
func (g *Guest) MemoryBytes() int64 { return g.machine.AnonymousBytes() }

// SnapshotBytes implements [runtime.Sizable]. It allows for all of its own pages and its whole disk, but not for a copy of its base.
func (g *Guest) SnapshotBytes() int64 { return g.MemoryBytes() + g.layer().Bytes() }

func (g *Guest) layer() pressure.Layer {
	return pressure.Layer{Path: filepath.Join(g.dir, layerFile), Done: g.alive.Done(), Halted: g.halted.Load, Kill: g.killFor}
}

func (g *Guest) Done() <-chan struct{} { return g.done }

func (g *Guest) ChangeEgress(grant rules.Grant) { g.gateway.Change(grant) }

func (g *Guest) Exit() runtime.Exit { return g.exit }

func (g *Guest) Activate(ctx context.Context, attachment runtime.Attachment) error {
	if !g.print.CompareAndSwap(nil, &attachment.Print) {
		return errors.New("the guest is already in use")
	}
	g.runtime.diskKiller.Add(g.layer())
	g.gateway.Open(attachment.Metadata, attachment.Egress)
	return g.Continue(ctx)
}

func (g *Guest) Stop() {
	g.flush()
	g.released.Do(func() {
		g.machine.Kill()
		<-g.done
		_ = guestdir.Remove(g.dir) // the next Cleanup or Clear tries again, and reports it
	})
}

func (g *Guest) flush() {
	if g.print.Load() != nil && !g.halted.Load() && g.exitReason.Load() == nil && !g.machine.IsStopped() {
		ctx, cancel := context.WithTimeout(g.alive, flushTimeout)
		defer cancel()
		_ = g.call(ctx, guest.MachineRequest{Op: guest.OpFlush}) // at worst a line is lost
	}
}
