//go:build linux

package gvisor

import (
	"bytes"
	"fmt"
	"os"
	"strconv"
	"sync"
	"time"

	"github.com/fsnotify/fsnotify"
	"golang.org/x/sys/unix"

	"github.com/sandpit/sandpit/internal/egress/rules"
	"github.com/sandpit/sandpit/internal/guest"
	"github.com/sandpit/sandpit/internal/runtime"
	"github.com/sandpit/sandpit/internal/runtime/initclient"
	"github.com/sandpit/sandpit/internal/runtime/manifest"
	"github.com/sandpit/sandpit/internal/util/bounded"
)

const outputFile = "output"

// outputWatcher wakes the reader of each output file that grows. The guests
// share one, since a user may have only a few inotify instances.
type outputWatcher struct {
	inotify *fsnotify.Watcher

	mu      sync.Mutex
	readers map[string]*outputReader
}

func newOutputWatcher() (*outputWatcher, error) {
	inotify, err := fsnotify.NewWatcher()
	if err != nil {
		return nil, fmt.Errorf("watching guests' output: %w\nRaise the limit with: sudo sysctl -w fs.inotify.max_user_instances=1024", err)
	}
	w := &outputWatcher{inotify: inotify, readers: map[string]*outputReader{}}
	go w.dispatch()
	return w, nil
}

func (w *outputWatcher) close() error { return w.inotify.Close() }

func (w *outputWatcher) dispatch() {
	for {
		select {
		case event, ok := <-w.inotify.Events:
			if !ok {
				return
			}
			w.mu.Lock()
			if reader := w.readers[event.Name]; reader != nil {
				bounded.Signal(reader.grown)
			}
			w.mu.Unlock()
		case <-w.inotify.Errors: //nolint:errcheck // events were lost
			w.mu.Lock()
			for _, reader := range w.readers {
				bounded.Signal(reader.grown)
			}
			w.mu.Unlock()
		}
	}
}

func (w *outputWatcher) open(path string) (*outputReader, error) {
	file, err := os.OpenFile(path, os.O_RDWR, 0)
	if err != nil {
		return nil, manifest.WithRestoreHint(err)
	}
	if err := w.inotify.Add(path); err != nil {
		file.Close()
		return nil, fmt.Errorf("watching the guest's output: %w\nRaise the limit with: sudo sysctl -w fs.inotify.max_user_watches=524288", err)
	}
	r := &outputReader{
		watcher: w,
		file:    file,
		grown:   make(chan struct{}, 1),
		exited:  make(chan struct{}),
		closed:  make(chan struct{}),
	}
	// Holes are what an earlier process has read. With none, or no data at all, start at 0.
	if offset, err := unix.Seek(int(file.Fd()), 0, unix.SEEK_DATA); err == nil {
		r.offset = offset
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.readers[path] = r
	return r, nil
}

// outputReader follows one guest's output file, and punches a hole over what
// it has passed on. That keeps the file small, and marks our place for a later process.
type outputReader struct {
	watcher *outputWatcher
	file    *os.File
	grown   chan struct{}
	exited  chan struct{} // closed when the exit record has been read
	closed  chan struct{}

	mu       sync.Mutex
	print    func(runtime.Line) // nil until start
	offset   int64
	exitCode *int
	// lastOOM is when gVisor last reported killing a process because the guest ran out of memory.
	lastOOM time.Time
}

// start passes on what is in the file already, and then follows it.
func (r *outputReader) start(print func(runtime.Line)) {
	r.mu.Lock()
	r.print = print
	r.mu.Unlock()
	go func() {
		for {
			r.drain()
			select {
			case <-r.grown:
			case <-r.closed:
				return
			}
		}
	}()
}

// notify adds a refusal to the guest's output.
func (r *outputReader) notify(refusal rules.Refusal) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.print != nil {
		r.print(runtime.Line{Stream: runtime.Sandpit, Text: refusal.Error(), Refusal: &refusal})
	}
}

// finish reads the rest of an ended guest's file, and returns the exit code in it, if any.
func (r *outputReader) finish() (code int, exited bool) {
	r.drain()
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.exitCode == nil {
		return 0, false
	}
	return *r.exitCode, true
}

// justRanOutOfMemory allows for an app that is a script, and takes a moment to pass on its child's exit code.
func (r *outputReader) justRanOutOfMemory() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return time.Since(r.lastOOM) < 2*exitTimeout
}

func (r *outputReader) close() {
	close(r.closed)
	r.watcher.mu.Lock()
	delete(r.watcher.readers, r.file.Name())
	r.watcher.mu.Unlock()
	_ = r.watcher.inotify.Remove(r.file.Name()) // the watch also ends with the file
	r.mu.Lock()                                 // so that no chunk is passed on and left unmarked
	defer r.mu.Unlock()
	r.file.Close()
}

const chunkBytes = 4 * guest.MaxLineBytes

var chunks = sync.Pool{New: func() any { return new([chunkBytes]byte) }}

func (r *outputReader) drain() {
	chunk := chunks.Get().(*[chunkBytes]byte)
	defer chunks.Put(chunk)
	for r.readChunk(chunk[:]) {
	}
}

// readChunk handles the whole records in one chunk, and reports whether there were any.
func (r *outputReader) readChunk(chunk []byte) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	const wholeBlocks = 1 << 16 // reach back over the block that the last hole ended in
	from := r.offset / wholeBlocks * wholeBlocks
	n, _ := r.file.ReadAt(chunk, r.offset) // io.EOF is the usual case
	if n == len(chunk) && r.skipExcessLocked() {
		n, _ = r.file.ReadAt(chunk, r.offset)
	}
	end := bytes.LastIndexByte(chunk[:n], '\n') + 1
	if end == 0 && n == len(chunk) {
		end = n // no record is this long: the init did not write it
	}
	if end == 0 {
		return false
	}
	// Zeros are the part of a hole that is less than a block.
	for line := range bytes.Lines(bytes.TrimLeft(chunk[:end], "\x00")) {
		r.handleLocked(guest.ParseRecord(line))
	}
	r.offset += int64(end)
	if raw, err := r.file.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { // if this fails, the init bounds the file and says what it dropped
			_ = unix.Fallocate(int(fd), unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, from, r.offset-from)
		})
	}
	return true
}

// skipExcessLocked goes to near the end of a backlog that is longer than the init allows.
// Only a guest that has taken over the file can make one, and stopping it waits for all that is read.
func (r *outputReader) skipExcessLocked() (skipped bool) {
	info, err := r.file.Stat()
	if err != nil || info.Size()-r.offset <= 2*guest.MaxBacklogBytes {
		return false
	}
	excess := info.Size() - r.offset - chunkBytes
	r.offset += excess
	r.handleLocked(guest.Record{Kind: guest.Notice, Text: fmt.Appendf(nil, "%d bytes of output were skipped, since at most %d MiB may wait", excess, guest.MaxBacklogBytes>>20)})
	return true
}

func (r *outputReader) handleLocked(record guest.Record) {
	if record.Kind == guest.OutOfMemory {
		r.lastOOM = time.Now()
	}
	if record.Kind != guest.Exit {
		if r.print != nil {
			r.print(initclient.Line(record))
		}
		return
	}
	if code, err := strconv.Atoi(string(record.Text)); err == nil && r.exitCode == nil {
		r.exitCode = &code
		close(r.exited)
	}
}
