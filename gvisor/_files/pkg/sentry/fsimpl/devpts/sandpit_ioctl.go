package devpts

// This file is the requests of ioctl_tty(2).

import (
	"golang.org/x/sys/unix"

	"gvisor.dev/gvisor/pkg/abi/linux"
	"gvisor.dev/gvisor/pkg/context"
	"gvisor.dev/gvisor/pkg/errors/linuxerr"
	"gvisor.dev/gvisor/pkg/marshal"
	"gvisor.dev/gvisor/pkg/marshal/primitive"
	"gvisor.dev/gvisor/pkg/sentry/arch"
	"gvisor.dev/gvisor/pkg/sentry/kernel"
	"gvisor.dev/gvisor/pkg/sentry/vfs"
	"gvisor.dev/gvisor/pkg/usermem"
	"gvisor.dev/gvisor/pkg/waiter"
)

// request is one call of ioctl.
type request struct {
	task    *kernel.Task
	fd      *vfs.FileDescription
	command uint32
	arg     arch.SyscallArgument
}

func (r request) get(value marshal.Marshallable) error {
	_, err := value.CopyIn(r.task, r.arg.Pointer())
	return err
}

func (r request) put(value marshal.Marshallable) error {
	_, err := value.CopyOut(r.task, r.arg.Pointer())
	return err
}

func (r request) putInt(n int) error { return r.put(new(primitive.Int32(n))) }

func (r request) getFlag(flag *bool) error {
	var n primitive.Int32
	err := r.get(&n)
	if err == nil {
		*flag = n != 0
	}
	return err
}

func (r request) putFlag(flag bool) error {
	if flag {
		return r.putInt(1)
	}
	return r.putInt(0)
}

func (r request) isAdmin() bool { return r.task.HasRootCapability(linux.CAP_SYS_ADMIN) }

// Ioctl implements vfs.FileDescriptionImpl.
func (f *masterFile) Ioctl(ctx context.Context, io usermem.IO, sysno uintptr, args arch.SyscallArguments) (uintptr, error) {
	r := request{kernel.TaskFromContext(ctx), &f.vfsfd, args[1].Uint(), args[2]}
	switch {
	case r.task == nil:
		return 0, linuxerr.ENOTTY
	case r.command == linux.TIOCGPTN || r.command == linux.TIOCGPTPEER:
		return f.masterFileDescription.Ioctl(ctx, io, sysno, args)
	}
	p := f.t.pty()
	p.mu.Lock()
	defer p.unlock()
	return 0, p.masterIoctl(r)
}

// Ioctl implements vfs.FileDescriptionImpl.
func (f *replicaFile) Ioctl(ctx context.Context, _ usermem.IO, _ uintptr, args arch.SyscallArguments) (uintptr, error) {
	r := request{kernel.TaskFromContext(ctx), &f.vfsfd, args[1].Uint(), args[2]}
	p := f.inode.t.pty()
	p.mu.Lock()
	defer p.unlock()
	switch {
	case r.task == nil || p.masterClosed && r.command == linux.TIOCSPGRP:
		return 0, linuxerr.ENOTTY
	case p.masterClosed:
		return 0, linuxerr.EIO
	}
	return 0, p.replicaIoctl(r)
}

func (p *pty) masterIoctl(r request) error {
	switch r.command {
	case linux.FIONREAD:
		return r.putInt(len(p.output))
	case linux.TCFLSH:
		return p.flushMaster(r.arg.Int())
	case unix.TCXONC:
		return p.flowMaster(r.arg.Int())
	case linux.TIOCSPTLCK:
		return r.getFlag(&p.locked)
	case unix.TIOCGPTLCK:
		return r.putFlag(p.locked)
	case linux.TIOCPKT:
		err := r.getFlag(&p.packetMode)
		if !p.packetMode {
			p.packetStatus = 0
		}
		return err
	case linux.TIOCGPKT:
		return r.putFlag(p.packetMode)
	case linux.TIOCEXCL, linux.TIOCNXCL: // a master cannot be opened twice anyway
		return nil
	case linux.TIOCGEXCL:
		return r.putFlag(false)
	case unix.TIOCSIG:
		signal := linux.Signal(r.arg.Int())
		if signal != linux.SIGINT && signal != linux.SIGQUIT && signal != linux.SIGTSTP {
			return linuxerr.EINVAL
		}
		p.signalForeground(signal)
		return nil
	}
	return p.sharedIoctl(r)
}

