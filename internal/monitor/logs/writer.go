package logs

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/sandpit/sandpit/internal/util/bounded"
)

const (
	// batchDelay is the wait before a write, so that lines share a transaction and the write does not compete with a launch.
	batchDelay = 20 * time.Millisecond
	// StoredWithin is how soon readers see a line, unless the machine is overloaded.
	StoredWithin = 10 * batchDelay
	// stallTimeout is how long a stuck store can block Write, once.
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
	// Stored is called after each batch is stored. Set it before the first Write, or leave it nil.
	Stored func()

	insert func([]Line) error
	failed func(error)
	// wake signals the writing goroutine that the queue may have lines.
	wake          chan struct{}
	closing, done chan struct{}

	mu    sync.Mutex
	queue queue
	// taken is closed and replaced when a batch leaves the queue.
	taken chan struct{}
	// stalled is cleared when a batch is next stored, and dropping when the queue is empty.
	stalled, dropping, closed bool
}

// NewWriter returns a Writer. It calls failed, which must not block, when the store starts to fail and when lines start to be lost.
func (s *Store) NewWriter(failed func(error)) *Writer {
	return NewWriter(func(batch []Line) error {
		// With a context that can end, the driver would start a goroutine for each line.
		return s.guardWrite(func() error { return s.insert(context.Background(), batch) })
	}, failed)
}

// NewWriter is [Store.NewWriter] for lines that go elsewhere. A batch that fails is given to insert again.
func NewWriter(insert func([]Line) error, failed func(error)) *Writer {
	w := &Writer{
		insert: insert, failed: failed, queue: queue{authors: map[authorName]*backlog{}},
		wake: make(chan struct{}, 1), closing: make(chan struct{}), done: make(chan struct{}), taken: make(chan struct{}),
	}
	go w.run()
	return w
}

// Write is WriteNow with backpressure: while the store works, it slows its caller, so that no line is dropped.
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
	bounded.Signal(w.wake)
	return queued
}

// Flush waits until the lines that have been written are stored, unless ctx ends first.
func (w *Writer) Flush(ctx context.Context) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for written := w.queue.added; w.queue.released < written && ctx.Err() == nil; {
		taken := w.taken
		w.mu.Unlock()
		select {
		case <-taken:
		case <-ctx.Done():
		}
		w.mu.Lock()
	}
}

// Close waits until every line is stored. If it times out, it reports how many were lost.
func (w *Writer) Close() {
	w.mu.Lock()
	w.closed = true
	w.mu.Unlock()
	close(w.closing)
	bounded.ClosedWithin(w.done, flushTimeout)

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
			time.Sleep(batchDelay)
		case <-w.closing:
			open = false
		}
		for batch := w.take(); len(batch) > 0; batch = w.take() {
			if !w.store(batch) {
				return
			}
			w.release(batch)
			if !w.isBusy() {
				time.Sleep(batchDelay)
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

// store retries until it succeeds. After Close it tries only once more, and then reports false.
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

// isBusy reports whether the next batch should be written without the usual delay.
func (w *Writer) isBusy() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.closed || w.queue.bytes > batchBytesEach/2
}
