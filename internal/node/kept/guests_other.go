//go:build !linux

package kept

// clearGuests has nothing to do, since only the runtimes of Linux keep anything.
func clearGuests(string, []string) (ended int, err error) { return 0, nil }
