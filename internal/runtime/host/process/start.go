//go:build linux

package process

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/sandpit/sandpit/internal/runtime/host/cgroup"
)

// nobody is the id that every process has in its own namespace.
const nobody = 65534

// ErrRefused is matched, with its errno, by Linux's refusal of the program or its namespaces.
var ErrRefused = errors.New("the kernel refused")

// Options describe a process. The caller still owns the files after Start.
type Options struct {
	// Dir is where the process is recorded. If sandpit dies before that, the process must end by itself.
	Dir string
	// Program is one of Files. It is passed open because root's processes run
	// as nobody, who may not be able to reach its path.
	Program *os.File
	Args    []string
	Files   []*os.File
	Group   *cgroup.Group
	// GID, unless zero, is the group that root's process has in place of nobody's.
	GID int
}

// Start starts a process that outlives this one.
func Start(options Options) (*Process, error) {
	pidfd := -1
	attr := isolation(options.GID)
	attr.PidFD = &pidfd
	var started *os.Process
	err := options.Group.Start(attr, func() (err error) {
		started, err = os.StartProcess(fmt.Sprint("/proc/self/fd/", slices.Index(options.Files, options.Program)), options.Args,
			&os.ProcAttr{Dir: "/", Env: []string{}, Files: options.Files, Sys: attr})
		if err != nil {
			return fmt.Errorf("%w: %w", ErrRefused, errors.Unwrap(err))
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	defer started.Release() //nolint:errcheck // the Process has its own descriptor
	if pidfd < 0 {
		_ = started.Kill()
		return nil, errors.New("it needs Linux 5.6 or later")
	}
	p := watch(started.Pid, pidfd)
	// If guests together exhaust the machine, Linux then kills one of them, and not the server.
	_ = os.WriteFile(p.Path("oom_score_adj"), []byte("1000"), 0)

	identity, err := identify(p.pid)
	if err == nil {
		err = os.WriteFile(filepath.Join(options.Dir, identityFile), []byte(identity), 0o600)
	}
	if err != nil {
		p.Kill()
		return nil, fmt.Errorf("recording its process: %w", err)
	}
	return p, nil
}

// isolation makes the process nobody in a user namespace with that one id, so
// a normal user needs no range of ids. It uses its one capability to empty
// its root, and then drops that.
func isolation(rootGID int) *syscall.SysProcAttr {
	uid, gid := os.Geteuid(), os.Getegid()
	isRoot := isRoot()
	if isRoot {
		uid, gid = nobody, cmp.Or(rootGID, nobody)
	}
	return &syscall.SysProcAttr{
		Setsid: true,
		Cloneflags: unix.CLONE_NEWUSER | unix.CLONE_NEWNS | unix.CLONE_NEWPID |
			unix.CLONE_NEWNET | unix.CLONE_NEWIPC | unix.CLONE_NEWUTS,
		UidMappings:                []syscall.SysProcIDMap{{ContainerID: nobody, HostID: uid, Size: 1}},
		GidMappings:                []syscall.SysProcIDMap{{ContainerID: nobody, HostID: gid, Size: 1}},
		GidMappingsEnableSetgroups: isRoot, // to drop root's groups
		Credential:                 &syscall.Credential{Uid: nobody, Gid: nobody},
		AmbientCaps:                []uintptr{unix.CAP_SYS_ADMIN},
	}
}

// WriteProtect keeps a started process from changing a file that it is passed. It reports
// false if owners and modes cannot do that, because the process runs as our own user.
func WriteProtect(file *os.File) (bool, error) {
	const othersWrite = 0o022
	var stat unix.Stat_t
	if err := unix.Fstat(int(file.Fd()), &stat); err != nil || !isRoot() {
		return false, err
	}
	// Snapshots' memory files were once given to nobody.
	if stat.Uid == nobody || stat.Mode&othersWrite != 0 {
		return true, errors.Join(file.Chown(0, 0), file.Chmod(os.FileMode(stat.Mode).Perm()&^othersWrite))
	}
	return true, nil
}

// CheckExecutable fails for a program that [Start] could not run because of its mode.
func CheckExecutable(path string) error {
	if info, err := os.Stat(path); err == nil && os.Geteuid() == 0 && info.Mode()&0o005 != 0o005 {
		return fmt.Errorf("root's guests run as the user nobody, who may not execute %s\nAllow it with: chmod a+rx %[1]s", path)
	}
	return nil
}

func isRoot() bool { return os.Geteuid() == 0 && mapsNobody() }

// mapsNobody is false for the root of a user namespace with a single id, who is a normal user in effect.
func mapsNobody() bool {
	table, _ := os.ReadFile("/proc/self/uid_map")
	for line := range strings.Lines(string(table)) {
		var first, outside, count uint64
		if _, err := fmt.Sscan(line, &first, &outside, &count); err == nil && first <= nobody && nobody < first+count {
			return true
		}
	}
	return false
}
