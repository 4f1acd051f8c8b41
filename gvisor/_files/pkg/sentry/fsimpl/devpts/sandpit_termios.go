package devpts

// This file is tcsetattr.

import (
	"gvisor.dev/gvisor/pkg/abi/linux"
	"gvisor.dev/gvisor/pkg/waiter"
)

func (p *pty) setTermios(r request) error {
	if err := p.checkForeground(r.task, linux.SIGTTOU); err != nil {
		return err
	}
	next := p.termios
	switch r.command {
	case linux.TCSETS2, linux.TCSETSW2, linux.TCSETSF2:
		if err := r.get(&next); err != nil {
			return err
		}
	default:
		var short linux.Termios
		if err := r.get(&short); err != nil {
			return err
		}
		next.FromTermios(short)
	}
	if r.command == linux.TCSETSF || r.command == linux.TCSETSF2 {
		p.discardInput()
	}

	// There is no wire, so nothing but whole bytes can be asked for. The speeds are only remembered.
	next.ControlFlags = next.ControlFlags&^(linux.CSIZE|linux.PARENB) | linux.CS8 | linux.CREAD
	next.OutputSpeed = speed(next.ControlFlags&linux.CBAUD, next.OutputSpeed)
	if code := next.ControlFlags >> linux.IBSHIFT & linux.CBAUD; code == linux.B0 {
		next.InputSpeed = next.OutputSpeed
	} else {
		next.InputSpeed = speed(code, next.InputSpeed)
	}
	p.changeTermios(next)
	return nil
}

func (p *pty) changeTermios(next linux.KernelTermios) {
	old := p.termios
	p.termios = next

	if (old.LocalFlags^next.LocalFlags)&(linux.ICANON|linux.EXTPROC) != 0 {
		// Input that waits is kept. It loses its line ends, or becomes one line.
		p.lines, p.finished = p.lines[:0], 0
		p.literalNext, p.printingErased = false, false
		if p.editsLines() && len(p.input) > 0 {
			p.finishLine()
		}
	}
	if old.IEnabled(linux.IXON) && !next.IEnabled(linux.IXON) {
		p.startOutput()
	}

	if was, is := hasUsualFlowControl(&old), hasUsualFlowControl(&next); is && !was {
		p.report(linux.TIOCPKT_DOSTOP, linux.TIOCPKT_NOSTOP)
	} else if was && !is {
		p.report(linux.TIOCPKT_NOSTOP, linux.TIOCPKT_DOSTOP)
	}
	if (old.LocalFlags|next.LocalFlags)&linux.EXTPROC != 0 {
		p.report(linux.TIOCPKT_IOCTL, 0)
	}

	p.processBacklog()
	if len(p.input) > 0 {
		p.replicaEvents |= waiter.ReadableEvents
	}
}

// hasUsualFlowControl reports whether Ctrl-S and Ctrl-Q stop and start output.
func hasUsualFlowControl(t *linux.KernelTermios) bool {
	return t.IEnabled(linux.IXON) &&
		t.ControlCharacters[linux.VSTOP] == linux.ControlCharacter('S') && t.ControlCharacters[linux.VSTART] == linux.ControlCharacter('Q')
}

var (
	lowSpeeds  = [...]uint32{0, 50, 75, 110, 134, 150, 200, 300, 600, 1200, 1800, 2400, 4800, 9600, 19200, 38400}
	highSpeeds = [...]uint32{0, 57600, 115200, 230400, 460800, 500000, 576000, 921600, 1000000, 1152000, 1500000, 2000000, 2500000, 3000000, 3500000, 4000000}
)

// speed returns the bits per second for a code such as B9600, or other for BOTHER.
func speed(code, other uint32) uint32 {
	switch {
	case code == linux.BOTHER:
		return other
	case code&linux.CBAUDEX != 0:
		return highSpeeds[code&^linux.CBAUDEX]
	}
	return lowSpeeds[code]
}
