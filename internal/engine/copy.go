package engine

import (
	"context"
	"errors"
	"fmt"

	"github.com/sandpit/sandpit/internal/snapshot"
	"github.com/sandpit/sandpit/internal/util/fault"
)

var (
	// ErrNoSnapshots refuses a copy of a MicroVM whose runtime cannot make one.
	ErrNoSnapshots = errors.New("this runtime has no snapshots, so a MicroVM cannot be copied")
	// ErrWouldPause refuses the export of a running MicroVM that may not be paused.
	ErrWouldPause = errors.New("the MicroVM is running")
)

// Fork says what MicroVMs to make of another.
type Fork struct {
	Count int
	// Launch is each child's.
	Launch Launch
	// Suspended makes children that take no memory, and get their run hook when first resumed.
	Suspended bool
}

// Fork makes new MicroVMs from the memory and disk of this one, which is not
// changed. Either all are made or none. They are returned before they run.
func (vm *MicroVM) Fork(ctx context.Context, fork Fork) (children []*MicroVM, err error) {
	// Checked for a suspended parent too, since links keep a snapshot on disk that would otherwise go.
	if err := vm.checkSnapshotRoom(); err != nil {
		return nil, err
	}
	// All of it is done while the parent cannot end, so that its version cannot be deleted.
	err = vm.runJob(ctx, func() (err error) {
		state, from := Pending, source{kind: fromSnapshot, owesResume: vm.current().source.owesResume, owesRun: true}
		if fork.Suspended {
			state = Suspended
		}
		for range fork.Count {
			children = append(children, newMicroVM(vm.engine, newID(), vm.Version, fork.Launch, state, progress{source: from}))
		}
		if err = vm.copyToChildren(children); err == nil {
			err = context.Cause(ctx) // a caller that has gone would never learn of them
		}
		if err != nil {
			vm.engine.discard(children)
			return err
		}
		return vm.engine.create(children...)
	})
	if err != nil {
		return nil, err
	}
	return children, nil
}

// copyToChildren gives each child a snapshot of its own and, unless it is suspended, memory to restore it into.
func (vm *MicroVM) copyToChildren(children []*MicroVM) error {
	first := children[0].snapshot()
	err := vm.checkAndCopyInto(first)
	footprint := vm.engine.footprint(first)
	for _, child := range children {
		if err == nil && child != children[0] {
			err = first.LinkTo(child.snapshot())
		}
		if err == nil && child.state == Pending {
			err = child.reserveMemory(footprint)
		}
	}
	return err
}

// Save copies the MicroVM's memory and disk into an empty image's files, and returns
// the image that they make. The MicroVM itself is not changed.
func (vm *MicroVM) Save(ctx context.Context, files snapshot.Image) (Image, error) {
	image := vm.Version.Image
	image.Files, image.MidStartup, image.Copied = files, false, true
	if err := vm.checkSnapshotRoom(); err != nil {
		return image, err
	}
	err := vm.runJob(ctx, func() error {
		image.OwesResume = vm.current().source.owesResume
		if err := vm.checkAndCopyInto(files.Snapshot()); err != nil {
			return err
		}
		return vm.Version.Files.LinkDiskTo(files)
	})
	return image, err
}

// DiskUse returns the directory of its own snapshot, which need not exist, and about what a suspend would add to the disk.
func (vm *MicroVM) DiskUse() (snapshotDir string, unsavedBytes int64) {
	return vm.snapshot().Dir, vm.snapshotEstimate()
}

// Export copies the MicroVM's memory and disk into dir, and returns a record that has it
// suspended there. The MicroVM itself is not changed. If it was running, it is paused meanwhile,
// and the files are new. Otherwise they are links to those of its snapshot.
func (vm *MicroVM) Export(ctx context.Context, dir string, mayPause bool) (Record, bool, error) {
	var record Record
	var paused bool
	err := vm.runJob(ctx, func() error {
		paused = vm.guest != nil
		if paused && !mayPause {
			return ErrWouldPause
		}
		record = vm.record(vm.current())
		return vm.copyInto(vm.engine.options.Snapshots.SnapshotAt(dir))
	})
	if err != nil {
		return Record{}, false, err
	}
	if record.Status.State.isEnding() {
		return Record{}, false, ErrTerminated
	}
	record.Status = Status{State: Suspended}
	record.Progress.Queued = ""
	if paused { // nothing of its guest, or of an earlier suspension, applies to the copy
		record.Progress = StoredProgress{Started: true, AppExit: record.Progress.AppExit}
	}
	return record, paused, nil
}

// runJob has the MicroVM's own goroutine do a job, once it is Running or Suspended. Unlike awaitRunning, it never resumes it.
// While the MicroVM is moving, it waits.
func (vm *MicroVM) runJob(ctx context.Context, job func() error) error {
	for {
		var cur shared
		err := vm.runJobEvenIfMoving(ctx, func() error {
			if cur = vm.current(); cur.moving || cur.leaving {
				return nil
			}
			return job()
		})
		switch {
		case cur.leaving:
			return ErrMoved
		case !cur.moving:
			return err
		}
		select {
		case <-cur.changed:
		case <-vm.engine.detaching.Done():
			return ErrClosed
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

func (vm *MicroVM) runJobEvenIfMoving(ctx context.Context, job func() error) error {
	if !vm.engine.HasSnapshots() {
		return ErrNoSnapshots
	}
	if vm.Version.unavailable != nil {
		return vm.Version.unavailable
	}
	result := make(chan error, 1)
	for {
		cur := vm.current()
		if cur.state.isEnding() && cur.leaving {
			return ErrMoved
		}
		if cur.state.isEnding() {
			return ErrTerminated
		}
		if cur.unreachable != "" {
			return fault.Unavailable.Errorf("%s", cur.unreachable)
		}
		select {
		case vm.jobs <- func() { result <- job() }:
			err := <-result
			if err != nil && vm.runCtx.Err() != nil {
				return ErrTerminated
			}
			return err
		case <-cur.changed:
		case <-vm.engine.detaching.Done():
			return ErrClosed
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

// checkAndCopyInto is copyInto for a copy that must be able to run.
func (vm *MicroVM) checkAndCopyInto(target snapshot.Snapshot) error {
	if vm.AppExit() != nil {
		return errCopyExited
	}
	if vm.guest == nil {
		if err := vm.snapshot().Check(); err != nil {
			return fault.Unavailable.Because(err, "The MicroVM cannot be copied, since a file of its snapshot is missing or unreadable. "+
				"The server's log names it.")
		}
	}
	return vm.copyInto(target)
}

// copyInto links the snapshot of a suspended MicroVM, or takes one of a running MicroVM.
func (vm *MicroVM) copyInto(target snapshot.Snapshot) error {
	if vm.guest == nil {
		return vm.snapshot().LinkTo(target)
	}
	// This comes first, so that a stalled disk is met while the guest still has its traffic.
	if err := target.Create(); err != nil {
		return err
	}
	if err := vm.snapshotAndContinue(target); err != nil {
		return fmt.Errorf("copying the MicroVM: %w", err)
	}
	return target.Sync()
}

// snapshotAndContinue holds new traffic meanwhile.
func (vm *MicroVM) snapshotAndContinue(target snapshot.Snapshot) error {
	vm.update(func() { vm.copying = true })
	vm.drainTraffic()
	ctx, cancel := vm.withHookGrace()
	defer cancel()
	err := vm.takeSnapshot(ctx, target)
	if ctx.Err() == nil {
		_ = vm.continueGuest() // if it fails, run tries again
	}
	return err
}
