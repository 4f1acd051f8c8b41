// Package detach prepares a child process that is to outlast a signal to its parent's process group.
package detach

import "os/exec"

// FromSignals keeps the signals that our process group gets from reaching cmd.
func FromSignals(cmd *exec.Cmd) { cmd.SysProcAttr = ownGroup() }
