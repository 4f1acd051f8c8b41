package cgroup

import (
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

const (
	periodMicroseconds = 100_000
	// removeTimeout covers a process that has been reaped while its last threads are still leaving.
	removeTimeout = 5 * time.Second
)

// Limits bound all the processes of a group together.
type Limits struct {
	MemoryBytes int64 `json:"memoryBytes"`
	// CPUs is a ceiling. On a busy machine a group weighs as much as one process for every two.
	CPUs int `json:"cpus"`
	// Tasks counts processes and threads.
	Tasks int `json:"tasks"`
}

// Group is one set of limits. Its JSON is a stored format.
type Group struct {
	V2 bool `json:"v2"`
	// Dirs has the group's directory for each controller. It is empty if nothing is limited.
	Dirs   map[string]string `json:"dirs"`
	Limits Limits            `json:"limits"`
}

// New makes a group. It first records it in the file at record, so that another process can [Load] and remove it if this one dies.
func (t *Tree) New(record string, limits Limits) (*Group, error) {
	g := &Group{Dirs: map[string]string{}, Limits: limits}
	if t == nil {
		return g, nil
	}
	g.V2 = t.v2
	name := "sandpit-" + strings.ToLower(rand.Text())
	for controller, parent := range t.dirs {
		g.Dirs[controller] = filepath.Join(parent, name)
		if t.v2 {
			// systemd's reload takes back from a slice what its own units do not use. Setting the limits reports a failure.
			_ = enableController(parent, controller)
		}
	}
	data, _ := json.Marshal(g) // plain data cannot fail
	err := os.WriteFile(record, data, 0o600)
	for _, dir := range g.Dirs {
		if err == nil {
			err = os.MkdirAll(dir, 0o755)
		}
	}
	if err == nil {
		err = g.apply()
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("setting the guest's limits: %w", err), g.Remove())
	}
	return g, nil
}

// Load returns the group that New recorded, or one that limits nothing.
func Load(record string) *Group {
	var g Group
	if data, err := os.ReadFile(record); err != nil || json.Unmarshal(data, &g) != nil {
		return &Group{}
	}
	return &g
}

type setting struct {
	controller, file string
	value            any
	// ignoredErr is an error that can be ignored, because the group is still limited enough.
	ignoredErr error
}

func (g *Group) settings() []setting {
	l := g.Limits
	quota := l.CPUs * periodMicroseconds
	if g.V2 {
		return []setting{
			{memory, "memory.max", l.MemoryBytes, nil},
			{memory, "memory.swap.max", 0, fs.ErrNotExist},
			{cpu, "cpu.max", fmt.Sprint(quota, " ", periodMicroseconds), nil},
			{cpu, "cpu.weight", 50 * l.CPUs, nil},
			{pids, "pids.max", l.Tasks, nil},
		}
	}
	return []setting{
		{memory, "memory.limit_in_bytes", l.MemoryBytes, nil},
		{memory, "memory.memsw.limit_in_bytes", l.MemoryBytes, fs.ErrNotExist},
		{memory, "memory.swappiness", 0, fs.ErrNotExist},
		{cpu, "cpu.cfs_quota_us", quota, unix.EINVAL}, // a parent's quota is lower
		{cpu, "cpu.shares", 512 * l.CPUs, nil},
		{pids, "pids.max", l.Tasks, nil},
	}
}

func (g *Group) apply() error {
	for _, s := range g.settings() {
		dir := g.Dirs[s.controller]
		if dir == "" {
			continue
		}
		if err := write(dir, s.file, s.value); err != nil && !errors.Is(err, s.ignoredErr) {
			return err
		}
	}
	return nil
}

// Start calls start, which must start one process with attr. The process is
// in the group from its first instruction, so none of its children can be outside.
func (g *Group) Start(attr *syscall.SysProcAttr, start func() error) error {
	dirs := slices.Collect(maps.Values(g.Dirs))
	if len(dirs) == 0 {
		return start()
	}
	if !g.V2 {
		return onOwnThread(func() error { return g.startFromWithin(start) })
	}
	group, err := os.Open(dirs[0]) // they are all one
	if err != nil {
		return err
	}
	defer group.Close()
	attr.UseCgroupFD, attr.CgroupFD = true, int(group.Fd())
	return start()
}

// startFromWithin moves the calling thread into a version 1 group, for the child to inherit.
func (g *Group) startFromWithin(start func() error) error {
	const callingThread = 0
	for _, dir := range g.Dirs {
		if err := write(dir, "tasks", callingThread); err != nil {
			return err
		}
	}
	return start()
}

// onOwnThread runs do on a thread that ends with it. That is never the first
// thread, which cannot end, and whose group pays for the whole process's memory.
func onOwnThread(do func() error) error {
	result := make(chan error)
	go func() {
		runtime.LockOSThread()
		if unix.Gettid() != os.Getpid() {
			result <- do()
			return
		}
		defer runtime.UnlockOSThread()
		result <- onOwnThread(do)
	}()
	return <-result
}

// UnreclaimableBytes is the group's memory that is not a cache of files on disk.
func (g *Group) UnreclaimableBytes() int64 {
	switch dir := g.Dirs[memory]; {
	case dir == "":
		return 0
	case g.V2:
		return entry(dir, "memory.stat", "anon") + entry(dir, "memory.stat", "shmem")
	default:
		return entry(dir, "memory.stat", "total_rss") + entry(dir, "memory.stat", "total_shmem")
	}
}

// WasKilledForMemory reports whether Linux has killed a process of the group because the group or the machine ran out of memory.
func (g *Group) WasKilledForMemory() bool {
	file := "memory.oom_control"
	if g.V2 {
		file = "memory.events"
	}
	return g.Dirs[memory] != "" && entry(g.Dirs[memory], file, "oom_kill") > 0
}

// RanOutOfMemory reports whether Linux has killed a process of the group because the group reached its own limit.
func (g *Group) RanOutOfMemory() bool {
	switch dir := g.Dirs[memory]; {
	case !g.WasKilledForMemory():
		return false
	case g.V2:
		return entry(dir, "memory.events", "oom") > 0
	default:
		peak, _ := number(dir, "memory.max_usage_in_bytes")
		return peak > g.Limits.MemoryBytes/10*9
	}
}

// RanOutOfTasks reports whether Linux has refused the group a process or a thread.
func (g *Group) RanOutOfTasks() bool {
	return g.Dirs[pids] != "" && entry(g.Dirs[pids], "pids.events", "max") > 0
}

// Remove removes a group whose processes have ended. A repeat is safe.
func (g *Group) Remove() (failure error) {
	deadline := time.Now().Add(removeTimeout)
	for _, dir := range g.Dirs {
		err := unix.Rmdir(dir)
		for ; err == unix.EBUSY && time.Now().Before(deadline); err = unix.Rmdir(dir) {
			time.Sleep(2 * time.Millisecond)
		}
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			failure = fmt.Errorf("removing the cgroup %s: %w", dir, err)
		}
	}
	return failure
}
