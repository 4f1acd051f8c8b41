//go:build linux

package agent

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/sandpit/sandpit/internal/util/processor"
)

// explainStart says why a program did not start. EACCES can mean the working directory or the program, so it checks which.
func explainStart(p *program, err error) error {
	for dir := filepath.Clean(p.WorkingDir); err == unix.EACCES && dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if !mayEnter(p.owner, dir) {
			return fmt.Errorf("user %d may not enter %s; choose another user, or another working directory", p.owner.Uid, dir)
		}
	}
	if err == unix.ENOEXEC {
		if mismatch := processor.Mismatch(p.path, p.open); mismatch != "" {
			return fmt.Errorf("%s; sandpit does not emulate it, so build or download the program for %s", mismatch, processor.Native)
		}
	}
	return explainExec(p.path, err)
}

// open finds a file as the program would. It does not wait for a named pipe's writer.
func (p *program) open(path string) (*os.File, error) {
	return os.OpenFile(resolvePath(p.WorkingDir, path), os.O_RDONLY|unix.O_NONBLOCK|unix.O_NOCTTY, 0)
}

func mayEnter(who syscall.Credential, dir string) bool {
	var stat unix.Stat_t
	switch {
	case who.Uid == 0 || unix.Stat(dir, &stat) != nil:
		return true
	case who.Uid == stat.Uid:
		return stat.Mode&unix.S_IXUSR != 0
	case who.Gid == stat.Gid || slices.Contains(who.Groups, stat.Gid):
		return stat.Mode&unix.S_IXGRP != 0
	default:
		return stat.Mode&unix.S_IXOTH != 0
	}
}

// explainExec turns an errno from exec into advice.
func explainExec(program string, err error) error {
	_, statErr := os.Stat(program)
	switch {
	case err == unix.ENOENT && statErr != nil && program == "/bin/sh":
		return errors.New(`the image has no /bin/sh, which the shell form of CMD needs; write it as CMD ["/program"]`)
	case err == unix.ENOENT && statErr != nil:
		return fmt.Errorf("the image has no file %s", program)
	case err == unix.ENOENT:
		return fmt.Errorf("%s needs an interpreter or a C library that the image lacks; link it statically, or fix its #! line and line endings", program)
	case err == unix.EACCES:
		return fmt.Errorf("%s may not be executed; use chmod +x, or COPY --chmod=755", program)
	case err == unix.E2BIG, err == unix.ENAMETOOLONG && statErr == nil: // gVisor's errno for one long argument
		return fmt.Errorf("the arguments or variables of %s are too long, as one of more than 128 KiB is; pass the data on stdin, or in a file", program)
	case err == unix.ENOEXEC:
		return fmt.Errorf("%s is neither a program for linux/%s nor a script with a #! line", program, runtime.GOARCH)
	default:
		return fmt.Errorf("running %s: %w", program, err)
	}
}
