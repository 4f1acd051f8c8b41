package devpts

import (
	"math"

	"gvisor.dev/gvisor/pkg/abi/linux"
	"gvisor.dev/gvisor/pkg/context"
	"gvisor.dev/gvisor/pkg/errors/linuxerr"
	"gvisor.dev/gvisor/pkg/sentry/kernel"
	"gvisor.dev/gvisor/pkg/sync"
	"gvisor.dev/gvisor/pkg/waiter"
)

const (
	// maxTerminals is the default of Linux's kernel.pty.max.
	maxTerminals = 4096
	// readableBytes is how much Linux holds ready for a reader at either end, and so the longest line.
	readableBytes = 4095
	// queuedBytes is how much either end may write before it has to wait.
	queuedBytes = 32 << 10
)

// pty is a pseudo-terminal's line discipline, as POSIX and termios(3) describe it. Where they
// are silent it does what Linux is seen to do: e2e/terminals runs the same scenarios on both.
//
//	master ─▶ backlog ─▶ editing and signals ─▶ input ─▶ replica
//	                             ▼ echoes
//	master ◀─ output ◀─ post-processing ◀──────────────── replica
type pty struct {
	// A pty stands between upstream's terminal and the kernel's. That gives it a place in
	// snapshots with no new field in upstream's types, whose code for saving is generated.
	kernel.TTYOperations
	tty             *kernel.TTY
	master, replica waiter.Queue

	// mu guards the rest, and methods need it held unless they take it. Signals are
	// sent under it, so that they come before the input that follows. Release it with unlock.
	mu      sync.Mutex
	termios linux.KernelTermios
	size    linux.Winsize

	// backlog is what was typed while input was full. Its first scanned bytes have been searched for Ctrl-S and Ctrl-Q.
	backlog []byte
	scanned int
	// input begins with whole lines, whose lengths are in lines, and ends with the one being edited.
	// A line that was ended by Ctrl-D has endOfFile as its last byte.
	input []byte
	lines []int
	// finished is the sum of lines.
	finished int
	// literalNext is set after Ctrl-V, and printingErased between the slashes of ECHOPRT.
	literalNext, printingErased bool

	// output is ready for the master. echoes join it once output flows and has room.
	output, echoes []byte
	// column is the cursor's, lineColumn where the edited line began, and echoColumn where echoes begin.
	column, lineColumn, echoColumn int
	// stopped holds output back. Ctrl-Q does not lift it if suspended is set too, which tcflow does.
	stopped, suspended bool
	// masterSuspended is set by tcflow on the master.
	masterSuspended bool

	packetMode bool
	// packetStatus is the TIOCPKT_ events that the master has yet to read.
	packetStatus byte

	locked, exclusive bool
	replicas          int
	// replicaClosed is set while there is no replica, once there has been one.
	replicaClosed, masterClosed bool

	// typing and printing are set during a write to the master and to the replica. Other writes wait for its end.
	typing, printing bool
	// masterEvents and replicaEvents are what unlock will announce.
	masterEvents, replicaEvents waiter.EventMask
}

// newReplicaTTY returns the kernel's terminal for t, with a new pty.
func newReplicaTTY(t *Terminal) *kernel.TTY {
	p := &pty{TTYOperations: t, termios: linux.DefaultReplicaTermios, locked: true}
	p.tty = kernel.NewTTY(t.n, p)
	return p.tty
}

func (t *Terminal) pty() *pty { return t.replicaKTTY.TTYOperations.(*pty) }

func (p *pty) unlock() {
	master, replica := p.masterEvents, p.replicaEvents
	p.masterEvents, p.replicaEvents = 0, 0
	p.mu.Unlock()
	if master != 0 {
		p.master.Notify(master)
	}
	if replica != 0 {
		p.replica.Notify(replica)
	}
}

// lowestFreeIndexLocked returns the number for a new terminal, or math.MaxUint32 if there are too many.
func (i *rootInode) lowestFreeIndexLocked() uint32 {
	for n := range uint32(maxTerminals) {
		if i.replicas[n] == nil && i.externals[n] == nil {
			return n
		}
	}
	return math.MaxUint32
}

// checkOpen says whether t may open the replica. It takes mu.
func (p *pty) checkOpen(t *kernel.Task) error {
	p.mu.Lock()
	defer p.unlock()
	switch {
	case p.locked || p.masterClosed:
		return linuxerr.EIO
	case p.exclusive && !t.HasRootCapability(linux.CAP_SYS_ADMIN):
		return linuxerr.EBUSY
	}
	return nil
}

// replicaOpened takes mu.
func (p *pty) replicaOpened() {
	p.mu.Lock()
	defer p.unlock()
	p.replicas++
	p.replicaClosed = false
}

// replicaReleased takes mu.
func (p *pty) replicaReleased() {
	p.mu.Lock()
	defer p.unlock()
	p.replicas--
	if p.replicas == 0 {
		p.replicaClosed = true
		p.masterEvents |= waiter.EventHUp | waiter.ReadableEvents
	}
}

// hangUp is for when the master closes. Only the session's leader is signalled: a shell passes it on. It takes mu.
func (p *pty) hangUp(ctx context.Context) {
	p.mu.Lock()
	defer p.unlock()
	p.masterClosed = true
	p.backlog, p.input, p.lines, p.output, p.echoes = nil, nil, nil, nil, nil
	p.scanned, p.finished = 0, 0
	p.replicaEvents |= hungUpEvents
	if leader := p.tty.Detach(ctx); leader != nil {
		_ = leader.SendSignal(kernel.SignalInfoPriv(linux.SIGHUP)) // it fails only if the leader has exited
		_ = leader.SendSignal(kernel.SignalInfoPriv(linux.SIGCONT))
	}
}

func (p *pty) signalForeground(signal linux.Signal) {
	p.tty.SignalForegroundProcessGroup(kernel.SignalInfoPriv(signal))
}

// checkForeground stops a background job with signal, if this is its controlling terminal. It needs no lock.
func (p *pty) checkForeground(ctx context.Context, signal linux.Signal) error {
	if t := kernel.TaskFromContext(ctx); t == nil || t.ThreadGroup().TTY() != p.tty {
		return nil
	}
	return p.tty.CheckChange(ctx, signal)
}

// report tells a master in packet mode of an event, which cancels its opposite.
func (p *pty) report(event, opposite byte) {
	if p.packetMode {
		p.packetStatus = p.packetStatus&^opposite | event
		p.masterEvents |= waiter.EventPri | waiter.ReadableEvents
	}
}

func (p *pty) iflag(flags uint32) bool { return p.termios.IEnabled(flags) }
func (p *pty) oflag(flags uint32) bool { return p.termios.OEnabled(flags) }
func (p *pty) lflag(flags uint32) bool { return p.termios.LEnabled(flags) }

// is reports whether c is the special character with that index, such as VINTR. Zero turns one off.
func (p *pty) is(c byte, index int) bool {
	return c != 0 && c == p.termios.ControlCharacters[index]
}

// editsLines reports whether input is read by the line. With EXTPROC the master does the editing.
func (p *pty) editsLines() bool { return p.lflag(linux.ICANON) && !p.lflag(linux.EXTPROC) }
