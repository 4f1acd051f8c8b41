package logs

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"
)

const (
	// gatherTime lets lines share a transaction, and keeps it out of the way of a launch.
	gatherTime = 20 * time.Millisecond
	// StoredWithin is how soon readers see a line, unless the machine is overloaded.
	StoredWithin = 10 * gatherTime
	// stallTimeout is how long a store that takes nothing can hold up Write, once.
	stallTimeout = 2 * time.Second
	// retryInterval spaces out the tries at a store that fails.
	retryInterval = time.Second
	// flushTimeout is how long Close waits for the last lines to be stored.
	flushTimeout = 5 * time.Second
)

var errQueueFull = errors.New("too many lines are waiting for the log store, so more are dropped; check the disk of the state directory")

// Writer stores lines in the background. While the store fails or does not answer,
// it keeps as many as it has room for, and drops and counts the rest. It is safe for concurrent use.
type Writer struct {
	// Stored, if it is set before the first Write, is called whenever readers have more to see.
	Stored func()

	insert func([]Line) error
	failed func(error)
	// wake holds a token when there may be lines to take.
	wake          chan struct{}
	closing, done chan struct{}

	mu    sync.Mutex
	queue queue
	// taken is closed and replaced when a batch leaves the queue.
	taken chan struct{}
	// stalled lasts until a batch is next stored, and dropping until the queue is empty.
	stalled, dropping, closed bool
}

// NewWriter returns a Writer. It calls failed, which must not block, when the store starts to fail and when lines start to be lost.
func (s *Store) NewWriter(failed func(error)) *Writer {
	return newWriter(func(batch []Line) error {
		// With a context that can end, the driver would start a goroutine for each line.
		return s.change(func() error { return s.insert(context.Background(), batch) })
	}, failed)
}

func newWriter(insert func([]Line) error, failed func(error)) *Writer {
	w := &Writer{
		insert: insert, failed: failed, queue: queue{authors: map[authorName]*backlog{}},
		wake: make(chan struct{}, 1), closing: make(chan struct{}), done: make(chan struct{}), taken: make(chan struct{}),
	}
	go w.run()
	return w
}

// Write is WriteNow, but slows its caller to the pace of a store that works. So no burst is too large.
func (w *Writer) Write(line Line) (queued bool) {
	w.mu.Lock()
	mustWait, taken := !w.stalled && w.queue.hasFullShare(authorName{line.Source, line.MicroVM}), w.taken
	w.mu.Unlock()
	if mustWait {
		select {
		case <-taken:
		case <-w.closing:
		case <-time.After(stallTimeout):
			w.stall()
		}
	}
	return w.WriteNow(line)
}

// WriteNow queues a line without waiting. It reports false if there is no room, or the Writer is closed.
func (w *Writer) WriteNow(line Line) (queued bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.closed {
		return false
	}
	queued = w.queue.add(line)
	if !queued && !w.dropping {
		w.dropping = true
		w.failed(errQueueFull)
	}
	select {
	case w.wake <- struct{}{}:
	default:
	}
	return queued
}

// Close returns when every line has been stored, or says how many were not.
func (w *Writer) Close() {
	w.mu.Lock()
	w.closed = true
	w.mu.Unlock()
	close(w.closing)
	select {
	case <-w.done:
	case <-time.After(flushTimeout):
	}

	w.mu.Lock()
	defer w.mu.Unlock()
	if lost := w.queue.added - w.queue.released; lost > 0 {
		w.failed(fmt.Errorf("the last %d lines could not be stored before the stop", lost))
	}
	clear(w.queue.authors)
}

func (w *Writer) stall() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.stalled = true
}

func (w *Writer) run() {
	defer close(w.done)
	for open := true; open; {
		select {
		case <-w.wake:
			time.Sleep(gatherTime)
		case <-w.closing:
			open = false
		}
		for batch := w.take(); len(batch) > 0; batch = w.take() {
			if !w.store(batch) {
				return
			}
			w.release(batch)
			if !w.isBusy() {
				time.Sleep(gatherTime)
			}
		}
	}
}

func (w *Writer) take() []Line {
	w.mu.Lock()
	defer w.mu.Unlock()
	close(w.taken)
	w.taken = make(chan struct{})
	return w.queue.take()
}

// store tries until it succeeds. It reports false if it has failed since Close was called.
func (w *Writer) store(batch []Line) bool {
	for tries, isLast := 1, false; ; tries++ {
		err := w.insert(batch)
		if err == nil {
			break
		}
		if tries == 1 {
			w.stall()
			w.failed(err)
		}
		if isLast {
			return false
		}
		select {
		case <-time.After(retryInterval):
		case <-w.closing:
			isLast = true
		}
	}
	if w.Stored != nil {
		w.Stored()
	}
	return true
}

func (w *Writer) release(batch []Line) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.queue.release(batch)
	w.stalled, w.dropping = false, w.dropping && len(w.queue.authors) > 0
}

// isBusy reports whether there is no time to let lines gather.
func (w *Writer) isBusy() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.closed || w.queue.bytes > batchBytesEach/2
}
