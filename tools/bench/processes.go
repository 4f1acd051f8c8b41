//go:build linux

package main

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/sandpit/sandpit/internal/testkit/harness"
)

// processes are directories of /proc.
type processes []string

// processesNaming finds those whose command line has text, and all their descendants.
func processesNaming(text string) processes {
	var found processes
	seen := map[string]bool{}
	var add func(dir string)
	add = func(dir string) {
		if seen[dir] {
			return
		}
		seen[dir], found = true, append(found, dir)
		lists, _ := filepath.Glob(dir + "/task/*/children")
		for _, list := range lists {
			children, _ := os.ReadFile(list)
			for pid := range strings.FieldsSeq(string(children)) {
				add("/proc/" + pid)
			}
		}
	}
	paths, _ := filepath.Glob("/proc/[0-9]*/cmdline")
	for _, path := range paths {
		if line, _ := os.ReadFile(path); bytes.Contains(line, []byte(text)) {
			add(filepath.Dir(path))
		}
	}
	return found
}

func processOf(pid int) processes { return processes{fmt.Sprint("/proc/", pid)} }

func guestsOf(project harness.Project) processes {
	return append(processesNaming(project.Home+"/sessions/"), processesNaming(project.Home+"/workspaces/")...)
}

func withGuests(dev *harness.Dev, project harness.Project) processes {
	return append(guestsOf(project), processOf(dev.Cmd.Process.Pid)...)
}

// field reads a size in MiB from one of a process's files.
func field(path, name string) (kibibytes float64) {
	text, _ := os.ReadFile(path)
	_, value, _ := strings.Cut(string(text), "\n"+name+":")
	_, _ = fmt.Sscan(value, &kibibytes) // zero for a process that has ended
	return kibibytes / 1024
}

// memoryMiB counts anonymous memory, page tables and memory files. It leaves out the cache of files, which guests share.
func (p processes) memoryMiB() (total float64) {
	counted := map[uint64]bool{}
	for _, dir := range p {
		total += field(dir+"/smaps_rollup", "Pss_Anon") + field(dir+"/status", "VmPTE")
		fds, _ := filepath.Glob(dir + "/fd/*")
		for _, fd := range fds {
			var stat syscall.Stat_t
			if target, _ := os.Readlink(fd); strings.HasPrefix(target, "/memfd:") && syscall.Stat(fd, &stat) == nil && !counted[stat.Ino] {
				counted[stat.Ino], total = true, total+float64(stat.Blocks)/2048
			}
		}
	}
	return total
}

// writtenMiB counts what the processes, and the children that they have waited for, have written to files on a disk.
func (p processes) writtenMiB() (total float64) {
	for _, dir := range p {
		total += field(dir+"/io", "write_bytes") / 1024 // in bytes, not KiB
	}
	return total
}

func (p processes) cpuTime() (total time.Duration) {
	for _, dir := range p {
		threads, _ := filepath.Glob(dir + "/task/*/schedstat")
		for _, path := range threads {
			var used time.Duration
			text, _ := os.ReadFile(path)
			_, _ = fmt.Sscan(string(text), &used) // zero for a thread that has ended
			total += used
		}
	}
	return total
}

// reapedTime is the CPU time of the children that the processes have waited for.
func (p processes) reapedTime() (total time.Duration) {
	const tick, userField, systemField = 10 * time.Millisecond, 13, 14 // counted from after the name
	for _, dir := range p {
		text, _ := os.ReadFile(dir + "/stat")
		if fields := strings.Fields(string(text[bytes.LastIndexByte(text, ')')+1:])); len(fields) > systemField {
			var user, system int64
			_, _ = fmt.Sscan(fields[userField]+" "+fields[systemField], &user, &system) // the kernel wrote them
			total += time.Duration(user+system) * tick
		}
	}
	return total
}

// sharedMiB is the shared memory that memoryMiB leaves out.
func (p processes) sharedMiB() (total float64) {
	for _, dir := range p {
		total += field(dir+"/smaps_rollup", "Pss_Shmem")
	}
	return total
}

// cpuPercent is of one core.
func (p processes) cpuPercent(over time.Duration) float64 {
	before := p.cpuTime()
	time.Sleep(over)
	return 100 * (p.cpuTime() - before).Seconds() / over.Seconds()
}
