//go:build linux

package main

import (
	"os"
	"sync"

	"golang.org/x/sys/unix"
)

const writable = unix.PROT_READ | unix.PROT_WRITE

// bulkAllocators each allocate many bytes at once, in a different way.
var bulkAllocators = map[string]func(bytes int) error{
	"shared":    func(bytes int) error { return mapAndTouch(bytes, unix.MAP_SHARED) },
	"populated": func(bytes int) error { return mapAndTouch(bytes, unix.MAP_PRIVATE|unix.MAP_POPULATE) },
	"threads": func(bytes int) error {
		var threads sync.WaitGroup
		for range 8 {
			threads.Go(func() { _ = mapAndTouch(bytes/8, unix.MAP_PRIVATE) })
		}
		threads.Wait()
		return nil
	},
	"memfd": func(bytes int) error {
		fd, err := unix.MemfdCreate("hoard", 0)
		for block := make([]byte, 1<<16); bytes > 0 && err == nil; bytes -= len(block) {
			_, err = unix.Write(fd, block)
		}
		return err
	},
	// Half is the buffer, which takes memory even to be read.
	"append": func(bytes int) error {
		fd, err := unix.MemfdCreate("hoard", 0)
		if err == nil {
			_, err = unix.FcntlInt(uintptr(fd), unix.F_SETFL, unix.O_APPEND)
		}
		for block := make([]byte, bytes/2); len(block) > 0 && err == nil; {
			var n int
			n, err = unix.Write(fd, block)
			block = block[max(n, 0):]
		}
		return err
	},
	"random": func(bytes int) (err error) {
		for block := make([]byte, bytes); len(block) > 0 && err == nil; {
			var n int
			n, err = unix.Getrandom(block, 0)
			block = block[max(n, 0):]
		}
		return err
	},
	// It outlives the process.
	"segment": func(bytes int) error {
		id, err := unix.SysvShmGet(unix.IPC_PRIVATE, bytes, 0o600)
		if err != nil {
			return err
		}
		segment, err := unix.SysvShmAttach(id, 0, 0)
		touch(segment)
		return err
	},
	"read": func(bytes int) error {
		zeros, err := os.Open("/dev/zero")
		if err == nil {
			_, err = zeros.Read(make([]byte, bytes))
		}
		return err
	},
}

func mapAndTouch(bytes, flags int) error {
	block, err := unix.Mmap(-1, 0, bytes, writable, unix.MAP_ANON|flags)
	touch(block)
	return err
}

func touch(block []byte) {
	for i := 0; i < len(block); i += os.Getpagesize() {
		block[i] = 1
	}
}

var held [][]byte

func takeMiB() error {
	block := make([]byte, 1<<20)
	touch(block)
	held = append(held, block)
	return nil
}

// mapSparsely touches one page of a MiB.
func mapSparsely() error {
	block, err := unix.Mmap(-1, 0, 1<<20, writable, unix.MAP_PRIVATE|unix.MAP_ANON)
	if err == nil {
		block[0] = 1
	}
	return err
}
