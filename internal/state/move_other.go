//go:build !linux

package state

import "os"

// move does not cross file systems, which only a server's state is spread over.
func move(from, to string) error { return os.Rename(from, to) }
