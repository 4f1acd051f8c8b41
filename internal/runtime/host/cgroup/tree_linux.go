package cgroup

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"
)

const (
	memory = "memory"
	cpu    = "cpu"
	pids   = "pids"
	// unified stands for version 2, whose one hierarchy names no controller.
	unified = ""
)

var controllers = []string{memory, cpu, pids}

// Tree is where this process may make groups. A nil Tree makes groups that limit nothing.
type Tree struct {
	v2 bool
	// dirs has the parent directory for each controller that can be used.
	dirs map[string]string
}

// Open finds the tree. If some limits cannot be enforced it returns an error, whose
// second line says what to do, together with a Tree for any others.
func Open() (*Tree, error) {
	own, err := ownDirs()
	t := &Tree{v2: own[memory] == "", dirs: map[string]string{}}
	switch {
	case err != nil:
	case t.v2:
		err = t.openV2(own[unified])
	default:
		err = t.openV1(own)
	}
	if err == nil {
		return t, nil
	}

	missing := slices.DeleteFunc(slices.Clone(controllers), func(name string) bool { return t.dirs[name] != "" })
	err = fmt.Errorf("the %s of guests cannot be limited: %w\n%s", wordList(missing), err, t.advice())
	if len(t.dirs) == 0 {
		return nil, err
	}
	return t, err
}

func wordList(names []string) string {
	list := strings.NewReplacer(cpu, "CPU", pids, "processes").Replace(strings.Join(names, ", "))
	if i := strings.LastIndex(list, ", "); i >= 0 {
		return list[:i] + " and " + list[i+2:]
	}
	return list
}

func (t *Tree) advice() string {
	_, err := os.Stat("/run/systemd/system")
	switch hasSystemd := err == nil; {
	case t.v2 && os.Getenv(parentVariable) != "":
		return "Set " + parentVariable + " to a cgroup that is delegated to this user, or unset it"
	case os.Geteuid() == 0 && !hasSystemd:
		return "In a container, start it with --privileged and make sandpit its only process"
	case os.Geteuid() == 0:
		return "Run it as: systemd-run --scope -p Delegate=yes sandpit …"
	case !t.v2 || !hasSystemd:
		return "Run sandpit as root, or in a cgroup that its user owns"
	case t.dirs[memory] != "":
		return "Add Delegate=cpu memory pids under [Service] with `sudo systemctl edit user@.service`, and log in again"
	default:
		return "Run it as: systemd-run --user --scope -p Delegate=yes sandpit …"
	}
}

func (t *Tree) String() string {
	switch {
	case t == nil:
		return "no cgroups"
	case t.v2:
		return "cgroup v2"
	default:
		return "cgroup v1"
	}
}

func (t *Tree) openV1(own map[string]string) (firstErr error) {
	for _, name := range controllers {
		err := fmt.Errorf("the %s cgroup is not mounted", name)
		if own[name] != "" {
			err = checkWritable(own[name])
		}
		if err == nil {
			t.dirs[name] = own[name]
		}
		firstErr = cmp.Or(firstErr, err)
	}
	return firstErr
}

func checkWritable(dir string) error {
	if err := unix.Access(dir, unix.W_OK); err != nil {
		return fmt.Errorf("the cgroup %s is not delegated to this user (%w)", dir, err)
	}
	return nil
}

// ownDirs returns this process's group in each mounted hierarchy, by controller.
func ownDirs() (map[string]string, error) {
	table, err := os.ReadFile("/proc/self/cgroup")
	if err != nil {
		return nil, err
	}
	mounts, err := mountinfo.GetMounts(mountinfo.FSTypeFilter("cgroup", "cgroup2"))
	return locate(string(table), mounts), err
}

func locate(table string, mounts []*mountinfo.Info) map[string]string {
	dirs := map[string]string{}
	for line := range strings.Lines(table) {
		fields := strings.SplitN(strings.TrimSpace(line), ":", 3)
		if len(fields) != 3 || strings.HasPrefix(fields[2], "/..") {
			continue
		}
		for name := range strings.SplitSeq(fields[1], ",") {
			for _, mount := range mounts {
				serves := slices.Contains(strings.Split(mount.VFSOptions, ","), name) || name == unified && mount.FSType == "cgroup2"
				if !serves {
					continue
				}
				if dir := locateIn(mount, fields[2]); dir != "" {
					dirs[name] = dir
				}
			}
		}
	}
	return dirs
}

// locateIn returns the directory of this process's group, or "" if the mount lacks it.
func locateIn(mount *mountinfo.Info, group string) string {
	if !strings.HasPrefix(mount.Root+"/", "/../") {
		// A container may have only its own part of the hierarchy mounted.
		if within, err := filepath.Rel(mount.Root, group); err == nil && filepath.IsLocal(within) {
			return filepath.Join(mount.Mountpoint, within)
		}
		return ""
	}
	// The mount starts above our cgroup namespace, as the node's does in a pod. Linux says how far above, but not by which names.
	depth := strings.Count(mount.Root, "/")
	if mount.Root != strings.Repeat("/..", depth) {
		return ""
	}
	candidates, _ := filepath.Glob(mount.Mountpoint + strings.Repeat("/*", depth)) // a bad pattern finds nothing
	for _, top := range candidates {
		if dir := filepath.Join(top, group); slices.Contains(strings.Fields(read(dir, "cgroup.procs")), strconv.Itoa(os.Getpid())) {
			return dir
		}
	}
	return ""
}
