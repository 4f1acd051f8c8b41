//go:build linux && cluster

package cluster

import (
	"errors"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

// cgroups are a machine's directories, one in each hierarchy. They are below the caller's own, whose limits still hold.
type cgroups []string

// makeCgroups also returns those that it made before a failure.
func makeCgroups(name string) (made cgroups, _ error) {
	table, err := os.ReadFile("/proc/self/cgroup")
	if err != nil {
		return nil, err
	}
	for line := range strings.Lines(string(table)) {
		fields := strings.SplitN(strings.TrimSpace(line), ":", 3)
		if fields[1] == "" { // version 2
			continue
		}
		own := filepath.Join("/sys/fs/cgroup", strings.TrimPrefix(fields[1], "name="), fields[2])
		dir := filepath.Join(own, name)
		if err := os.Mkdir(dir, 0o755); err != nil {
			return made, err
		}
		made = append(made, dir)
		for _, file := range []string{"cpuset.cpus", "cpuset.mems"} { // a cpuset takes no process until it has these
			if value, err := os.ReadFile(filepath.Join(own, file)); err == nil {
				if err := os.WriteFile(filepath.Join(dir, file), value, 0); err != nil {
					return made, err
				}
			}
		}
	}
	return made, nil
}

// command runs a program that is in the cgroups from its start.
func (c cgroups) command(args ...string) *exec.Cmd {
	const enter = `while [ "$1" != -- ]; do echo 0 >"$1/cgroup.procs"; shift; done; shift; exec "$@"`
	return exec.Command("sh", slices.Concat([]string{"-ec", enter, "sh"}, c, []string{"--"}, args)...)
}

// all returns the directories and those below them, each before its children.
func (c cgroups) all() (dirs []string) {
	for _, top := range c {
		_ = filepath.WalkDir(top, func(path string, entry fs.DirEntry, err error) error {
			if err == nil && entry.IsDir() { // one may be removed meanwhile
				dirs = append(dirs, path)
			}
			return nil
		})
	}
	return dirs
}

// remove waits for processes that have been killed to leave.
func (c cgroups) remove() error {
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(10 * time.Millisecond) {
		var err error
		for _, dir := range slices.Backward(c.all()) {
			err = errors.Join(err, os.Remove(dir))
		}
		if err == nil || time.Now().After(deadline) {
			return err
		}
	}
}
