//go:build unix

package mcp

import (
	"os/exec"
	"syscall"
)

// detach spares a command the signals sent to our process group.
func detach(cmd *exec.Cmd) { cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true} }
