package devpts

// This file is read, write and poll at both ends of a terminal.

import (
	"time"

	"gvisor.dev/gvisor/pkg/abi/linux"
	"gvisor.dev/gvisor/pkg/context"
	"gvisor.dev/gvisor/pkg/errors/linuxerr"
	"gvisor.dev/gvisor/pkg/sentry/vfs"
	"gvisor.dev/gvisor/pkg/usermem"
	"gvisor.dev/gvisor/pkg/waiter"
)

const hungUpEvents = waiter.ReadableEvents | waiter.WritableEvents | waiter.EventErr | waiter.EventHUp

// masterFile and replicaFile override each of upstream's methods that would use its line discipline.
type (
	masterFile  struct{ masterFileDescription }
	replicaFile struct{ replicaFileDescription }
)

// Read implements vfs.FileDescriptionImpl.
func (f *masterFile) Read(ctx context.Context, dst usermem.IOSequence, _ vfs.ReadOptions) (int64, error) {
	if dst.NumBytes() == 0 {
		return 0, nil
	}
	p := f.t.pty()
	x := p.newTransfer(ctx, &f.vfsfd, &p.master, dst)
	p.mu.Lock()
	defer p.unlock()
	for len(p.output) == 0 && p.packetStatus == 0 {
		if p.replicaClosed {
			return 0, linuxerr.EIO
		}
		if _, err := x.wait(waiter.ReadableEvents, forever); err != nil {
			return 0, err
		}
	}
	if p.packetMode { // the first byte is the status, and only a zero has data after it
		status := p.packetStatus
		p.packetStatus = 0
		if _, err := x.give([]byte{status}); err != nil || status != 0 {
			return x.result(err)
		}
	}
	n, err := x.give(p.output)
	p.consumeOutput(0, n)
	return x.result(err)
}

// Write implements vfs.FileDescriptionImpl.
func (f *masterFile) Write(ctx context.Context, src usermem.IOSequence, _ vfs.WriteOptions) (int64, error) {
	p := f.t.pty()
	x := p.newTransfer(ctx, &f.vfsfd, &p.master, src)
	p.mu.Lock()
	defer p.unlock()
	err := x.write(&p.typing, p.backlogRoom, p.typeKeys)
	if x.released {
		p.masterEvents |= waiter.WritableEvents
	}
	return x.result(err)
}

// Readiness implements waiter.Waitable.
func (f *masterFile) Readiness(mask waiter.EventMask) (ready waiter.EventMask) {
	p := f.t.pty()
	p.mu.Lock()
	defer p.unlock()
	if len(p.output) > 0 {
		ready |= waiter.ReadableEvents
	}
	if p.packetStatus != 0 {
		ready |= waiter.ReadableEvents | waiter.EventPri
	}
	if p.backlogRoom() > 0 && !p.typing {
		ready |= waiter.WritableEvents
	}
	if p.replicaClosed {
		ready |= waiter.EventHUp
	}
	return ready & mask
}

// EventRegister implements waiter.Waitable.
func (f *masterFile) EventRegister(e *waiter.Entry) error {
	f.t.pty().master.EventRegister(e)
	return nil
}

// EventUnregister implements waiter.Waitable.
func (f *masterFile) EventUnregister(e *waiter.Entry) { f.t.pty().master.EventUnregister(e) }

// Release implements vfs.FileDescriptionImpl.
func (f *masterFile) Release(ctx context.Context) {
	f.t.pty().hangUp(ctx)
	f.masterFileDescription.Release(ctx)
}

// Read implements vfs.FileDescriptionImpl.
func (f *replicaFile) Read(ctx context.Context, dst usermem.IOSequence, _ vfs.ReadOptions) (int64, error) {
	p := f.inode.t.pty()
	if err := p.checkForeground(ctx, linux.SIGTTIN); err != nil || dst.NumBytes() == 0 {
		return 0, err
	}
	x := p.newTransfer(ctx, &f.vfsfd, &p.replica, dst)
	p.mu.Lock()
	defer p.unlock()
	if p.masterClosed {
		return 0, nil
	}
	minimum, timeout, betweenBytes := p.readRules()
	for {
		if data, used := p.nextInput(int(min(x.rest.NumBytes(), 2*readableBytes))); used > 0 {
			n, err := x.give(data)
			if n < len(data) {
				used = n
			}
			p.consumeInput(used)
			if err != nil || x.done >= minimum || x.rest.NumBytes() == 0 {
				return x.result(err)
			}
			timeout = betweenBytes
			continue
		}
		if p.masterClosed { // only a read that was waiting gets an error
			return x.result(linuxerr.EIO)
		}
		if timeout == 0 {
			return x.done, nil
		}
		var err error
		if timeout, err = x.wait(waiter.ReadableEvents, timeout); err != nil && !linuxerr.Equals(linuxerr.ETIMEDOUT, err) {
			return x.result(err)
		}
	}
}

// readRules turns VMIN and VTIME into the bytes that a read waits for, and how long it waits for the first and for each other.
func (p *pty) readRules() (minimum int64, first, between time.Duration) {
	if p.lflag(linux.ICANON) {
		return 0, forever, forever
	}
	minimum = int64(p.termios.ControlCharacters[linux.VMIN])
	timeout := time.Duration(p.termios.ControlCharacters[linux.VTIME]) * time.Second / 10
	switch {
	case minimum == 0:
		return 0, timeout, 0
	case timeout == 0:
		return minimum, forever, forever
	}
	return minimum, forever, timeout
}

// Write implements vfs.FileDescriptionImpl.
func (f *replicaFile) Write(ctx context.Context, src usermem.IOSequence, _ vfs.WriteOptions) (int64, error) {
	p := f.inode.t.pty()
	x := p.newTransfer(ctx, &f.vfsfd, &p.replica, src)
	p.mu.Lock()
	defer p.unlock()
	if p.lflag(linux.TOSTOP) {
		if err := p.checkForeground(ctx, linux.SIGTTOU); err != nil {
			return 0, err
		}
	}
	err := x.write(&p.printing, p.outputRoom, p.print)
	if x.released {
		p.replicaEvents |= waiter.WritableEvents
	}
	return x.result(err)
}

// Readiness implements waiter.Waitable.
func (f *replicaFile) Readiness(mask waiter.EventMask) (ready waiter.EventMask) {
	p := f.inode.t.pty()
	p.mu.Lock()
	defer p.unlock()
	if p.masterClosed {
		return hungUpEvents & mask
	}
	wanted := 1
	if cc := &p.termios.ControlCharacters; cc[linux.VTIME] == 0 {
		wanted = max(1, int(cc[linux.VMIN]))
	}
	if len(p.lines) > 0 || !p.editsLines() && len(p.input) >= wanted {
		ready |= waiter.ReadableEvents
	}
	if p.outputRoom() > 0 && !p.printing {
		ready |= waiter.WritableEvents
	}
	return ready & mask
}

// EventRegister implements waiter.Waitable.
func (f *replicaFile) EventRegister(e *waiter.Entry) error {
	f.inode.t.pty().replica.EventRegister(e)
	return nil
}

// EventUnregister implements waiter.Waitable.
func (f *replicaFile) EventUnregister(e *waiter.Entry) { f.inode.t.pty().replica.EventUnregister(e) }

// Release implements vfs.FileDescriptionImpl.
func (f *replicaFile) Release(context.Context) { f.inode.t.pty().replicaReleased() }
