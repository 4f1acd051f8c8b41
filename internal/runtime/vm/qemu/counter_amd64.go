//go:build linux

package qemu

func counter() uint64
