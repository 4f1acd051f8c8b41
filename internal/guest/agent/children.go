//go:build linux

package agent

import (
	"fmt"
	"os"
	"os/signal"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"
)

// openFiles is AWS's limit. It can be raised only with all capabilities.
const openFiles = 1024

// children starts processes and reaps them, and every orphan too.
type children struct {
	mu      sync.Mutex
	running map[int]*child
	// cgroup, unless nil, is the directory of the one in which they start.
	cgroup  *os.File
	forkers map[privileges]forker
	// sharesMemoryLimit says that Linux may kill the init when they run out of memory.
	sharesMemoryLimit bool
}

type child struct {
	pid   int
	ended chan struct{}
	// These are valid once it has ended.
	code     int
	killedBy unix.Signal
}

func newChildren() *children {
	c := &children{running: map[int]*child{}, forkers: map[privileges]forker{}}
	endings := make(chan os.Signal, 1)
	signal.Notify(endings, unix.SIGCHLD)
	go func() {
		for range endings {
			c.reap()
		}
	}()
	return c
}

func (c *children) reap() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for {
		var status unix.WaitStatus
		pid, err := unix.Wait4(-1, &status, unix.WNOHANG, nil)
		if pid <= 0 && err != unix.EINTR {
			return
		}
		if child := c.running[pid]; child != nil {
			child.code = status.ExitStatus()
			if status.Signaled() {
				child.code, child.killedBy = 128+int(status.Signal()), status.Signal()
			}
			delete(c.running, pid)
			close(child.ended)
		}
	}
}

// signal does nothing to a child that has ended, whose id may be another's by now.
func (c *children) signal(child *child, s unix.Signal) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.running[child.pid] == child {
		_ = unix.Kill(child.pid, s)
	}
}

// signalGroup is signal for the process group that a child leads. It reports whether the child still ran.
func (c *children) signalGroup(child *child, s unix.Signal) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.running[child.pid] == child && unix.Kill(-child.pid, s) == nil
}

// start runs a program with only the privileges that it is allowed.
func (c *children) start(p *program, stdio [3]*os.File, attr syscall.SysProcAttr) (*child, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	allowed := privileges{p.AllCapabilities, p.Setuid}
	if c.forkers[allowed] == nil {
		f, err := newForker(allowed)
		if err != nil {
			return nil, explainStart(p, err)
		}
		c.forkers[allowed] = f
	}
	restore, err := limitOpenFiles(p.AllCapabilities)
	if err != nil {
		return nil, fmt.Errorf("limiting open files: %w", err)
	}
	defer restore()

	attr.Credential = &p.owner
	if c.cgroup != nil {
		attr.UseCgroupFD, attr.CgroupFD = true, int(c.cgroup.Fd())
	}
	started := &child{ended: make(chan struct{})}
	started.pid, err = c.forkers[allowed].forkExec(p, &syscall.ProcAttr{
		Dir:   p.WorkingDir,
		Env:   p.Env,
		Files: []uintptr{stdio[0].Fd(), stdio[1].Fd(), stdio[2].Fd()},
		Sys:   &attr,
	})
	if err != nil {
		return nil, explainStart(p, err)
	}
	if c.sharesMemoryLimit {
		preferForOOMKill(started.pid)
	}
	c.running[started.pid] = started
	return started, nil
}

// limitOpenFiles lowers our own limit for a child to inherit. Raising it again takes CAP_SYS_RESOURCE.
func limitOpenFiles(mayRaise bool) (restore func(), err error) {
	var ours syscall.Rlimit
	if err := syscall.Getrlimit(syscall.RLIMIT_NOFILE, &ours); err != nil {
		return nil, err
	}
	theirs := syscall.Rlimit{Cur: min(openFiles, ours.Max), Max: min(openFiles, ours.Max)}
	if mayRaise {
		theirs.Max = ours.Max
	}
	return func() { _ = syscall.Setrlimit(syscall.RLIMIT_NOFILE, &ours) }, syscall.Setrlimit(syscall.RLIMIT_NOFILE, &theirs)
}
