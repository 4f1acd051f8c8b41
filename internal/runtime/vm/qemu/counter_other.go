//go:build linux && !amd64

package qemu

// counter is never reached, since Find refuses this processor.
func counter() uint64 { return 0 }
