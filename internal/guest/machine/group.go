//go:build linux

package machine

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"strconv"
	"time"

	"golang.org/x/sys/unix"
)

const (
	cgroups       = "/sys/fs/cgroup"
	freezeTimeout = 10 * time.Second
)

// Group is the cgroup of every process but the init.
type Group struct {
	// Dir is for CLONE_INTO_CGROUP.
	Dir *os.File
	// These are opened before the app's view of them becomes read-only.
	freeze, events *os.File
}

func newGroup(maxTasks int) (g *Group, err error) {
	// The files are opened through a mount that is then detached, so only the init keeps access to it.
	if err := mountAll(mount{"cgroup2", cgroups, "cgroup2", restricted, ""}); err != nil {
		return nil, err
	}
	const dir = cgroups + "/app"
	if err := errors.Join(os.WriteFile(cgroups+"/cgroup.subtree_control", []byte("+pids"), 0), os.Mkdir(dir, 0o755),
		os.WriteFile(dir+"/pids.max", []byte(strconv.Itoa(maxTasks)), 0)); err != nil {
		return nil, err
	}
	open := func(name string, flags int) *os.File {
		file, openErr := os.OpenFile(dir+name, flags, 0)
		err = errors.Join(err, openErr)
		return file
	}
	g = &Group{open("", os.O_RDONLY), open("/cgroup.freeze", os.O_WRONLY), open("/cgroup.events", os.O_RDONLY)}
	return g, errors.Join(err, unix.Unmount(cgroups, unix.MNT_DETACH), mountAll(mount{"cgroup2", cgroups, "cgroup2", restricted, ""}))
}

// Freeze returns when no process of the group runs.
func (g *Group) Freeze() error {
	if _, err := g.freeze.WriteString("1"); err != nil {
		return err
	}
	events := make([]byte, 256)
	for deadline := time.Now().Add(freezeTimeout); time.Now().Before(deadline); time.Sleep(time.Millisecond) {
		if n, _ := g.events.ReadAt(events, 0); bytes.Contains(events[:n], []byte("frozen 1")) {
			return nil
		}
	}
	return fmt.Errorf("a process was still busy in the kernel after %s", freezeTimeout)
}

// Thaw undoes Freeze, even one that failed.
func (g *Group) Thaw() error {
	_, err := g.freeze.WriteString("0")
	return err
}

// RanOutOfMemory reports whether the guest's kernel has run out of memory and killed a process.
func RanOutOfMemory() bool {
	counts, err := os.ReadFile("/proc/vmstat")
	return err == nil && !bytes.Contains(counts, []byte("\noom_kill 0\n"))
}
