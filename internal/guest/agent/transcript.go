//go:build linux

package agent

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/sandpit/sandpit/internal/guest"
)

const (
	// chunkCost is what a chunk counts for besides its data, so that many tiny ones are bounded too.
	chunkCost = 64
	// mergedBytes is how far a chunk grows.
	mergedBytes = 32 << 10
	// reconnectSeconds is how long output is held for a reader whose connection is gone. It is longer than a resume hook may take.
	reconnectSeconds = 90
)

// transcript is the latest output of a command, addressed by offset. When it is
// full the oldest is dropped or, if a reader has yet to get that, the writer waits.
type transcript struct {
	mu      sync.Mutex
	changed sync.Cond
	chunks  []guest.Chunk
	// start and stop are the offsets of what is kept.
	start, stop int64
	ended       bool
	// hurried says that the writer no longer waits for readers.
	hurried bool
	readers map[string]*reader
}

type reader struct {
	// offset is how much it is known to have.
	offset    int64
	connected context.Context
}

func newTranscript() *transcript {
	t := &transcript{readers: map[string]*reader{}}
	t.changed.L = &t.mu
	return t
}

func (t *transcript) add(data []byte, isStderr bool) {
	if len(data) == 0 {
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	for len(t.chunks) > 0 && int(t.stop-t.start)+len(t.chunks)*chunkCost+len(data) > guest.KeptOutputBytes {
		next := t.start + int64(len(t.chunks[0].Data))
		if !t.hurried && t.isAwaitedLocked(next) {
			t.changed.Wait()
			continue
		}
		t.chunks[0] = guest.Chunk{}
		t.chunks, t.start = t.chunks[1:], next
	}
	if last := len(t.chunks) - 1; last >= 0 && t.chunks[last].Stderr == isStderr && len(t.chunks[last].Data)+len(data) <= mergedBytes {
		t.chunks[last].Data = append(t.chunks[last].Data, data...)
	} else {
		t.chunks = append(t.chunks, guest.Chunk{Stderr: isStderr, Data: slices.Clone(data)})
	}
	t.stop += int64(len(data))
	t.changed.Broadcast()
}

func (t *transcript) isAwaitedLocked(before int64) bool {
	for _, r := range t.readers {
		if r.offset < before {
			return true
		}
	}
	return false
}

// hold keeps what follows offset for a reader, if it has a name.
func (t *transcript) hold(connected context.Context, name string, offset int64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	defer t.changed.Broadcast()
	if r := t.readers[name]; r != nil && r.connected == connected {
		r.offset = offset
	} else if name != "" {
		r = &reader{offset, connected}
		t.readers[name] = r
		context.AfterFunc(connected, func() { t.awaitReconnect(name, r) })
	}
}

// awaitReconnect counts short sleeps, because the clock runs on while the guest is suspended.
func (t *transcript) awaitReconnect(name string, absent *reader) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.changed.Broadcast() // its read may be waiting
	for seconds := 0; t.readers[name] == absent; seconds++ {
		if seconds == reconnectSeconds {
			delete(t.readers, name)
			t.changed.Broadcast()
			return
		}
		t.mu.Unlock()
		time.Sleep(time.Second)
		t.mu.Lock()
	}
}

func (t *transcript) release(matches func(name string) bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	maps.DeleteFunc(t.readers, func(name string, _ *reader) bool { return matches(name) })
	t.changed.Broadcast()
}

func (t *transcript) releaseReader(name string) {
	t.release(func(reader string) bool { return reader == name })
}

// read returns some of what is kept from offset on, and where that begins.
func (t *transcript) read(connected context.Context, name string, offset int64, wait bool) (from int64, chunks []guest.Chunk) {
	t.hold(connected, name, offset)
	t.mu.Lock()
	defer t.mu.Unlock()
	for wait && offset >= t.stop && !t.ended && connected.Err() == nil {
		t.changed.Wait()
	}
	from = max(offset, t.start)
	skip, room := from-t.start, guest.MaxChunkBytes
	for _, chunk := range t.chunks {
		if skip >= int64(len(chunk.Data)) {
			skip -= int64(len(chunk.Data))
			continue
		}
		chunk.Data, skip = chunk.Data[skip:], 0
		room -= len(chunk.Data) + chunkCost
		if room < 0 {
			break
		}
		chunks = append(chunks, chunk)
	}
	return from, chunks
}

// hurry lets a killed command end although a reader has stopped reading.
func (t *transcript) hurry() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.hurried = true
	t.changed.Broadcast()
}

func (t *transcript) end() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.ended = true
	t.changed.Broadcast()
}

func (t *transcript) hasEnded() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.ended
}

func (t *transcript) isHeld() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return len(t.readers) > 0
}

func (t *transcript) awaitNoReader() {
	t.mu.Lock()
	defer t.mu.Unlock()
	for len(t.readers) > 0 {
		t.changed.Wait()
	}
}

func (t *transcript) isHeldFor(name string) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.readers[name] != nil
}

func (t *transcript) length() int64 {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.stop
}
