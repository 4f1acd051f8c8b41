package devpts

// This file is copying to and from a caller, and making it wait.

import (
	"time"

	"gvisor.dev/gvisor/pkg/abi/linux"
	"gvisor.dev/gvisor/pkg/context"
	"gvisor.dev/gvisor/pkg/errors/linuxerr"
	"gvisor.dev/gvisor/pkg/sentry/kernel"
	"gvisor.dev/gvisor/pkg/sentry/vfs"
	"gvisor.dev/gvisor/pkg/usermem"
	"gvisor.dev/gvisor/pkg/waiter"
)

const (
	// forever is a timeout that never passes.
	forever time.Duration = -1
	// partBytes bounds the work that a write does before it looks for a signal.
	partBytes = 4096
)

// transfer is one call of read or write.
type transfer struct {
	ctx   context.Context
	p     *pty
	queue *waiter.Queue
	// task is nil if the call may not wait here.
	task *kernel.Task
	// rest is the part of the caller's buffer that follows the done bytes.
	rest usermem.IOSequence
	done int64
	// released says that others have had the terminal's mutex during the call, and so may be waiting for its end.
	released bool
}

func (p *pty) newTransfer(ctx context.Context, fd *vfs.FileDescription, queue *waiter.Queue, buffer usermem.IOSequence) transfer {
	x := transfer{ctx: ctx, p: p, queue: queue, rest: buffer}
	// Any other buffer is that of a call such as splice, which holds locks and does its own waiting.
	if t := kernel.TaskFromContext(ctx); t != nil && buffer.IO == usermem.IO(t.MemoryManager()) && fd.StatusFlags()&linux.O_NONBLOCK == 0 {
		x.task = t
	}
	return x
}

// wait releases the terminal's mutex until one of the events, which may be gone again by the time it returns.
func (x *transfer) wait(events waiter.EventMask, timeout time.Duration) (left time.Duration, err error) {
	if x.task == nil {
		return timeout, linuxerr.ErrWouldBlock
	}
	entry, woken := waiter.NewChannelEntry(events)
	x.queue.EventRegister(&entry)
	x.release()
	left, err = x.task.BlockWithTimeout(woken, timeout != forever, timeout)
	x.queue.EventUnregister(&entry)
	x.p.mu.Lock()
	return left, err
}

// write passes the caller's buffer to take, in parts that room allows. As on Linux,
// no other write to the same end gets between them: turn is set meanwhile.
func (x *transfer) write(turn *bool, room func() int, take func([]byte) int) (err error) {
	for *turn {
		if _, err := x.wait(waiter.WritableEvents, forever); err != nil {
			return err
		}
	}
	*turn = true
	defer func() { *turn = false }()
	for err == nil {
		switch {
		case x.p.masterClosed:
			return linuxerr.EIO
		case x.rest.NumBytes() == 0:
			return nil
		case room() == 0:
			_, err = x.wait(waiter.WritableEvents, forever)
		default:
			part := make([]byte, min(int64(room()), partBytes, x.rest.NumBytes()))
			var n int
			n, err = x.rest.CopyIn(x.ctx, part)
			x.advance(take(part[:n]))
			if err == nil && x.rest.NumBytes() > 0 {
				err = x.yield()
			}
		}
	}
	return err
}

// yield lets readers and signals in between the parts of a long write, which may never have to wait.
func (x *transfer) yield() error {
	x.release()
	x.p.mu.Lock()
	if x.task != nil && x.task.Interrupted() {
		return linuxerr.ErrInterrupted
	}
	return nil
}

func (x *transfer) release() {
	x.released = true
	x.p.unlock()
}

func (x *transfer) advance(n int) {
	x.rest = x.rest.DropFirst(n)
	x.done += int64(n)
}

// give copies data to the reader.
func (x *transfer) give(data []byte) (int, error) {
	n, err := x.rest.CopyOut(x.ctx, data)
	x.advance(n)
	return n, err
}

// result reports an error only if nothing was moved before it.
func (x *transfer) result(err error) (int64, error) {
	if x.done > 0 {
		return x.done, nil
	}
	return 0, err
}
