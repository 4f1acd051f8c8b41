package engine

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/sandpit/sandpit/internal/runtime"
	"github.com/sandpit/sandpit/internal/util/fault"
)

// adoptTimeout is how long slow guests may hold up Adopt. They go on in the background.
const adoptTimeout = 5 * time.Second

// Adopt carries on the MicroVMs of an earlier engine with the same store, from
// their records, oldest first. It comes before any other use of the engine.
//
// versionOf finds the version of one that has not ended. If it fails, the MicroVM is kept as it is, and cannot run.
// imageSnapshots are the directories of every version's snapshot, present or not, whose programs must be kept.
func (e *Engine) Adopt(records []Record, versionOf func(Record) (*Version, error), imageSnapshots []string) error {
	_, canAdopt := e.options.Runtime.(runtime.Adopter)
	err := e.tidy(records, imageSnapshots)
	var adopting sync.WaitGroup
	for _, record := range records {
		switch {
		case record.Status.State == Terminated:
			e.recall(record)
		case canAdopt:
			err = errors.Join(err, e.carryOn(record, versionOf, &adopting))
		default:
			record.Status, record.Progress = Status{State: Terminated, Reason: reasonLost, TerminatedAt: time.Now()}, Progress{}
			err = errors.Join(err, e.options.Journal.Put(record))
			e.recall(record).emit(Event{Kind: EventTerminated, Cause: ByFailure, Err: runtime.ErrLost})
		}
	}

	adopted := make(chan struct{})
	go func() { adopting.Wait(); close(adopted) }()
	select {
	case <-adopted:
	case <-time.After(adoptTimeout):
	}
	return err
}

// tidy ends the guests that no record names, and removes the snapshots that a record shows to be
// of no more use. A snapshot with no record is set aside, though it may be only part of a fork that was cut short.
func (e *Engine) tidy(records []Record, snapshots []string) error {
	store := e.options.Snapshots
	var guests, doubtful []string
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
			doubtful = append(doubtful, id)
		default:
			err = errors.Join(err, store.Suspended(id).Remove())
		}
	}
	for _, id := range marked {
		if record, known := byID[id]; !known || record.Status.State == Terminated {
			err = errors.Join(err, store.RemoveMarker(id))
		}
	}
	if len(doubtful) > 0 {
		_, asideErr := store.SetAside(doubtful...)
		err = errors.Join(err, asideErr)
	}
	if adopter, ok := e.options.Runtime.(runtime.Adopter); ok {
		err = errors.Join(err, adopter.Cleanup(guests, snapshots))
	}
	return err
}

// NamesSnapshot reports whether the MicroVM's memory and files are in a snapshot, rather than in a guest.
func (r Record) NamesSnapshot() bool {
	return r.Progress.Guest == "" && (r.Progress.Started || r.Progress.Forked)
}

// recall makes a MicroVM that has ended readable again.
func (e *Engine) recall(record Record) *MicroVM {
	vm := newMicroVM(e, record.ID, &Version{Image: Image{ARN: record.ImageARN, Version: record.ImageVersion}}, record.Launch)
	vm.Endpoint, vm.StartedAt = record.Endpoint, record.StartedAt
	vm.ending, vm.terminatedAt, vm.endSaved = &ending{reason: record.Status.Reason}, record.Status.TerminatedAt, true
	vm.stopWorking()
	vm.markDone()
	e.mu.Lock()
	e.registerLocked(vm)
	e.mu.Unlock()
	e.remember(vm)
	return vm
}

func (e *Engine) carryOn(record Record, versionOf func(Record) (*Version, error), adopting *sync.WaitGroup) error {
	version, err := versionOf(record)
	if err != nil {
		version = e.standInFor(record, err)
	}
	vm, p := newMicroVM(e, record.ID, version, record.Launch), record.Progress
	vm.Endpoint, vm.StartedAt, vm.payload, vm.forked, vm.asleep = record.Endpoint, record.StartedAt, p.Payload, p.Forked, p.Asleep
	vm.progress = progress{state: record.Status.State, queued: p.Queued, started: p.Started, holder: p.Guest, expiresAt: p.ExpiresAt}
	vm.lastActive.Store(int64(min(p.ActiveUntil.Sub(vm.StartedAt), time.Since(vm.StartedAt))))
	if p.Idled {
		vm.progress.cause = ByIdleness
	}
	if record.Status.State == Terminating {
		vm.progress.state, vm.endSaved = Running, true
		vm.end(ending{cause: ByRequest, reason: p.EndReason, callHook: p.OwesHook})
	} else if e.options.Snapshots.HasMarker(vm.ID) {
		vm.end(requested)
	}

	if _, err := e.options.OpenEndpoint(vm); err != nil {
		return fmt.Errorf("%s is left as it is: %w", vm.ID, err)
	}
	version.hold(1, true)
	e.mu.Lock()
	e.admitted++ // even beyond the limit
	e.mu.Unlock()
	e.living.Add(1)
	adopting.Add(1)
	e.begin(vm, func() {
		defer adopting.Done()
		vm.takeOver()
	})
	return nil
}

// standInFor returns a version whose MicroVMs can be read and terminated, and nothing more.
func (e *Engine) standInFor(record Record, cause error) *Version {
	v := e.newVersion(Image{ARN: record.ImageARN, Version: record.ImageVersion}, func() {})
	v.unavailable = fault.Unavailable.Because(cause, "The MicroVM's image could not be loaded, so it is kept as it is until the server is started with that mended")
	return v
}

// takeOver is the first try at continuing from the record. If the guest cannot be adopted, live tries again.
func (vm *MicroVM) takeOver() {
	switch p := vm.currentProgress(); {
	case p.holder != "":
		_ = vm.adoptGuest()
	case p.state == Suspending: // its snapshot was on disk
		vm.settleInPlace(Suspended, Event{Kind: EventSuspended, Cause: p.cause})
	case vm.Version.unavailable != nil:
		vm.emit(Event{Kind: EventTrouble, Err: vm.Version.unavailable})
	}
}

// adoptGuest picks up the guest that holds the MicroVM. If it fails, the guest is left as it was.
func (vm *MicroVM) adoptGuest() error {
	if vm.Version.unavailable != nil { // without its egress rules, it must not have a network
		return vm.Version.unavailable
	}
	ctx, cancel := vm.withHookGrace()
	defer cancel()
	var g runtime.Savable
	err := withTimeout(ctx, snapshotTimeout, func(ctx context.Context) (err error) {
		g, err = vm.engine.options.Runtime.(runtime.Adopter).Adopt(ctx, vm.currentProgress().holder)
		return err
	})
	if errors.Is(err, runtime.ErrLost) {
		vm.endForFault(err)
	}
	if err != nil {
		return err
	}
	if err := vm.attachGuest(ctx, g); err != nil && !hasEnded(g, exitTimeout) {
		g.(runtime.Persistent).Detach()
		return err
	}
	if hasEnded(g, 0) { // first, so that it is never shown as open
		vm.endForExit(g.Exit())
	}
	vm.setGuest(g)
	return nil
}
