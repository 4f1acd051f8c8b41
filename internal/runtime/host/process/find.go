//go:build linux

package process

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

const identityFile = "process"

var (
	// identityPattern matches what identify returns.
	identityPattern = regexp.MustCompile(`^(\d+) \d+ [0-9a-f-]{36}\n$`)
	// namespaceInit matches the status of the first process of a namespace below ours.
	namespaceInit = regexp.MustCompile(`\nNSpid:(\t\d+)+\t1\n`)
)

// Find opens the process that any sandpit started for dir. It returns ErrGone only if that has certainly ended.
func Find(dir string) (*Process, error) {
	path := filepath.Join(dir, identityFile)
	recorded, err := os.ReadFile(path)
	if match := identityPattern.FindSubmatch(recorded); match != nil {
		pid, _ := strconv.Atoi(string(match[1])) // it is digits
		return open(pid, string(recorded))
	}
	if err == nil {
		err = fmt.Errorf("%s is empty or has changed", path)
	}
	// What a search finds is not adopted, since any process can claim to be a guest.
	found, searchErr := Search(dir)
	if searchErr != nil {
		if errors.Is(searchErr, ErrGone) {
			return nil, ErrGone
		}
		return nil, errors.Join(err, searchErr)
	}
	found.Detach()
	return nil, fmt.Errorf("the guest still runs, as process %d, but its record cannot be read: %w\nRestore that file", found.pid, err)
}

// Search finds the process of dir by its arguments, without its record. It returns ErrGone if there is none.
func Search(dir string) (*Process, error) {
	entries, err := os.ReadDir("/proc")
	if err != nil {
		return nil, err
	}
	for _, entry := range entries {
		pid, err := strconv.Atoi(entry.Name())
		if err != nil {
			continue
		}
		found, err := openIfGuestOf(pid, dir)
		if !hasVanished(err) && !errors.Is(err, fs.ErrPermission) { // a process that we may not see is not ours
			return found, err
		}
	}
	return nil, ErrGone
}

// openIfGuestOf returns ErrGone for any process but that of dir.
func openIfGuestOf(pid int, dir string) (*Process, error) {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	if err != nil {
		return nil, err
	}
	if !namespaceInit.Match(status) {
		return nil, ErrGone
	}
	identity, err := identify(pid)
	if err != nil {
		return nil, err
	}
	commandLine, err := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", pid))
	if err != nil {
		return nil, err
	}
	// These are gVisor's form and QEMU's.
	args := strings.Split(string(commandLine), "\x00")
	if !slices.Contains(args, dir) && !slices.Contains(args, "guest="+strings.ReplaceAll(dir, ",", ",,")) {
		return nil, ErrGone
	}
	return open(pid, identity)
}

// open returns ErrGone unless pid still has that identity.
func open(pid int, identity string) (*Process, error) {
	pidfd, err := unix.PidfdOpen(pid, 0)
	if hasVanished(err) || errors.Is(err, unix.EINVAL) { // the id may be a thread's by now
		return nil, ErrGone
	} else if err != nil {
		return nil, os.NewSyscallError("pidfd_open", err)
	}
	// Checked after opening, so that the descriptor is of the process that was checked.
	current, err := identify(pid)
	if err == nil && current == identity {
		return watch(pid, pidfd), nil
	}
	unix.Close(pidfd)
	if err == nil || hasVanished(err) {
		return nil, ErrGone
	}
	return nil, err
}

func hasVanished(err error) bool {
	return errors.Is(err, ErrGone) || errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ESRCH)
}
