package devpts

// This file is line editing: what the special characters of canonical mode do, and show.

import (
	"bytes"

	"gvisor.dev/gvisor/pkg/abi/linux"
)

// edit reports whether c edits or ends the line.
func (p *pty) edit(c byte) bool {
	extended, echoing := p.lflag(linux.IEXTEN), p.lflag(linux.ECHO)
	switch {
	case p.is(c, linux.VERASE):
		p.eraseCharacter()
	case p.is(c, linux.VWERASE) && extended:
		p.eraseWord()
	case p.is(c, linux.VKILL):
		p.eraseLine()
	case p.is(c, linux.VLNEXT) && extended:
		p.literalNext = true
		if echoing {
			p.closeErased()
		}
		if p.lflag(linux.ECHO | linux.ECHOCTL) {
			p.echoPlain('^', '\b')
		}
	case p.is(c, linux.VREPRINT) && extended && echoing:
		p.closeErased()
		p.echo(c)
		p.echoPlain('\n')
		for _, typed := range p.line() {
			p.echo(typed)
		}
	case c == '\n':
		if echoing || p.lflag(linux.ECHONL) {
			p.echoPlain(c)
		}
		p.store(c)
		p.finishLine()
	case p.is(c, linux.VEOF):
		p.store(endOfFile)
		p.finishLine()
	case p.is(c, linux.VEOL) || p.is(c, linux.VEOL2) && extended:
		if echoing {
			p.echoTyped(c)
		}
		p.storeData(c)
		p.finishLine()
	default:
		return false
	}
	return true
}

// line is the one being edited.
func (p *pty) line() []byte { return p.input[p.finished:] }

// lastCharacter returns the bytes of the line's last character, or none if it has no whole one.
func (p *pty) lastCharacter() []byte {
	line := p.line()
	for start := len(line) - 1; start >= 0; start-- {
		if !p.continuesCharacter(line[start]) {
			return line[start:]
		}
	}
	return nil
}

func (p *pty) eraseCharacter() {
	switch last := p.lastCharacter(); {
	case last == nil:
	case p.lflag(linux.ECHO) && !p.lflag(linux.ECHOE) && !p.lflag(linux.ECHOPRT):
		p.input = p.input[:len(p.input)-len(last)]
		p.echo(p.termios.ControlCharacters[linux.VERASE])
		if len(p.line()) == 0 {
			p.closeErased()
		}
	default:
		p.rubOut(last)
	}
}

// eraseWord removes the last run of letters, digits and underscores, and whatever follows it.
func (p *pty) eraseWord() {
	for _, inWord := range []bool{false, true} {
		for last := p.lastCharacter(); last != nil && isInWord(last[0]) == inWord; last = p.lastCharacter() {
			p.rubOut(last)
		}
	}
}

func (p *pty) eraseLine() {
	if p.lflag(linux.ECHO | linux.ECHOE | linux.ECHOK | linux.ECHOKE) {
		for last := p.lastCharacter(); last != nil; last = p.lastCharacter() {
			p.rubOut(last)
		}
		return
	}
	if len(p.line()) > 0 && p.lflag(linux.ECHO) {
		p.closeErased()
		p.echo(p.termios.ControlCharacters[linux.VKILL])
		if p.lflag(linux.ECHOK) {
			p.echoPlain('\n')
		}
	}
	p.input = p.input[:p.finished]
}

// rubOut removes the line's last character, from the screen too.
func (p *pty) rubOut(last []byte) {
	p.input = p.input[:len(p.input)-len(last)]
	if !p.lflag(linux.ECHO) {
		return
	}
	switch {
	case p.lflag(linux.ECHOPRT): // paper cannot be erased, so the text is printed again, as in abc\cb/
		if !p.printingErased {
			p.printingErased = true
			p.echoPlain('\\')
		}
		p.echo(last[0])
		p.echoPlain(last[1:]...)
		p.column = max(0, p.column-len(last[1:])) // Linux miscounts so, which shows in the next tab
	case last[0] == '\t':
		width := tabWidth - p.columnsSinceTabStop()%tabWidth
		p.echoVerbatim(-width, bytes.Repeat([]byte{'\b'}, width)...)
	default:
		for range p.echoWidth(last[0]) {
			p.echoPlain('\b', ' ', '\b')
		}
	}
	if len(p.line()) == 0 {
		p.closeErased()
	}
}

// closeErased ends what ECHOPRT has printed.
func (p *pty) closeErased() {
	if p.printingErased {
		p.printingErased = false
		p.echoPlain('/')
	}
}

// columnsSinceTabStop is how far the line's end is from its last tab, or else from the screen's edge.
func (p *pty) columnsSinceTabStop() int {
	line, columns := p.line(), p.lineColumn
	if tab := bytes.LastIndexByte(line, '\t'); tab >= 0 {
		line, columns = line[tab+1:], 0
	}
	for _, c := range line {
		columns += p.echoWidth(c)
	}
	return columns
}

// echoWidth is how many columns the echo of c took, unless it is a tab.
func (p *pty) echoWidth(c byte) int {
	switch {
	case isControl(c) && p.lflag(linux.ECHOCTL):
		return len("^C")
	case isControl(c) || p.continuesCharacter(c):
		return 0
	}
	return 1
}

func (p *pty) continuesCharacter(c byte) bool { return p.iflag(linux.IUTF8) && c&0xc0 == 0x80 }

// Linux's terminals class bytes as Latin-1, which makes most of UTF-8's first bytes letters too.
const (
	caseDistance   = 'a' - 'A'
	multiplication = '×'
	division       = '÷'
)

func isControl(c byte) bool { return c < ' ' || c == 0x7f }
func isUpper(c byte) bool {
	return 'A' <= c && c <= 'Z' || 'À' <= c && c <= 'Þ' && c != multiplication
}
func isLower(c byte) bool  { return 'a' <= c && c <= 'z' || 'ß' <= c && c != division }
func isInWord(c byte) bool { return isUpper(c) || isLower(c) || '0' <= c && c <= '9' || c == '_' }
