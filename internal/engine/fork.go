package engine

import (
	"context"
	"errors"
	"fmt"

	"github.com/sandpit/sandpit/internal/snapshot"
	"github.com/sandpit/sandpit/internal/util/fault"
)

// ErrNoSnapshots refuses a copy of a MicroVM whose runtime cannot make one.
var ErrNoSnapshots = errors.New("this runtime has no snapshots, so a MicroVM cannot be copied")

// Fork says what MicroVMs to make of another.
type Fork struct {
	Count int
	// Launch is each child's.
	Launch Launch
	// Suspended makes children that take no memory, and get their run hook when first resumed.
	Suspended bool
}

// Fork makes new MicroVMs from the memory and disk of this one, which goes on
// as it was. Either all are made or none. They are returned before they run.
func (vm *MicroVM) Fork(ctx context.Context, fork Fork) (children []*MicroVM, err error) {
	// Checked for a suspended parent too, since links keep a snapshot on disk that would otherwise go.
	if err := vm.checkSnapshotRoom(); err != nil {
		return nil, err
	}
	// All of it is done while the parent cannot end, so that its version cannot be deleted.
	err = vm.whileSettled(ctx, func() (err error) {
		for range fork.Count {
			children = append(children, newMicroVM(vm.engine, newID(), vm.Version, fork.Launch))
		}
		if err = vm.equip(children, fork.Suspended); err == nil {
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

// equip gives each child a snapshot of its own, and memory to restore it into.
func (vm *MicroVM) equip(children []*MicroVM, suspended bool) error {
	first := children[0].snapshot()
	asleep, err := vm.copyWhole(first)
	for _, child := range children {
		child.forked, child.asleep = true, asleep
		if err == nil && child != children[0] {
			err = first.LinkTo(child.snapshot())
		}
		if suspended {
			child.progress.state = Suspended
		} else if err == nil {
			err = child.reserveMemory(first.Bytes())
		}
	}
	return err
}

// Save copies the MicroVM's memory and disk into an empty image's files, and returns
// the image that they make. The MicroVM goes on as it was.
func (vm *MicroVM) Save(ctx context.Context, files snapshot.Image) (Image, error) {
	image := vm.Version.Image
	image.Files, image.MidStartup, image.Copied = files, false, true
	if err := vm.checkSnapshotRoom(); err != nil {
		return image, err
	}
	err := vm.whileSettled(ctx, func() (err error) {
		if image.Asleep, err = vm.copyWhole(files.Snapshot()); err != nil {
			return err
		}
		return vm.Version.Files.LinkDiskTo(files)
	})
	return image, err
}

// whileSettled has the MicroVM's own goroutine do a job, once it is Running or Suspended.
func (vm *MicroVM) whileSettled(ctx context.Context, job func() error) error {
	if !vm.engine.HasSnapshots() {
		return ErrNoSnapshots
	}
	if vm.Version.unavailable != nil {
		return vm.Version.unavailable
	}
	result := make(chan error, 1)
	if err := vm.submit(ctx, func() { result <- job() }); err != nil {
		return err
	}
	err := <-result
	if err != nil && vm.working.Err() != nil {
		return ErrTerminated
	}
	return err
}

func (vm *MicroVM) submit(ctx context.Context, job func()) error {
	for {
		vm.mu.Lock()
		ended, unreachable, changed := vm.ending != nil, vm.unreachable, vm.changed
		vm.mu.Unlock()
		if ended {
			return ErrTerminated
		}
		if unreachable != "" {
			return fault.Unavailable.Errorf("%s", unreachable)
		}
		select {
		case vm.jobs <- job:
			return nil
		case <-changed:
		case <-vm.engine.parting.Done():
			return ErrClosed
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

// copyWhole is copyInto for a copy that must be able to run.
func (vm *MicroVM) copyWhole(target snapshot.Snapshot) (asleep bool, err error) {
	if vm.guest == nil {
		if err := vm.snapshot().Check(); err != nil {
			return false, fault.Unavailable.Because(err, "The MicroVM cannot be copied, since a file of its snapshot is missing or unreadable. The server's log names it.")
		}
	}
	return vm.copyInto(target)
}

// copyInto reports whether the app in the copy has had a suspend hook and no resume.
func (vm *MicroVM) copyInto(target snapshot.Snapshot) (asleep bool, err error) {
	if vm.guest == nil {
		return vm.currentProgress().started || vm.asleep, vm.snapshot().LinkTo(target)
	}
	// First, so that a stalled disk is met while the guest still has its traffic.
	if err := target.Create(); err != nil {
		return false, err
	}
	if err := vm.snapshotAndContinue(target); err != nil {
		return false, fmt.Errorf("copying the MicroVM: %w", err)
	}
	return false, target.Commit()
}

// snapshotAndContinue holds new traffic meanwhile.
func (vm *MicroVM) snapshotAndContinue(target snapshot.Snapshot) error {
	vm.update(func() { vm.copying = true })
	vm.cutOffTraffic()
	ctx, cancel := vm.withHookGrace()
	defer cancel()
	err := vm.takeSnapshot(ctx, target)
	if ctx.Err() == nil {
		_ = vm.continueGuest() // if it fails, live tries again
	}
	return err
}
