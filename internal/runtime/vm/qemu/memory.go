//go:build linux

package qemu

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"strings"
	"syscall"

	"github.com/sandpit/sandpit/internal/runtime/host/process"
)

const (
	// PageBytes is the unit in which a machine's memory changes.
	PageBytes = 4096
	// MaxRunBytes is the most that [Memory.Changed] reports at a time.
	MaxRunBytes = windowPages * PageBytes
	windowPages = 512
)

var errOutsideMemory = errors.New("the pages lie outside the guest's memory")

// Memory is that of a machine which is paused, or waits for [Machine.Load].
//
// A migration would read every page of a private mapping, and give a stream that no two
// machines can share. So QEMU saves only the devices, and we reach into its process for the memory.
type Memory struct {
	// Mapped is the file that the memory started as. QEMU may be able to write it, so a snapshot may only copy it.
	Mapped        *os.File
	pagemap, live *os.File
	start, size   int64
	files         process.Files
}

// OpenMemory waits until a new QEMU has mapped its memory.
func (m *Machine) OpenMemory(mebibytes int) (*Memory, error) {
	if err := m.control.call("query-status", nil); err != nil { // QEMU answers only once it is set up
		return nil, err
	}
	memory := &Memory{size: int64(mebibytes) << 20}
	files := &memory.files
	memory.pagemap, memory.live = files.Add(os.Open(m.Path("pagemap"))), files.Add(os.OpenFile(m.Path("mem"), os.O_RDWR, 0))
	// This comes after those, since it proves that the process id was still QEMU's.
	memory.Mapped = files.Add(m.File(memoryFD, "memory"))
	err := files.Err
	if err == nil {
		memory.start, err = m.findMapping(memory.Mapped, memory.size)
	}
	if err != nil {
		memory.Close()
		return nil, err
	}
	return memory, nil
}

func (m *Memory) Close() { m.files.Close() }

func (m *Memory) ReadAt(pages []byte, offset int64) (int, error) {
	if !m.holds(offset, len(pages)) {
		return 0, errOutsideMemory
	}
	return m.live.ReadAt(pages, m.start+offset)
}

// WriteAt gives the machine its own copy of the pages, which counts against its limit. It does not change Mapped.
func (m *Memory) WriteAt(pages []byte, offset int64) (int, error) {
	if !m.holds(offset, len(pages)) {
		return 0, errOutsideMemory
	}
	return m.live.WriteAt(pages, m.start+offset)
}

func (m *Memory) holds(offset int64, length int) bool {
	return offset >= 0 && offset <= m.size-int64(length)
}

// Changed calls each, in order, for every run of pages that has been written since QEMU started. The rest are as in Mapped.
func (m *Memory) Changed(each func(offset, length int64) error) error {
	entries := make([]byte, 8*windowPages)
	for offset := int64(0); offset < m.size; offset += MaxRunBytes {
		count := min(windowPages, (m.size-offset)/PageBytes)
		if _, err := m.pagemap.ReadAt(entries[:8*count], (m.start+offset)/PageBytes*8); err != nil {
			return err
		}
		for next := int64(0); next < count; next++ {
			first := next
			for next < count && isChanged(binary.NativeEndian.Uint64(entries[8*next:])) {
				next++
			}
			if next == first {
				continue
			}
			if err := each(offset+first*PageBytes, (next-first)*PageBytes); err != nil {
				return err
			}
		}
	}
	return nil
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
