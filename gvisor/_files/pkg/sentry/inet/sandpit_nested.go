package inet

import "sync"

// nested is the set of network namespaces, other than the root, that have a stack.
var nested sync.Map

// stackRestorer is a NetworkStackCreator that can put a loaded stack back into use.
type stackRestorer interface {
	BeginRestore(Stack) (finish func(), err error)
}

// PauseNested pauses the stacks of the nested namespaces for a save.
func PauseNested() (resume func()) {
	var paused []Stack
	for n := range nested.Range {
		stack := n.(*Namespace).stack
		stack.Pause()
		paused = append(paused, stack)
	}
	return func() {
		for _, stack := range paused {
			stack.Resume()
		}
	}
}

// RestoreWithNested restores the root's stack and all others. None can finish
// until each has begun, because TCP counts the loading endpoints of all stacks together.
func RestoreWithNested(root Stack) error {
	var finishers []func()
	for key := range nested.Range {
		n := key.(*Namespace)
		finish, err := n.creator.(stackRestorer).BeginRestore(n.stack)
		if err != nil {
			return err
		}
		finishers = append(finishers, finish)
	}
	root.Restore()
	for _, finish := range finishers {
		finish()
	}
	return nil
}
