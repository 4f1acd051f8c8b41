package devpts

// This file turns what is typed into input, signals and flow control.

import (
	"slices"

	"gvisor.dev/gvisor/pkg/abi/linux"
	"gvisor.dev/gvisor/pkg/waiter"
)

// endOfFile marks a Ctrl-D in the input. As on Linux, a reader sees it only if line editing is turned off first.
const endOfFile = 0

// backlogRoom is how many bytes the master may write.
func (p *pty) backlogRoom() int {
	if p.masterSuspended {
		return 0
	}
	return max(0, queuedBytes-len(p.backlog))
}

// typeKeys takes all of keys.
func (p *pty) typeKeys(keys []byte) (taken int) {
	p.backlog = append(p.backlog, keys...)
	p.processBacklog()
	return len(keys)
}

// processBacklog handles as much of what was typed as the input has room for.
func (p *pty) processBacklog() {
	done := 0
	for ; done < len(p.backlog) && p.makeInputRoom(); done++ {
		p.receive(p.backlog[done], done < p.scanned)
		if len(p.echoes) >= echoBatchBytes {
			p.sendEchoes()
		}
	}
	if done > 0 && len(p.backlog) >= queuedBytes {
		p.masterEvents |= waiter.WritableEvents
	}
	p.backlog = slices.Delete(p.backlog, 0, done)

	// Ctrl-Q cannot wait its turn: the program may not read until it can write.
	if p.iflag(linux.IXON) {
		for _, c := range p.backlog[max(0, p.scanned-done):] {
			p.controlFlow(c)
		}
	}
	p.scanned = len(p.backlog)
	p.sendEchoes()
}

// makeInputRoom reports whether another byte can be taken. A line that fills the
// input can still be edited and ended, so each further byte replaces the one before.
func (p *pty) makeInputRoom() bool {
	if len(p.input) < readableBytes {
		return true
	}
	if !p.editsLines() || p.finished > 0 {
		return false
	}
	p.input = p.input[:readableBytes]
	return true
}

// receive handles one typed byte. If it was scanned in the backlog, it has already had its effect on the flow.
func (p *pty) receive(c byte, scanned bool) {
	if p.iflag(linux.ISTRIP) {
		c &= 0x7f
	}
	if p.iflag(linux.IUCLC) && p.lflag(linux.IEXTEN) && isUpper(c) {
		c += caseDistance
	}
	switch {
	case p.lflag(linux.EXTPROC):
		p.store(c)
		return
	case p.literalNext:
		p.literalNext = false
		p.resumeOnAnyKey()
		p.insert(c)
		return
	case p.iflag(linux.IXON) && (p.is(c, linux.VSTART) || p.is(c, linux.VSTOP)):
		if !scanned {
			p.controlFlow(c)
		}
		return
	case p.lflag(linux.ISIG) && p.raiseSignal(c):
		return
	}

	p.resumeOnAnyKey()
	wasReturn := c == '\r'
	switch {
	case wasReturn && p.iflag(linux.IGNCR):
		return
	case wasReturn && p.iflag(linux.ICRNL):
		c = '\n'
	case c == '\n' && p.iflag(linux.INLCR):
		c = '\r'
	}
	switch {
	case p.lflag(linux.ICANON) && p.edit(c):
	case wasReturn && c == '\n': // without line editing, only this newline is not shown as ^J
		if p.lflag(linux.ECHO) {
			p.echoPlain(c)
		}
		p.store(c)
	default:
		p.insert(c)
	}
}

// insert echoes and stores a byte that has no special meaning.
func (p *pty) insert(c byte) {
	if p.lflag(linux.ECHO) {
		p.closeErased()
		p.echoTyped(c)
	}
	p.storeData(c)
}

// storeData doubles the byte with which PARMRK marks errors.
func (p *pty) storeData(c byte) {
	if c == 0xff && p.iflag(linux.PARMRK) {
		p.store(c)
	}
	p.store(c)
}

func (p *pty) store(c byte) {
	p.input = append(p.input, c)
	if !p.editsLines() {
		p.replicaEvents |= waiter.ReadableEvents
	}
}

// finishLine lets the line that was being edited be read.
func (p *pty) finishLine() {
	p.lines = append(p.lines, len(p.input)-p.finished)
	p.finished = len(p.input)
	p.replicaEvents |= waiter.ReadableEvents
}

// raiseSignal reports whether c is a key that sends a signal.
func (p *pty) raiseSignal(c byte) bool {
	switch {
	case p.is(c, linux.VINTR):
		p.signalForeground(linux.SIGINT)
	case p.is(c, linux.VQUIT):
		p.signalForeground(linux.SIGQUIT)
	case p.is(c, linux.VSUSP):
		p.signalForeground(linux.SIGTSTP)
	default:
		return false
	}
	if !p.lflag(linux.NOFLSH) {
		p.discardEchoes()
		p.discardOutput()
		p.discardInput()
	}
	if p.iflag(linux.IXON) {
		p.startOutput()
	}
	if p.lflag(linux.ECHO) {
		p.echo(c)
	}
	return true
}

func (p *pty) controlFlow(c byte) {
	if p.is(c, linux.VSTART) {
		p.startOutput()
		p.sendEchoes()
	} else if p.is(c, linux.VSTOP) {
		p.stopOutput()
	}
}

func (p *pty) resumeOnAnyKey() {
	if p.iflag(linux.IXON | linux.IXANY) {
		p.startOutput()
	}
}

// discardInput leaves the backlog, as Linux does.
func (p *pty) discardInput() {
	p.input, p.lines, p.finished = p.input[:0], p.lines[:0], 0
	p.literalNext, p.printingErased = false, false
	p.report(linux.TIOCPKT_FLUSHREAD, 0)
}

// nextInput returns what a read of up to limit bytes gets, and how many bytes that uses up. No use means no input.
func (p *pty) nextInput(limit int) (data []byte, used int) {
	if !p.editsLines() {
		data = p.input[:min(limit, len(p.input))]
		if p.lflag(linux.ICANON) && len(p.input) == 1 && p.is(p.input[0], linux.VEOF) {
			return nil, 1 // with EXTPROC, a Ctrl-D that comes alone is the end of the file
		}
		return data, len(data)
	}
	if len(p.lines) == 0 {
		return nil, 0
	}
	data = p.input[:p.lines[0]]
	if data[len(data)-1] == endOfFile {
		data = data[:len(data)-1]
	}
	if limit < len(data) {
		return data[:limit], limit
	}
	return data, p.lines[0]
}

// consumeInput removes n bytes, which are of one line.
func (p *pty) consumeInput(n int) {
	p.input = slices.Delete(p.input, 0, n)
	if len(p.lines) > 0 {
		p.finished -= n
		p.lines[0] -= n
		if p.lines[0] == 0 {
			p.lines = slices.Delete(p.lines, 0, 1)
		}
	}
	p.processBacklog()
}

// readableInput counts the bytes that reads could get now.
func (p *pty) readableInput() int {
	if !p.editsLines() {
		return len(p.input)
	}
	count, end := p.finished, 0
	for _, length := range p.lines {
		end += length
		if p.input[end-1] == endOfFile {
			count--
		}
	}
	return count
}
