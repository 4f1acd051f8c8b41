package engine

import (
	"context"
	"errors"

	"github.com/sandpit/sandpit/internal/snapshot"
)

// ErrWouldPause refuses the export of a running MicroVM that may not be paused.
var ErrWouldPause = errors.New("the MicroVM is running")

// Export copies the MicroVM's memory and disk into dir, and returns a record that has it
// suspended there. The MicroVM goes on as it was. If it was running, it is paused meanwhile,
// and the files are new. Otherwise they are links to those of its snapshot.
func (vm *MicroVM) Export(ctx context.Context, dir string, mayPause bool) (Record, bool, error) {
	var record Record
	var paused bool
	err := vm.whileSettled(ctx, func() error {
		paused = vm.guest != nil
		if paused && !mayPause {
			return ErrWouldPause
		}
		vm.mu.Lock()
		record = vm.recordLocked(vm.progress)
		vm.mu.Unlock()
		_, err := vm.copyInto(vm.engine.options.Snapshots.SnapshotAt(dir))
		return err
	})
	if err != nil {
		return Record{}, false, err
	}
	if record.Status.State == Terminating || record.Status.State == Terminated {
		return Record{}, false, ErrTerminated
	}
	record.Status = Status{State: Suspended}
	record.Progress.Queued = ""
	if paused { // nothing of its guest, or of an earlier suspension, applies to the copy
		record.Progress = Progress{Started: true}
	}
	return record, paused, nil
}

// Ending reports whether a stopped engine had begun to terminate the MicroVM, and why.
func (r Record) Ending(snapshots *snapshot.Store) (reason string, ending bool) {
	if r.Status.State == Terminating {
		return r.Progress.EndReason, true
	}
	return requested.reason, snapshots.HasMarker(r.ID)
}
