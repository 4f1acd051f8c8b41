//go:build linux

package agent

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandpit/sandpit/internal/guest"
)

// drainTimeout is how long a command's output is waited for after its exit. A child may hold the pipes for ever.
const drainTimeout = 100 * time.Millisecond

// command is one that the host has started, in a session and process group of its own.
type command struct {
	guest.Command
	id string
	// spawned is set for [guest.Spawn]. killed is closed when such a command has been sent SIGKILL.
	spawned    bool
	killed     chan struct{}
	markKilled func()
	startedAt  time.Time
	process    *child
	output     *transcript
	// stdin, stdout and stderr are our ends. With a terminal, the first two are that and the last is nil.
	stdin, stdout, stderr *os.File
	terminal              *terminal // nil if it has none
	input                 inputQueue
	signals               tokens
	timedOut              atomic.Bool
	// endedAt is guarded by the table's mutex.
	endedAt time.Time
}

func newCommand(id string, spec guest.Command) *command {
	c := &command{Command: spec, id: id, startedAt: time.Now(), output: newTranscript(), input: newInputQueue(), killed: make(chan struct{})}
	c.markKilled = sync.OnceFunc(func() {
		close(c.killed)
		c.output.hurry()
	})
	return c
}

func (a *agent) startCommand(c *command) error {
	if c.spawned {
		if err := a.logIn(&c.Command); err != nil {
			return err
		}
	}
	p, err := a.resolveCommand(c.Command)
	if err != nil {
		return err
	}
	theirs, err := c.openStdio()
	if err == nil {
		for _, file := range theirs {
			if file.Name() != os.DevNull {
				_ = file.Chown(int(p.owner.Uid), -1) // if this fails, the command only cannot reopen /dev/stdout
			}
		}
		c.process, err = a.children.start(p, theirs, syscall.SysProcAttr{Setsid: true, Setctty: c.Terminal != nil})
	}
	if err != nil || c.terminal == nil {
		closeAll(theirs[:]...)
	}
	if err != nil {
		closeAll(c.stdin, c.stdout, c.stderr)
		return err
	}
	c.Args, c.Env = clipArgs(c.Args), nil
	go a.superviseCommand(c)
	return nil
}

func (a *agent) resolveCommand(spec guest.Command) (*program, error) {
	settings := a.commandDefaults()
	settings.Args, settings.User = spec.Args, cmp.Or(spec.User, settings.User)
	if spec.Terminal != nil {
		settings.Env = slices.Concat([]string{"TERM=xterm"}, settings.Env)
	}
	settings.Env = slices.Concat(settings.Env, spec.Env)
	if spec.Dir != "" {
		settings.WorkingDir = a.absolute(spec.Dir)
		if info, err := os.Stat(settings.WorkingDir); err != nil || !info.IsDir() {
			return nil, &guest.Failure{Missing: guest.MissingPath, Message: "the MicroVM has no directory " + settings.WorkingDir + " to work in"}
		}
	}
	p, err := resolve(settings)
	if p == nil {
		return nil, err
	}
	if err != nil {
		return nil, &guest.Failure{Missing: guest.MissingProgram, Message: fmt.Sprintf("the MicroVM has no program %q on its %s", spec.Args[0], p.Env[0])}
	}
	if _, err := os.Stat(p.path); errors.Is(err, fs.ErrNotExist) {
		return nil, &guest.Failure{Missing: guest.MissingProgram, Message: "the MicroVM has no program " + p.path}
	}
	return p, nil
}

// openStdio returns the program's ends.
func (c *command) openStdio() (theirs [3]*os.File, err error) {
	if c.Terminal != nil {
		if c.terminal, err = openTerminal(); err != nil {
			return theirs, err
		}
		c.stdin, c.stdout = c.terminal.master, c.terminal.master
		return c.terminal.stdio(), c.resize(*c.Terminal)
	}
	var failures [3]error
	if c.Stdin {
		c.stdin, theirs[0], failures[0] = newPipe(writeEnd)
	} else {
		theirs[0], failures[0] = openNull()
	}
	c.stdout, theirs[1], failures[1] = newPipe(readEnd)
	c.stderr, theirs[2], failures[2] = newPipe(readEnd)
	return theirs, cmp.Or(failures[:]...)
}

const readEnd, writeEnd = 0, 1

