package engine

import "errors"

// outlivesFailedHooks is true where AWS's rule, that a failed suspend or resume hook ends a MicroVM, would lose what its launch
// asked to keep, or where nobody asked for the suspend or the resume.
func (vm *MicroVM) outlivesFailedHooks() bool {
	return vm.outlastsDeadline() || vm.current().cause == ByShutdown
}

// hookOrReport is hook, but only reports the failure of a MicroVM that outlives it.
func (vm *MicroVM) hookOrReport(name HookName, advice string) error {
	err := vm.hook(name, nil)
	if failure, ok := errors.AsType[*HookError](err); ok && vm.outlivesFailedHooks() {
		vm.emit(Event{Kind: EventTrouble, Err: failure, Advice: advice})
		return nil
	}
	return err
}

// resumeHook fails with an ordinary error for a MicroVM that outlives its hooks, which then stays suspended.
func (vm *MicroVM) resumeHook(from source) error {
	err := vm.hook(HookResume, nil)
	failure, ok := errors.AsType[*HookError](err)
	if !ok || from.kind == fromImage || !vm.outlivesFailedHooks() {
		return err
	}
	if from.kind == fromSnapshot {
		vm.stopGuest() // or an app that has exited over it would end the MicroVM
	}
	return errors.New(failure.Error())
}
