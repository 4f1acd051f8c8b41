package cgroup

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

const (
	// parentVariable names the directory of a group that is set aside for guests.
	parentVariable = "SANDPIT_CGROUP"
	// leaf takes the processes of the guests' parent, since a version 2 group
	// has either processes or limited children.
	leaf = "sandpit-main"
)

func (t *Tree) openV2(own string) error {
	if own == "" {
		return errors.New("no cgroups are mounted")
	}
	parent, err := namedParent()
	switch {
	case err != nil:
	case parent != "":
		err = prepareParent(parent, own)
	default:
		parent, err = makeParent(own)
	}
	if err != nil {
		return err
	}
	for _, name := range controllers {
		if enableController(parent, name) == nil {
			t.dirs[name] = parent
		} else {
			err = fmt.Errorf("%s cannot enable the %s controller for its children", parent, name)
		}
	}
	return err
}

func enableController(parent, controller string) error {
	return write(parent, "cgroup.subtree_control", "+"+controller)
}

// namedParent returns "" if no group is named.
func namedParent() (string, error) {
	dir := os.Getenv(parentVariable)
	if dir == "" {
		return "", nil
	}
	var mount unix.Statfs_t
	if !filepath.IsAbs(dir) || unix.Statfs(dir, &mount) != nil || mount.Type != unix.CGROUP2_SUPER_MAGIC {
		return "", fmt.Errorf("%s is %q, which is not the full path of a cgroup", parentVariable, dir)
	}
	return filepath.Clean(dir), nil
}

// prepareParent prepares parent for child groups, in which a process in own will start processes.
func prepareParent(parent, own string) error {
	if err := checkWritable(parent); err != nil {
		return err
	}
	// Linux requires write access to this file to move a process between the two groups.
	procs := filepath.Join(commonAncestor(parent, own), "cgroup.procs")
	if err := unix.Access(procs, unix.W_OK); err != nil {
		return fmt.Errorf("starting a process in %s needs write access to %s (%w)", parent, procs, err)
	}
	return moveProcessesToLeaf(parent)
}

func commonAncestor(a, b string) string {
	for a != "/" && !strings.HasPrefix(b+"/", a+"/") {
		a = filepath.Dir(a)
	}
	return a
}

// makeParent returns a group at or above own that may have children with limits.
func makeParent(own string) (string, error) {
	above := filepath.Dir(own)
	if filepath.Base(own) == leaf {
		return above, checkWritable(above)
	}
	if err := checkWritable(own); err != nil {
		return "", err
	}
	if isRoot(own) || read(own, "cgroup.procs") == strconv.Itoa(os.Getpid()) {
		return own, moveProcessesToLeaf(own)
	}
	// It is shared, as a terminal's is with the shell.
	_, limited := number(own, "memory.max")
	_, throttled := number(own, "cpu.max")
	if limited || throttled || read(above, "cgroup.controllers") == "" || checkWritable(above) != nil {
		return "", fmt.Errorf("sandpit shares the cgroup %s with other processes", own)
	}
	return above, nil
}

// isRoot is false at the top of a container's cgroups.
func isRoot(dir string) bool { return read(dir, "cgroup.type") == "" }

// moveProcessesToLeaf moves a group's processes into its leaf. The root may keep them.
func moveProcessesToLeaf(dir string) error {
	if isRoot(dir) {
		return nil
	}
	to := filepath.Join(dir, leaf)
	for pid := range strings.FieldsSeq(read(dir, "cgroup.procs")) {
		if err := os.MkdirAll(to, 0o755); err != nil {
			return err
		}
		if err := write(to, "cgroup.procs", pid); err != nil && !errors.Is(err, unix.ESRCH) {
			return err
		}
	}
	return nil
}