func (p *pty) replicaIoctl(r request) error {
	controls := r.task.ThreadGroup().TTY() == p.tty
	switch r.command {
	case linux.TCFLSH, unix.TCXONC, linux.TCSBRK, linux.TCSBRKP, linux.TIOCSBRK, linux.TIOCCBRK, linux.TIOCSETD:
		if err := p.checkForeground(r.task, linux.SIGTTOU); err != nil {
			return err
		}
	case linux.TIOCGPGRP, linux.TIOCGSID, linux.TIOCNOTTY:
		if !controls {
			return linuxerr.ENOTTY
		}
	}
	switch r.command {
	case linux.FIONREAD:
		return r.putInt(p.readableInput())
	case linux.TCFLSH:
		return p.flushReplica(r.arg.Int())
	case unix.TCXONC:
		return p.flowReplica(r.arg.Int())
	case linux.TIOCNOTTY:
		return p.giveUp(r.task)
	case linux.TIOCEXCL, linux.TIOCNXCL:
		p.exclusive = r.command == linux.TIOCEXCL
		return nil
	case linux.TIOCGEXCL:
		return r.putFlag(p.exclusive)
	case linux.TIOCSTI:
		if !controls && !r.isAdmin() {
			return linuxerr.EPERM
		}
		var c primitive.Uint8
		err := r.get(&c)
		if err == nil {
			p.typeByte(byte(c))
		}
		return err
	}
	return p.sharedIoctl(r)
}

// sharedIoctl has the requests that act on the replica, whichever end they are made at.
func (p *pty) sharedIoctl(r request) error {
	switch r.command {
	case linux.TCGETS:
		return r.put(new(p.termios.ToTermios()))
	case linux.TCGETS2:
		return r.put(&p.termios)
	case linux.TCSETS, linux.TCSETSW, linux.TCSETSF, linux.TCSETS2, linux.TCSETSW2, linux.TCSETSF2:
		return p.setTermios(r)
	case linux.TIOCGWINSZ:
		return r.put(&p.size)
	case linux.TIOCSWINSZ:
		var size linux.Winsize
		err := r.get(&size)
		if err == nil && size != p.size {
			p.size = size
			p.signalForeground(linux.SIGWINCH)
		}
		return err
	case linux.TIOCSCTTY:
		return p.acquire(r)
	case linux.TIOCGPGRP:
		return r.putInt(p.foregroundID(r.task))
	case linux.TIOCSPGRP:
		var id primitive.Int32
		if err := r.get(&id); err != nil {
			return err
		}
		return r.task.ThreadGroup().SetForegroundProcessGroupID(r.task, p.tty, kernel.ProcessGroupID(id))
	case linux.TIOCGSID:
		id, err := r.task.ThreadGroup().SessionID(p.tty, false)
		if err != nil {
			return err
		}
		return r.putInt(int(id))
	case linux.TIOCGDEV:
		return r.putInt(int(p.tty.DeviceID()))
	case linux.TIOCOUTQ, linux.TIOCGETD: // output is never in transit, and the only discipline is number 0
		return r.putInt(0)
	case linux.TIOCSETD:
		var other bool
		if err := r.getFlag(&other); err != nil || !other {
			return err
		}
		return linuxerr.EINVAL
	case linux.TCSBRK, linux.TCSBRKP, linux.TIOCSBRK, linux.TIOCCBRK: // there is no wire to drain or break
		return nil
	}
	return linuxerr.ENOTTY
}

