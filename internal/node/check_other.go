//go:build !linux

package node

// checkSnapshot has nothing to check, since only Linux has snapshots.
func checkSnapshot(string) error { return nil }
