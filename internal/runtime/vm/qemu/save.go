//go:build linux

package qemu

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"syscall"

	"github.com/sandpit/sandpit/internal/runtime/host/process"
	"github.com/sandpit/sandpit/internal/util/fsutil"
)

const (
	maxDevicesBytes = 16 << 20
	pageBytes       = 4096
	windowPages     = 512
)

type saveDevices struct {
	Filename string `json:"filename"`
	Live     bool   `json:"live"`
}

// Save writes a paused machine into two empty files, which are what [Options] takes.
//
// A migration would read every page of a private mapping, and give a stream that
// no two machines can share. So QEMU saves only the devices, and we the memory.
func (m *Machine) Save(ctx context.Context, devices, memory *os.File, memoryMiB int) error {
	// Despite its name, this command does not need Xen.
	if err := m.control.call("xen-save-devices-state", saveDevices{Filename: fdPath(devicesFD)}); err != nil {
		return err
	}
	var files process.Files
	defer files.Close()
	saved, base := files.Add(m.File(devicesFD, "devices")), files.Add(m.File(memoryFD, "memory"))
	pagemap, live := files.Add(os.Open(m.Path("pagemap"))), files.Add(os.Open(m.Path("mem")))
	if files.Err != nil {
		return files.Err
	}
	size := int64(memoryMiB) << 20
	start, err := m.findMapping(base, size)
	if err != nil {
		return err
	}
	if _, err := io.Copy(devices, io.NewSectionReader(saved, 0, maxDevicesBytes)); err != nil {
		return err
	}
	if err := fsutil.CopySparse(memory, base); err != nil {
		return err
	}
	entries, pages := make([]byte, 8*windowPages), make([]byte, windowPages*pageBytes)
	for offset := int64(0); offset < size && ctx.Err() == nil; offset += int64(len(pages)) {
		count := int(min(windowPages, (size-offset)/pageBytes))
		if _, err := pagemap.ReadAt(entries[:8*count], (start+offset)/pageBytes*8); err != nil {
			return fmt.Errorf("reading the guest's memory: %w", err)
		}
		for next := 0; next < count; next++ {
			first := next
			for next < count && isChanged(binary.NativeEndian.Uint64(entries[8*next:])) {
				next++
			}
			at, run := offset+int64(first)*pageBytes, pages[:(next-first)*pageBytes]
			if _, err := live.ReadAt(run, start+at); err != nil {
				return fmt.Errorf("reading the guest's memory: %w", err)
			}
			if _, err := memory.WriteAt(run, at); err != nil {
				return err
			}
		}
	}
	return context.Cause(ctx)
}

// isChanged reports whether a page is the process's own copy: https://docs.kernel.org/admin-guide/mm/pagemap.html.
func isChanged(entry uint64) bool {
	const present, swapped, ofFile = 1 << 63, 1 << 62, 1 << 61
	return entry&(present|swapped) != 0 && entry&ofFile == 0
}

// findMapping returns the address at which QEMU has mapped the whole of a file.
func (m *Machine) findMapping(file *os.File, size int64) (int64, error) {
	info, err := file.Stat()
	if err != nil {
		return 0, err
	}
	maps, err := os.ReadFile(m.Path("maps"))
	if err != nil {
		return 0, err
	}
	for line := range bytes.Lines(maps) {
		var start, end, offset int64
		var access, device string
		var inode uint64
		_, err := fmt.Sscanf(string(line), "%x-%x %s %x %s %d", &start, &end, &access, &offset, &device, &inode)
		if err == nil && inode == info.Sys().(*syscall.Stat_t).Ino && end-start == size && info.Size() == size && strings.HasSuffix(access, "p") {
			return start, nil
		}
	}
	return 0, errors.New("QEMU has not mapped the guest's memory")
}
