package cgroup

import (
	"cmp"
	"path/filepath"
)

// Memory measures the memory that this process and its guests can draw on.
type Memory struct {
	v2 bool
	// dirs are the group that holds guests, or else our own, and those above it.
	dirs []string
}

// FindMemory works whether or not groups can be made.
func FindMemory() Memory {
	own, _ := ownDirs() // without them, the machine's figures hold
	m, dir := Memory{}, own[memory]
	if dir == "" {
		named, _ := namedParent() // Open reports a bad one
		m.v2, dir = true, cmp.Or(named, own[unified])
	}
	for ; dir != "" && read(dir, "cgroup.clone_children")+read(dir, "cgroup.controllers") != ""; dir = filepath.Dir(dir) {
		m.dirs = append(m.dirs, dir)
	}
	return m
}

// Measure returns the bytes in all, and those that are free or only cache files.
func (m Memory) Measure() (total, available int64) {
	total, available = entry("/proc", "meminfo", "MemTotal:")<<10, entry("/proc", "meminfo", "MemAvailable:")<<10
	limitFile, usedFile, prefix := "memory.limit_in_bytes", "memory.usage_in_bytes", "total_"
	if m.v2 {
		limitFile, usedFile, prefix = "memory.max", "memory.current", ""
	}
	for _, dir := range m.dirs {
		if limit, limited := number(dir, limitFile); limited && limit < total {
			used, _ := number(dir, usedFile)
			used -= entry(dir, "memory.stat", prefix+"inactive_file") + entry(dir, "memory.stat", prefix+"active_file")
			total, available = limit, min(available, limit-used)
		}
	}
	return total, available
}
