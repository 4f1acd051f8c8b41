//go:build linux

package watch

import (
	"sync"

	"github.com/sandpit/sandpit/internal/guest"
)

const (
	// maxQueuedBytes bounds the events that wait for a slow reader. Each counts as its path and eventBytes.
	maxQueuedBytes = 2 << 20
	eventBytes     = 64
	// maxBatchBytes fits in a line even if every byte of each path is escaped.
	maxBatchBytes = guest.MaxWatchReplyBytes / 8
)

// queue drops what does not fit, and puts one [guest.Lost] in its place.
type queue struct {
	mu      sync.Mutex
	changed sync.Cond
	events  []guest.FileEvent
	bytes   int
	err     error
}

func newQueue() *queue {
	q := &queue{}
	q.changed.L = &q.mu
	return q
}

func sizeOf(event guest.FileEvent) int { return eventBytes + len(event.Path) }

func (q *queue) put(event guest.FileEvent) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.bytes+sizeOf(event) > maxQueuedBytes {
		event = guest.FileEvent{Change: guest.Lost}
	}
	if n := len(q.events); n > 0 && q.events[n-1] == event {
		return
	}
	q.events, q.bytes = append(q.events, event), q.bytes+sizeOf(event)
	q.changed.Signal()
}

// end makes take fail, once it has given all the events.
func (q *queue) end(err error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.err = err
	q.changed.Signal()
}

func (q *queue) take() ([]guest.FileEvent, error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for len(q.events) == 0 {
		if q.err != nil {
			return nil, q.err
		}
		q.changed.Wait()
	}
	n, bytes := 0, 0
	for ; n < len(q.events) && bytes < maxBatchBytes; n++ {
		bytes += sizeOf(q.events[n])
	}
	batch := q.events[:n:n]
	q.events, q.bytes = q.events[n:], q.bytes-bytes
	return batch, nil
}