// newPipe is os.Pipe in half the system calls, since only our end goes into Go's poller.
func newPipe(ourEnd int) (ours, theirs *os.File, err error) {
	var ends [2]int
	if err := unix.Pipe2(ends[:], unix.O_CLOEXEC); err != nil {
		return nil, nil, os.NewSyscallError("pipe2", err)
	}
	_, err = unix.FcntlInt(uintptr(ends[ourEnd]), unix.F_SETFL, unix.O_NONBLOCK)
	return os.NewFile(uintptr(ends[ourEnd]), "pipe"), os.NewFile(uintptr(ends[1-ourEnd]), "pipe"), err
}

func closeAll(files ...*os.File) {
	for _, file := range files {
		file.Close() // harmless on a nil or closed file
	}
}

func (a *agent) superviseCommand(c *command) {
	var pumps sync.WaitGroup
	pumps.Go(func() { c.pump(c.stdout, false) })
	if c.stderr != nil {
		pumps.Go(func() { c.pump(c.stderr, true) })
	}
	if c.stdin != nil {
		go c.feed()
	}
	var expired <-chan time.Time
	if c.Timeout > 0 {
		expired = time.After(c.Timeout)
	}
	select {
	case <-expired:
		c.timedOut.Store(a.signalCommand(c, unix.SIGKILL))
		<-c.process.ended
	case <-c.process.ended:
	}
	if c.spawned && c.terminal == nil {
		c.awaitOutput(&pumps, expired)
	}
	if c.terminal != nil {
		c.terminal.replica.Close()
	}
	for _, file := range []*os.File{c.stdout, c.stderr} {
		_ = file.SetReadDeadline(time.Now().Add(drainTimeout)) // it may be closed
	}
	pumps.Wait()
	c.stdin.Close()
	c.output.end()
	a.commands.noteEnd(c)
}

// signalCommand reports whether the command still ran.
func (a *agent) signalCommand(c *command, s unix.Signal) bool {
	if !c.spawned {
		return a.children.signalGroup(c.process, s)
	}
	ran := !c.output.hasEnded()
	a.children.signal(c.process, s)
	if s == unix.SIGKILL {
		c.markKilled()
	}
	return ran
}

// awaitOutput waits for the children that still hold the command's output.
func (c *command) awaitOutput(pumps *sync.WaitGroup, expired <-chan time.Time) {
	closed := make(chan struct{})
	go func() {
		pumps.Wait()
		close(closed)
	}()
	select {
	case <-closed:
	case <-c.killed:
	case <-expired:
		c.timedOut.Store(true)
		c.markKilled()
	}
}

// pump passes on all that the command printed before it exited, however slow its reader is.
func (c *command) pump(from *os.File, isStderr bool) {
	buffer := make([]byte, 32<<10)
	var err error
	for err == nil {
		var n int
		n, err = from.Read(buffer)
		c.output.add(buffer[:n], isStderr)
	}
	if errors.Is(err, os.ErrDeadlineExceeded) {
		drain(from, buffer, func(text []byte) { c.output.add(text, isStderr) })
	}
	if err == io.EOF {
		from.Close()
		return
	}
	go func() { // a child that outlives the command must neither block nor die of SIGPIPE
		defer from.Close()
		for err := from.SetReadDeadline(time.Time{}); err == nil; {
			_, err = from.Read(buffer)
		}
	}()
}

// drain passes on what the pipe holds now, ignoring the deadline. It ends even if a writer keeps up with it.
func drain(from *os.File, buffer []byte, pass func([]byte)) {
	for left := maxPipeBytes; left > 0; {
		n := readWaiting(from, buffer)
		if n <= 0 {
			return
		}
		pass(buffer[:n])
		left -= n
	}
}

func readWaiting(from *os.File, buffer []byte) (n int) {
	control(from, func(fd int) {
		for err := error(unix.EINTR); err == unix.EINTR; {
			n, err = unix.Read(fd, buffer)
		}
	})
	return n
}

func (c *command) resize(size guest.TerminalSize) error {
	if c.terminal == nil {
		return errors.New("the command has no terminal")
	}
	c.terminal.resize(size)
	return nil
}

func (c *command) status() guest.CommandStatus {
	status := guest.CommandStatus{ID: c.id, Args: c.Args, Terminal: c.Terminal != nil, StartedAt: c.startedAt, Ended: c.output.hasEnded()}
	status.OutputBytes, status.PID = c.output.length(), c.process.pid
	if status.Ended {
		status.ExitCode, status.Signal, status.TimedOut = c.process.code, int(c.process.killedBy), c.timedOut.Load()
	}
	return status
}

func clipArgs(args []string) (clipped []string) {
	room := guest.MaxListedArgsBytes
	for _, arg := range args {
		if len(arg) >= room {
			return append(clipped, arg[:room]+"…")
		}
		clipped, room = append(clipped, arg), room-len(arg)-1
	}
	return clipped
}
