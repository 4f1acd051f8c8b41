package devpts

// This file is what goes to the master: the program's output, and echoes.

import (
	"slices"

	"gvisor.dev/gvisor/pkg/abi/linux"
	"gvisor.dev/gvisor/pkg/waiter"
)

const (
	tabWidth = 8
	// echoBatchBytes is how many echoes of one paste gather before they are sent.
	echoBatchBytes = 256
	// maxEchoBytes has room to rub out the longest line. Echoes beyond it are lost.
	maxEchoBytes = 32 << 10
)

// postProcess appends c as the output flags would have it, and follows the cursor.
func (p *pty) postProcess(to []byte, c byte) []byte {
	if !p.oflag(linux.OPOST) {
		return append(to, c)
	}
	switch {
	case c == '\n':
		if p.oflag(linux.ONLCR) {
			to = append(to, '\r')
		}
		if p.oflag(linux.ONLCR) || p.oflag(linux.ONLRET) {
			p.column = 0
		}
		p.lineColumn = p.column
	case c == '\r':
		if p.oflag(linux.ONOCR) && p.column == 0 {
			return to
		}
		if p.oflag(linux.OCRNL) {
			c = '\n'
		}
		if c == '\r' || p.oflag(linux.ONLRET) {
			p.column, p.lineColumn = 0, 0
		}
	case c == '\t':
		width := tabWidth - p.column%tabWidth
		p.column += width
		if p.oflag(linux.XTABS) {
			return append(to, "        "[:width]...)
		}
	case c == '\b':
		p.column = max(0, p.column-1)
	case !isControl(c):
		if p.oflag(linux.OLCUC) && isLower(c) {
			c -= caseDistance
		}
		if !p.continuesCharacter(c) {
			p.column++
		}
	}
	return append(to, c)
}

// outputRoom is how many bytes the replica may write. Post-processing can make each a tab's width.
func (p *pty) outputRoom() int {
	if p.stopped {
		return 0
	}
	return max(0, queuedBytes-len(p.output))
}

// print takes as much of the replica's text as there is room for.
func (p *pty) print(text []byte) (taken int) {
	for ; taken < len(text) && p.outputRoom() > 0; taken++ {
		p.output = p.postProcess(p.output, text[taken])
		p.masterEvents |= waiter.ReadableEvents
	}
	return taken
}

// consumeOutput removes the bytes from start to end, which makes room for echoes and then for the replica.
func (p *pty) consumeOutput(start, end int) {
	wasFull := p.outputRoom() == 0
	p.output = slices.Delete(p.output, start, end)
	p.sendEchoes()
	if wasFull && p.outputRoom() > 0 {
		p.replicaEvents |= waiter.WritableEvents
	}
}

// discardOutput leaves what Linux would count as delivered, though the master has not read it yet.
func (p *pty) discardOutput() {
	p.consumeOutput(min(readableBytes, len(p.output)), len(p.output))
	p.report(linux.TIOCPKT_FLUSHWRITE, 0)
}

func (p *pty) stopOutput() {
	if !p.stopped {
		p.stopped = true
		p.report(linux.TIOCPKT_STOP, linux.TIOCPKT_START)
	}
}

func (p *pty) startOutput() {
	if p.stopped && !p.suspended {
		p.stopped = false
		p.report(linux.TIOCPKT_START, linux.TIOCPKT_STOP)
		p.replicaEvents |= waiter.WritableEvents
	}
}

// echoTyped echoes a byte that is about to join the line.
func (p *pty) echoTyped(c byte) {
	if len(p.line()) == 0 {
		p.lineColumn = p.column
	}
	p.echo(c)
}

// echo shows a control character as ^C, if that is asked for.
func (p *pty) echo(c byte) {
	switch {
	case isControl(c) && c != '\t' && p.lflag(linux.ECHOCTL):
		p.echoVerbatim(len("^C"), '^', c^0x40)
	case c == 0xff:
		p.echoVerbatim(1, c)
	default:
		p.echoPlain(c)
	}
}

func (p *pty) echoPlain(text ...byte) {
	for _, c := range text {
		if p.beginEcho() {
			p.echoes = p.postProcess(p.echoes, c)
		}
	}
}

// echoVerbatim echoes text, with no post-processing, which moves the cursor by that many columns.
func (p *pty) echoVerbatim(columns int, text ...byte) {
	if p.beginEcho() {
		p.echoes = append(p.echoes, text...)
		p.column = max(0, p.column+columns)
	}
}

// beginEcho reports whether there is room for one.
func (p *pty) beginEcho() bool {
	if len(p.echoes) == 0 {
		p.echoColumn = p.column
	}
	return len(p.echoes) < maxEchoBytes
}

func (p *pty) sendEchoes() {
	if len(p.echoes) > 0 && p.outputRoom() > 0 {
		p.output, p.echoes = append(p.output, p.echoes...), p.echoes[:0]
		p.masterEvents |= waiter.ReadableEvents
	}
}

func (p *pty) discardEchoes() {
	if len(p.echoes) > 0 {
		p.echoes, p.column = p.echoes[:0], p.echoColumn
	}
}
