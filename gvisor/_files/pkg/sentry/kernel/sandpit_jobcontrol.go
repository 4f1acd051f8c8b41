package kernel

// This file has what a session needs when its terminal, its leader or a job's parent goes away.

import (
	"gvisor.dev/gvisor/pkg/abi/linux"
	"gvisor.dev/gvisor/pkg/context"
)

// Detach takes tty from every process of its session, and returns the leader, or nil if it has no session.
// The session keeps its foreground group, which is sent SIGHUP when the leader exits.
func (tty *TTY) Detach(ctx context.Context) *ThreadGroup {
	tty.mu.Lock()
	leader, refs := tty.tg, 0
	if leader != nil {
		tty.tg = nil
		tasks := leader.pidns.owner
		tasks.mu.Lock()
		for tg := range tasks.Root.tgids {
			tg.signalHandlers.mu.Lock()
			if tg.tty == tty {
				tg.tty = nil
				refs++
			}
			tg.signalHandlers.mu.Unlock()
		}
		tasks.mu.Unlock()
	}
	tty.mu.Unlock()
	for range refs {
		tty.DecRef(ctx)
	}
	return leader
}

// TakeForeground makes the session that tg leads forget its foreground group, and returns that.
// It returns nil if there is none, if tg leads no session, or if tg still has a terminal.
func (tg *ThreadGroup) TakeForeground() *ProcessGroup {
	tg.pidns.owner.mu.Lock()
	defer tg.pidns.owner.mu.Unlock()
	tg.signalHandlers.mu.Lock()
	defer tg.signalHandlers.mu.Unlock()
	session := tg.processGroup.session
	if session.leader != tg || tg.tty != nil {
		return nil
	}
	foreground := session.foreground
	session.foreground = nil
	return foreground
}

// endSession is called as tg exits. If it led a session, that loses its terminal and the foreground job is told.
func (tg *ThreadGroup) endSession(ctx context.Context) {
	tty := tg.TTY()
	if tty != nil {
		if tty.ThreadGroup() != tg {
			return
		}
		tty.Detach(ctx)
	}
	if foreground := tg.TakeForeground(); foreground != nil {
		_ = foreground.SendSignal(SignalInfoPriv(linux.SIGHUP)) // it fails only for those that have exited
		if tty == nil {
			_ = foreground.SendSignal(SignalInfoPriv(linux.SIGCONT))
		}
	}
}

// isOrphanLocked reports whether no living member has a parent in another group of the same session.
// Upstream's count of such parents is not updated when one of them exits. TaskSet.mu must be held.
func (pg *ProcessGroup) isOrphanLocked() bool {
	for tg := range pg.originator.pidns.owner.Root.tgids {
		if tg.processGroup != pg || tg.activeTasks == 0 {
			continue
		}
		if parent := tg.parentPG(); parent != nil && parent != pg && parent.session == pg.session {
			return false
		}
	}
	return true
}

// exitChildrenAndJobsLocked gives t's children a new parent. If that leaves a stopped
// job with no one to continue it, the job is sent SIGHUP and SIGCONT. TaskSet.mu must be held for writing.
func (t *Task) exitChildrenAndJobsLocked() {
	own := t.tg.processGroup
	stopped := map[*ProcessGroup]bool{}
	for child := range t.children {
		if pg := child.tg.processGroup; pg != own && pg.session == own.session {
			stopped[pg] = false
		}
	}
	t.exitChildrenLocked()
	if len(stopped) == 0 {
		return
	}

	all := t.tg.pidns.owner.Root.tgids
	for tg := range all {
		if _, isJob := stopped[tg.processGroup]; isJob {
			tg.signalHandlers.mu.Lock()
			if tg.groupStopComplete {
				stopped[tg.processGroup] = true
			}
			tg.signalHandlers.mu.Unlock()
		}
	}
	for pg, isStopped := range stopped {
		if !isStopped || !pg.isOrphanLocked() {
			delete(stopped, pg)
		}
	}
	for tg := range all {
		if stopped[tg.processGroup] {
			tg.signalHandlers.mu.Lock()
			_ = tg.leader.sendSignalLocked(SignalInfoPriv(linux.SIGHUP), true)
			_ = tg.leader.sendSignalLocked(SignalInfoPriv(linux.SIGCONT), true)
			tg.signalHandlers.mu.Unlock()
		}
	}
}
