//go:build unix

package detach

import "syscall"

func ownGroup() *syscall.SysProcAttr { return &syscall.SysProcAttr{Setsid: true} }
