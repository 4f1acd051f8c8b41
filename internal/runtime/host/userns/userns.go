//go:build linux

// Package userns starts this program again as root of new namespaces, with
// as many user ids as the host grants.
package userns

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"
)

const (
	self = "/proc/self/exe"
	// awaitIDsVariable marks a process whose ids are not mapped yet. Its value
	// is the descriptor on which a byte arrives once they are.
	awaitIDsVariable = "SANDPIT_AWAIT_IDS"
)

// A Command is a run of this program in new namespaces and a new session.
type Command struct {
	// Args includes the process's name, by which it can tell what it is for.
	Args []string
	// Namespaces holds CLONE_NEW* flags. A user namespace is added for every
	// user but root.
	Namespaces uintptr
	// Files become the descriptors from 0 on. There must be at least three.
	Files []*os.File
	// Confine, unless nil, is given the call that starts the process, and its attributes.
	Confine func(attr *syscall.SysProcAttr, start func() error) error
}

// Start starts the command, which must call [Init] first. For a normal user
// it maps the ranges in /etc/subuid and /etc/subgid if it can, and otherwise
// only root.
func (c Command) Start() (*os.Process, error) {
	attr := c.procAttr()
	if os.Geteuid() != 0 {
		if process, err := c.startWithRanges(); err == nil {
			return process, nil
		}
		attr.Sys.Cloneflags |= unix.CLONE_NEWUSER
		attr.Sys.UidMappings = []syscall.SysProcIDMap{{HostID: os.Geteuid(), Size: 1}}
		attr.Sys.GidMappings = []syscall.SysProcIDMap{{HostID: os.Getegid(), Size: 1}}
	}
	return c.start(attr)
}

func (c Command) start(attr *os.ProcAttr) (process *os.Process, err error) {
	start := func() (err error) {
		process, err = os.StartProcess(self, c.Args, attr)
		return err
	}
	if c.Confine == nil {
		err = start()
	} else {
		err = c.Confine(attr.Sys, start)
	}
	return process, err
}

func (c Command) procAttr() *os.ProcAttr {
	return &os.ProcAttr{
		Env:   os.Environ(),
		Files: slices.Clone(c.Files),
		Sys:   &syscall.SysProcAttr{Cloneflags: c.Namespaces, Setsid: true},
	}
}

func (c Command) startWithRanges() (*os.Process, error) {
	mappers, err := findMappers()
	if err != nil {
		return nil, err
	}
	awaited, mapped, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer awaited.Close()
	defer mapped.Close()

	attr := c.procAttr()
	attr.Sys.Cloneflags |= unix.CLONE_NEWUSER
	attr.Env = append(attr.Env, fmt.Sprint(awaitIDsVariable, "=", len(attr.Files)))
	attr.Files = append(attr.Files, awaited)
	process, err := c.start(attr)
	if err != nil {
		return nil, err
	}
	if err := applyMappers(mappers, process.Pid, mapped); err != nil {
		killErr := process.Kill()
		_, waitErr := process.Wait()
		return nil, errors.Join(err, killErr, waitErr)
	}
	return process, nil
}

func applyMappers(mappers []mapper, pid int, mapped *os.File) error {
	for _, m := range mappers {
		if err := exec.Command(m.program, m.args(pid)...).Run(); err != nil {
			return err
		}
	}
	_, err := mapped.Write([]byte{1})
	return err
}

// Init completes the start of a [Command], and does nothing in any other
// process. A program that was executed before its ids were mapped has no
// capabilities, so Init waits for the mapping and executes it again.
func Init() error {
	fd, err := strconv.Atoi(os.Getenv(awaitIDsVariable))
	if err != nil {
		return nil //nolint:nilerr // the variable is not set
	}
	awaited := os.NewFile(uintptr(fd), "id mapping")
	_, err = awaited.Read(make([]byte, 1))
	if err := errors.Join(err, awaited.Close(), os.Unsetenv(awaitIDsVariable)); err != nil {
		return fmt.Errorf("waiting for user ids: %w", err)
	}
	return unix.Exec(self, os.Args, os.Environ())
}
