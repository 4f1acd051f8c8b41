//go:build linux

package agent

import (
	"fmt"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandpit/sandpit/internal/guest"
)

const (
	endOfFile = "\x04"
	// endOfFileInterval is how often repeatEndOfFile is called after the input has ended.
	endOfFileInterval = 250 * time.Millisecond
)

// terminal is a pseudo-terminal. Its methods do nothing once it is closed.
type terminal struct {
	// master is our end, which is in Go's poller.
	master *os.File
	// replica is the program's end. We hold it open until the program exits, or else one
	// that redirects all three of its streams would seem to have ended, and be hung up on.
	replica *os.File
	// editedLines says whether line editing was on when the last Ctrl-D was typed.
	editedLines bool
}

func openTerminal() (*terminal, error) {
	const flags = unix.O_RDWR | unix.O_NOCTTY | unix.O_CLOEXEC
	fd, err := unix.Open("/dev/ptmx", flags|unix.O_NONBLOCK, 0)
	if err != nil {
		return nil, fmt.Errorf("opening a terminal: %w", err)
	}
	master := os.NewFile(uintptr(fd), "terminal")
	number, err := unix.IoctlGetUint32(fd, unix.TIOCGPTN)
	if err == nil {
		err = unix.IoctlSetPointerInt(fd, unix.TIOCSPTLCK, 0)
	}
	path := fmt.Sprint("/dev/pts/", number)
	if err == nil {
		fd, err = unix.Open(path, flags, 0)
	}
	if err != nil {
		master.Close()
		return nil, fmt.Errorf("opening a terminal: %w", err)
	}
	return &terminal{master: master, replica: os.NewFile(uintptr(fd), path)}, nil
}

func (t *terminal) stdio() [3]*os.File { return [3]*os.File{t.replica, t.replica, t.replica} }

func (t *terminal) resize(size guest.TerminalSize) {
	control(t.master, func(fd int) {
		_ = unix.IoctlSetWinsize(fd, unix.TIOCSWINSZ, &unix.Winsize{Col: size.Columns, Row: size.Rows})
	})
}

// typeEndOfFile presses Ctrl-D.
func (t *terminal) typeEndOfFile(midLine bool) {
	t.editedLines = t.editsLines()
	if midLine { // the first only ends the line
		_, _ = t.master.WriteString(endOfFile)
	}
	_, _ = t.master.WriteString(endOfFile)
}

// repeatEndOfFile presses Ctrl-D again for each further reader of lines, and once line editing has been turned off, as by a REPL.
// The key ends only one read, and loses its meaning if the mode changes first. The program would then wait for ever.
func (t *terminal) repeatEndOfFile() {
	if (t.editsLines() || t.editedLines) && !t.hasInput() {
		t.typeEndOfFile(false)
	}
}

func (t *terminal) editsLines() (edits bool) {
	control(t.master, func(fd int) {
		settings, err := unix.IoctlGetTermios(fd, unix.TCGETS)
		edits = err == nil && settings.Lflag&unix.ICANON != 0
	})
	return edits
}

func (t *terminal) hasInput() (has bool) {
	control(t.replica, func(fd int) {
		ready, err := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, 0)
		has = ready > 0 || err == unix.EINTR
	})
	return has
}

// control uses a file's descriptor, unless it is closed.
func control(file *os.File, use func(fd int)) {
	if raw, err := file.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { use(int(fd)) })
	}
}
