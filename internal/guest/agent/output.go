//go:build linux

package agent

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"strconv"
	"sync"
	"sync/atomic"
	"time"
	"unicode/utf8"

	"golang.org/x/sys/unix"

	"github.com/sandpit/sandpit/internal/guest"
)

const (
	// hostTimeout is how long a full output file holds the app up before lines are dropped.
	hostTimeout = 2 * time.Second
	// measureEvery is how many bytes are written between looks at the file's size.
	measureEvery      = 64 << 10
	shortBacklogBytes = 128 << 10
	// maxPipeBytes is the most that a pipe can hold, and so the most that one drain must read.
	maxPipeBytes = 1 << 20
)

// output turns what the app prints into records for the host.
type output struct {
	sink    io.Writer
	hasRoom func() bool
	printed atomic.Uint64

	mu         sync.Mutex
	streams    []*stream
	chunk      []byte
	unmeasured int // bytes written since the file was last seen to have room
	dropped    int // lines lost since then
}

// stream is the reading end of the app's stdout or stderr.
type stream struct {
	kind    guest.Kind
	fd      int
	pipe    *os.File // owns fd
	pending []byte   // an unfinished line
}

func newOutput(sink io.Writer, hasRoom func() bool) *output {
	return &output{sink: sink, hasRoom: hasRoom, chunk: make([]byte, 32<<10)}
}

// follow takes over the reading end of a pipe, whose lines become records of the given kind.
func (o *output) follow(kind guest.Kind, reader int) error {
	s := &stream{kind: kind, fd: reader, pipe: os.NewFile(uintptr(reader), "app output")}
	raw, err := s.pipe.SyscallConn()
	if err != nil {
		return err
	}
	o.mu.Lock()
	o.streams = append(o.streams, s)
	o.mu.Unlock()

	go func() {
		_ = raw.Read(func(uintptr) bool { // never done: the app may open the pipe again
			for more := true; more; {
				o.mu.Lock()
				more = o.readLocked(s)
				o.mu.Unlock()
			}
			return false
		})
	}()
	return nil
}

// flush writes out everything printed before the call.
func (o *output) flush() {
	o.mu.Lock()
	defer o.mu.Unlock()
	for _, s := range o.streams {
		for i := 0; i <= maxPipeBytes/len(o.chunk) && o.readLocked(s); i++ {
		}
		if len(s.pending) > 0 {
			o.writeLocked(guest.Record{Kind: s.kind, Text: s.pending}.Append(nil))
			s.pending = nil
		}
	}
}

// finish writes the last record, which is never dropped.
func (o *output) finish(exitCode int) {
	o.flush()
	o.mu.Lock()
	defer o.mu.Unlock()
	records := guest.Record{Kind: guest.Exit, Text: []byte(strconv.Itoa(exitCode))}.Append(o.droppedNoticeLocked())
	_, _ = o.sink.Write(records) // there is nowhere to report a failure
}

// readLocked moves one chunk, and reports whether the pipe may hold more.
func (o *output) readLocked(s *stream) bool {
	n, err := unix.Read(s.fd, o.chunk)
	if n <= 0 {
		return err == unix.EINTR
	}
	o.printed.Add(uint64(n))
	var records []byte
	rest := append(s.pending, o.chunk[:n]...)
	for {
		line, after, complete := cutLine(rest)
		if !complete {
			break
		}
		records, rest = guest.Record{Kind: s.kind, Text: line}.Append(records), after
	}
	s.pending = bytes.Clone(rest)
	if len(records) > 0 {
		o.writeLocked(records)
	}
	return true
}

// cutLine ends a line at a newline or, between two characters, at the longest allowed.
func cutLine(text []byte) (line, rest []byte, complete bool) {
	if i := bytes.IndexByte(text, '\n'); i >= 0 && i <= guest.MaxLineBytes {
		return bytes.TrimSuffix(text[:i], []byte("\r")), text[i+1:], true
	}
	if len(text) <= guest.MaxLineBytes {
		return nil, text, false
	}
	end := guest.MaxLineBytes
	for end > guest.MaxLineBytes-utf8.UTFMax && !utf8.RuneStart(text[end]) {
		end--
	}
	return text[:end], text[end:], true
}

func (o *output) writeLocked(records []byte) {
	if o.unmeasured >= measureEvery {
		if !o.awaitRoomLocked() {
			o.dropped += bytes.Count(records, []byte("\n"))
			return
		}
		o.unmeasured = 0
	}
	n, _ := o.sink.Write(append(o.droppedNoticeLocked(), records...)) // a full disk must not stop the app
	o.unmeasured += n
}

// awaitRoomLocked slows the app down for a host that lags, but waits only once for one that is gone.
func (o *output) awaitRoomLocked() bool {
	for deadline := time.Now().Add(hostTimeout); ; time.Sleep(5 * time.Millisecond) {
		if o.hasRoom() {
			return true
		}
		if o.dropped > 0 || time.Now().After(deadline) {
			return false
		}
	}
}

// roomIn keeps the file's backlog short while the host reads it, since ending a guest waits for
// that. The backlog grows to its full limit only if the host has stopped reading.
func roomIn(file *os.File) (hasRoom func() bool) {
	var laggingSince time.Time
	return func() bool {
		var stat unix.Stat_t
		return unix.Fstat(int(file.Fd()), &stat) == nil && roomFor(stat.Blocks*512, &laggingSince)
	}
}

func roomFor(used int64, laggingSince *time.Time) bool {
	if used < shortBacklogBytes {
		*laggingSince = time.Time{}
		return true
	}
	if laggingSince.IsZero() {
		*laggingSince = time.Now()
	}
	return time.Since(*laggingSince) > hostTimeout*3/4 && used < guest.MaxBacklogBytes-8*measureEvery
}

func (o *output) droppedNoticeLocked() []byte {
	if o.dropped == 0 {
		return nil
	}
	text := fmt.Appendf(nil, "%d lines of output were dropped while sandpit was not reading", o.dropped)
	o.dropped = 0
	return guest.Record{Kind: guest.Notice, Text: text}.Append(nil)
}
