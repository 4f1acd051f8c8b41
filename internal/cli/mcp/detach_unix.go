//go:build unix

package mcp

import (
	"os/exec"
	"syscall"
)

// detach keeps the signals that our process group gets from reaching cmd.
func detach(cmd *exec.Cmd) { cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true} }