// acquire makes this the caller's controlling terminal.
func (p *pty) acquire(r request) error {
	tg := r.task.ThreadGroup()
	owner := p.tty.ThreadGroup()
	if owner == tg {
		return nil
	}
	pids := r.task.Kernel().TaskSet().Root
	if isLeader := int(pids.IDOfSession(tg.Session())) == int(pids.IDOfThreadGroup(tg)); !isLeader || tg.TTY() != nil {
		return linuxerr.EPERM
	}
	if steal := r.arg.Int() == 1 && r.isAdmin(); steal {
		if loser := p.tty.Detach(r.task); loser != nil {
			loser.TakeForeground()
		}
	}
	return tg.SetControllingTTY(r.task, p.tty, false, r.fd.IsReadable())
}

// giveUp takes the controlling terminal from the caller, and from its whole session if it is the leader.
func (p *pty) giveUp(t *kernel.Task) error {
	err := t.ThreadGroup().ReleaseControllingTTY(t, p.tty)
	t.ThreadGroup().TakeForeground() // which has had its SIGHUP
	return err
}

// foregroundID is the foreground group as t would name it, or 0.
func (p *pty) foregroundID(t *kernel.Task) int {
	leader := p.tty.ThreadGroup()
	if leader == nil {
		return 0
	}
	group, err := leader.ForegroundProcessGroup(p.tty)
	if err != nil {
		return 0
	}
	id := t.PIDNamespace().IDOfProcessGroup(group)
	if id == 0 && group.Originator().PIDNamespace() == t.PIDNamespace() { // its last member has exited
		id, _ = leader.ForegroundProcessGroupID(p.tty)
	}
	return int(id)
}

func (p *pty) flushReplica(queues int32) error {
	if queues < unix.TCIFLUSH || queues > unix.TCIOFLUSH {
		return linuxerr.EINVAL
	}
	if queues != unix.TCIFLUSH {
		p.discardOutput()
	}
	if queues != unix.TCOFLUSH {
		p.discardInput()
		p.processBacklog()
	}
	return nil
}

func (p *pty) flushMaster(queues int32) error {
	if queues < unix.TCIFLUSH || queues > unix.TCIOFLUSH {
		return linuxerr.EINVAL
	}
	if queues != unix.TCIFLUSH {
		p.backlog, p.scanned = p.backlog[:0], 0
		p.masterEvents |= waiter.WritableEvents
	}
	if queues != unix.TCOFLUSH {
		p.consumeOutput(0, len(p.output))
	}
	return nil
}

func (p *pty) flowReplica(action int32) error {
	switch action {
	case unix.TCOOFF:
		p.suspended = true
		p.stopOutput()
	case unix.TCOON:
		if p.suspended {
			p.suspended = false
			p.startOutput()
			p.sendEchoes()
		}
	case unix.TCIOFF, unix.TCION:
		if c := flowCharacter(&p.termios, action); c != 0 && !p.suspended && len(p.output) < queuedBytes {
			p.output = append(p.output, c)
			p.masterEvents |= waiter.ReadableEvents
		}
	default:
		return linuxerr.EINVAL
	}
	return nil
}

func (p *pty) flowMaster(action int32) error {
	switch action {
	case unix.TCOOFF, unix.TCOON:
		p.masterSuspended = action == unix.TCOOFF
		p.masterEvents |= waiter.WritableEvents
	case unix.TCIOFF, unix.TCION:
		p.typeByte(flowCharacter(&linux.MasterTermios, action))
	default:
		return linuxerr.EINVAL
	}
	return nil
}

func flowCharacter(termios *linux.KernelTermios, action int32) byte {
	if action == unix.TCIOFF {
		return termios.ControlCharacters[linux.VSTOP]
	}
	return termios.ControlCharacters[linux.VSTART]
}

// typeByte drops c if there is no room.
func (p *pty) typeByte(c byte) {
	if len(p.backlog) < queuedBytes {
		p.typeKeys([]byte{c})
	}
}
