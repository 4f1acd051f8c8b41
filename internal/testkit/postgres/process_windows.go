package postgres

import "syscall"

// These only let the tests compile. The server needs /bin/sh and signals.

func unprivileged() *syscall.SysProcAttr { return nil }
func handOver(string) error              { return syscall.EWINDOWS }
func freeze(int, bool)                   {}
