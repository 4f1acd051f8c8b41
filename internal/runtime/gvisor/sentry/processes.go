//go:build linux && patchedgvisor

package sentry

import (
	"cmp"
	"slices"

	"gvisor.dev/gvisor/pkg/sentry/kernel"
	"gvisor.dev/gvisor/pkg/sentry/mm"
)

// process is a guest process that still had its memory when it was listed.
type process struct {
	id kernel.ThreadID
	// task is any of its threads, since the first may exit before the others.
	task   *kernel.Task
	memory *mm.MemoryManager
}

func (p process) sharesMemory(other process) bool { return p.memory == other.memory }

// hasExited reports whether every thread has released its memory and files.
func (p process) hasExited() bool {
	group := p.task.ThreadGroup()
	return group.Count() == 0 || group.Count() == 1 && group.Leader().ExitState() >= kernel.TaskExitZombie
}

// processes lists them by id.
func processes(k *kernel.Kernel) []process {
	var all []process
	namespace := k.RootPIDNamespace()
	for _, task := range namespace.Tasks() {
		p := process{id: namespace.IDOfThreadGroup(task.ThreadGroup()), task: task}
		task.WithMuLocked(func(*kernel.Task) { p.memory = task.MemoryManager() })
		if p.id != 0 && p.memory != nil {
			all = append(all, p)
		}
	}
	slices.SortFunc(all, func(a, b process) int { return cmp.Compare(a.id, b.id) })
	return slices.CompactFunc(all, func(a, b process) bool { return a.id == b.id })
}
