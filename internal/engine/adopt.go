package engine

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/sandpit/sandpit/internal/runtime"
	"github.com/sandpit/sandpit/internal/util/bounded"
	"github.com/sandpit/sandpit/internal/util/fault"
)

// adoptTimeout is how long slow guests may hold up Adopt. Their adoption continues in the background.
const adoptTimeout = 5 * time.Second

// Adopt takes over the MicroVMs of an earlier engine with the same store, from
// their records, oldest first. It comes before any other use of the engine.
//
// versionOf finds the version of one that has not ended. If it fails, the MicroVM is kept as it is, and cannot run.
// imageSnapshots are the directories of every version's snapshot, present or not, whose programs must be kept.
func (e *Engine) Adopt(records []Record, versionOf func(Record) (*Version, error), imageSnapshots []string) error {
	err := e.cleanup(records, imageSnapshots)
	var adopting sync.WaitGroup
	for _, record := range records {
		switch {
		case record.Status.State == Terminated:
			e.loadTerminated(record)
		case e.adopter != nil:
			err = errors.Join(err, e.adoptMicroVM(record, versionOf, &adopting))
		default:
			record.Status, record.Progress = Status{State: Terminated, Reason: reasonLost, TerminatedAt: time.Now()}, StoredProgress{}
			err = errors.Join(err, e.options.Journal.Put(record))
			e.loadTerminated(record).emit(Event{Kind: EventTerminated, Cause: ByFailure, Err: runtime.ErrLost})
		}
	}
	bounded.WaitAtMost(adoptTimeout, adopting.Wait)
	return err
}

// cleanup ends the guests that no record names, and removes the snapshots that a record shows to be
// of no more use. A snapshot with no record is set aside, though it may be only part of a fork that was cut short.
func (e *Engine) cleanup(records []Record, snapshots []string) error {
	store := e.options.Snapshots
	var guests, toSetAside []string
	byID := map[string]Record{}
	for _, record := range records {
		byID[record.ID] = record
		if record.Progress.Guest != "" {
			guests = append(guests, record.Progress.Guest)
		} else if record.NamesSnapshot() {
			snapshots = append(snapshots, store.Suspended(record.ID).Dir)
		}
	}

	ids, marked, err := store.ListSuspended()
	for _, id := range ids {
		switch record, known := byID[id]; {
		case record.NamesSnapshot():
		case !known || record.Status.Reason == reasonDamaged:
			toSetAside = append(toSetAside, id)
		default:
			err = errors.Join(err, store.Suspended(id).Remove())
		}
	}
	for _, id := range marked {
		if record, known := byID[id]; !known || record.Status.State == Terminated {
			err = errors.Join(err, store.RemoveMarker(id))
		}
	}
	if len(toSetAside) > 0 {
		_, asideErr := store.SetAside(toSetAside...)
		err = errors.Join(err, asideErr)
	}
	if e.adopter != nil {
		err = errors.Join(err, e.adopter.Cleanup(guests, snapshots))
	}
	return err
}

// loadTerminated makes a MicroVM that has ended readable again.
func (e *Engine) loadTerminated(record Record) *MicroVM {
	vm := e.fromRecord(record, &Version{Image: Image{ARN: record.ImageARN, Version: record.ImageVersion}})
	vm.markDone()
	e.register(vm)
	e.keepTerminated(vm)
	return vm
}

func (e *Engine) adoptMicroVM(record Record, versionOf func(Record) (*Version, error), adopting *sync.WaitGroup) error {
	version, err := versionOf(record)
	if err != nil {
		version = e.placeholderVersion(record, err)
	}
	switch state := record.Status.State; { // no engine with this runtime stores these, so go by the source alone
	case record.Progress.Guest != "" && state != Suspending && state != Terminating:
		record.Status.State = Running
	case transitions[state] == nil, state == Running && record.Progress.Guest == "":
		record.Status.State = Pending
	}
	vm := e.fromRecord(record, version)
	if e.options.Snapshots.HasMarker(vm.ID) {
		vm.leaving = false // the termination overtook that write
		vm.end(requested)
	}

	endpoint, err := e.options.OpenEndpoint(vm)
	if err != nil {
		return fmt.Errorf("%s is left as it is: %w", vm.ID, err)
	}
	if e.options.Snapshots.Temporary != nil { // under `dev` it is a port, which another program may have taken
		vm.Endpoint = endpoint
	}
	_ = version.hold(1, false) // only a launch is refused
	e.mu.Lock()
	e.admitted++ // even beyond the limit
	e.mu.Unlock()
	e.tasks.Add(1)
	adopting.Add(1)
	e.spawn(vm, func() {
		defer adopting.Done()
		vm.takeOver()
	})
	return nil
}

// placeholderVersion returns a version whose MicroVMs can be read and terminated, and nothing more.
func (e *Engine) placeholderVersion(record Record, cause error) *Version {
	v := e.newVersion(Image{ARN: record.ImageARN, Version: record.ImageVersion}, func() {})
	v.unavailable = fault.Unavailable.Because(cause, "The MicroVM's image could not be loaded, so it is kept as it is until that is fixed and the server restarts")
	return v
}

// takeOver is the first try at continuing from the record. It comes before loop, so that a MicroVM which is ending can still get its hook.
func (vm *MicroVM) takeOver() {
	switch cur := vm.current(); {
	case cur.source.kind == fromGuest:
		vm.runStep(vm.adoptGuest, orReturn)
	case cur.state == Suspending: // its snapshot was on disk
		vm.finish(Suspended, Event{Kind: EventSuspended, Cause: cur.cause})
	case vm.Version.unavailable != nil:
		vm.emit(Event{Kind: EventTrouble, Err: vm.Version.unavailable})
	}
}

// adoptGuest is the step that takes over the guest to which the record points. If it fails, the guest is left as it was.
func (vm *MicroVM) adoptGuest() error {
	if vm.Version.unavailable != nil { // without its egress rules, it must not have a network
		return vm.Version.unavailable
	}
	ctx, cancel := vm.withHookGrace()
	defer cancel()
	var adopted runtime.Guest
	err := withTimeout(ctx, snapshotTimeout, func(ctx context.Context) (err error) {
		adopted, err = vm.engine.adopter.Adopt(ctx, vm.current().source.guestID)
		return err
	})
	if err != nil {
		return err
	}
	g := newGuestHandle(adopted)
	if err := vm.activate(ctx, g); err != nil && !hasEnded(g, exitTimeout) {
		g.persistent.Detach()
		return err
	}
	// This comes before setGuest, so that no request is sent to it.
	if hasEnded(g, 0) && vm.endOrRollBack(*endingForExit(g.Exit())) {
		g.Stop()
		return nil
	}
	vm.setGuest(g)
	return nil
}
