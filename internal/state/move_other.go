//go:build !linux

package state

import "os"

// move cannot cross file systems. Only a server's state spans several, and servers need Linux.
func move(from, to string) error { return os.Rename(from, to) }
