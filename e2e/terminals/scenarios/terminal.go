//go:build linux

package main

import (
	"fmt"
	"runtime"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"
)

const (
	ctrlC, ctrlD, ctrlQ, ctrlR, ctrlS = "\x03", "\x04", "\x11", "\x12", "\x13"
	ctrlU, ctrlV, ctrlW, ctrlZ        = "\x15", "\x16", "\x17", "\x1a"
	quit, erase                       = "\x1c", "\x7f"

	openFlags = unix.O_RDWR | unix.O_NOCTTY | unix.O_CLOEXEC
)

// terminal is both ends of one. Neither blocks.
type terminal struct {
	master, replica int
	path            string
	puppets         []*puppet
}

func openMaster() (master int, path string) {
	master = must(unix.Open("/dev/ptmx", openFlags|unix.O_NONBLOCK, 0))
	return master, fmt.Sprint("/dev/pts/", must(unix.IoctlGetUint32(master, unix.TIOCGPTN)))
}

func openTerminal() *terminal {
	t := &terminal{}
	t.master, t.path = openMaster()
	check(unix.IoctlSetPointerInt(t.master, unix.TIOCSPTLCK, 0))
	t.replica = t.open(unix.O_NONBLOCK)
	return t
}

// open returns one more replica.
func (t *terminal) open(flags int) int { return must(unix.Open(t.path, openFlags|flags, 0)) }

func closeEnd(fd *int) {
	_ = unix.Close(*fd) // a repeat only fails
	*fd = -1
}

func (t *terminal) close() {
	for _, p := range t.puppets {
		p.end()
	}
	closeEnd(&t.master)
	closeEnd(&t.replica)
}

func (t *terminal) termios() *unix.Termios { return must(unix.IoctlGetTermios(t.master, unix.TCGETS2)) }

func (t *terminal) set(change func(*unix.Termios)) {
	termios := t.termios()
	change(termios)
	check(unix.IoctlSetTermios(t.master, unix.TCSETS2, termios))
}

// local turns some local flags on and others off.
func (t *terminal) local(on, off uint32) {
	t.set(func(m *unix.Termios) { m.Lflag = m.Lflag&^off | on })
}

// raw is cfmakeraw, with VMIN and VTIME.
func (t *terminal) raw(minimum, tenths byte) {
	t.set(func(m *unix.Termios) {
		m.Iflag, m.Oflag, m.Lflag = 0, 0, 0
		m.Cc[unix.VMIN], m.Cc[unix.VTIME] = minimum, tenths
	})
}

// press types keys one at a time, and returns each read that the replica could make, and the echo.
func (t *terminal) press(keys string) (reads []string, echo string) {
	for i := range len(keys) {
		write(t.master, keys[i:i+1])
		reads = append(reads, drain(t.replica)...)
		echo += t.screen()
	}
	return reads, echo
}

// try prints what press returns.
func (t *terminal) try(keys string) {
	reads, echo := t.press(keys)
	fmt.Printf("typed %q: read %q, echo %q\n", keys, reads, echo)
}

// queue types keys that no one reads yet, and waits until that many bytes could be.
func (t *terminal) queue(keys string, readable int) {
	write(t.master, keys)
	await(fmt.Sprint(readable, " bytes of input"), func() bool { return waiting(t.replica) == readable })
}

// screen returns what has reached the master.
func (t *terminal) screen() string { return strings.Join(drain(t.master), "") }

// awaitScreen reads the master until it has shown text.
func (t *terminal) awaitScreen(text string) (shown string) {
	await(fmt.Sprintf("%q on the screen", text), func() bool {
		shown += t.screen()
		return strings.Contains(shown, text)
	})
	return shown
}

func (t *terminal) show() { fmt.Printf("input %q, screen %q\n", drain(t.replica), t.screen()) }

func write(fd int, text string) {
	if n := must(unix.Write(fd, []byte(text))); n < len(text) {
		panic("a short write")
	}
}

func tryWrite(fd int, text string) string { return outcome(unix.Write(fd, []byte(text))) }

// drain returns each read until one fails. An empty one is the end of a file.
func drain(fd int) (reads []string) {
	const enough = 100
	for buffer := make([]byte, 8192); len(reads) < enough; {
		n, err := unix.Read(fd, buffer)
		if err != nil {
			break
		}
		reads = append(reads, string(buffer[:n]))
	}
	return reads
}

// read describes one read.
func read(fd, size int) string {
	buffer := make([]byte, size)
	n, err := unix.Read(fd, buffer)
	if err != nil {
		return errorName(err)
	}
	return fmt.Sprintf("%q", buffer[:n])
}

func waiting(fd int) int { return int(must(unix.IoctlGetUint32(fd, unix.TIOCINQ))) }

func errorName(err error) string {
	if err == nil {
		return "ok"
	}
	if errno, ok := err.(unix.Errno); ok {
		return unix.ErrnoName(errno)
	}
	return err.Error()
}

func outcome[T any](value T, err error) string {
	if err != nil {
		return errorName(err)
	}
	return fmt.Sprint(value)
}

func getInt(fd int, request uint) string { return outcome(unix.IoctlGetUint32(fd, request)) }

func setInt(fd int, request uint, n int) string { return errorName(unix.IoctlSetInt(fd, request, n)) }

func ioctlAt(fd int, request uint, at unsafe.Pointer) string {
	if _, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(fd), uintptr(request), uintptr(at)); errno != 0 {
		return errorName(errno)
	}
	return "ok"
}

// poll names the events that fd has now.
func poll(fd int) (names []string) {
	fds := []unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN | unix.POLLPRI | unix.POLLOUT}}
	for err := error(unix.EINTR); err == unix.EINTR; {
		_, err = unix.Poll(fds, 0)
	}
	for bit, name := range []string{"in", "pri", "out", "err", "hup", "nval"} {
		if fds[0].Revents&(1<<bit) != 0 {
			names = append(names, name)
		}
	}
	return names
}

// later runs a call that blocks. The function that it returns waits for the result.
func later(call func() string) func() string {
	results := make(chan string, 1)
	go func() {
		// The signal with which Go preempts would cut a long call short. The thread ends with this goroutine.
		runtime.LockOSThread()
		check(unix.PthreadSigmask(unix.SIG_BLOCK, &unix.Sigset_t{Val: [16]uint64{1 << (unix.SIGURG - 1)}}, nil))
		results <- call()
	}()
	linger()
	return func() string {
		await("a blocked call", func() bool { return len(results) > 0 })
		return <-results
	}
}
