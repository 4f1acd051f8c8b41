package lines

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/sandpit/sandpit/internal/fleet/lines/forward"
	"github.com/sandpit/sandpit/internal/util/fault"
)

const (
	// maxQueuedBytes bounds the batches that wait for one gateway's write, and groupBytes is about the most that one write has.
	maxQueuedBytes, groupBytes = 64 << 20, 1 << 20
	// writeInterval is the least time between the starts of a gateway's writes, so that batches share them.
	writeInterval  = 10 * time.Millisecond
	maxSenderBytes = 64
)

// queue holds the batches that wait to be written.
type queue struct {
	mu      sync.Mutex
	waiting []*addition
	bytes   int
	// writing says that a goroutine is emptying the queue.
	writing bool
}

type addition struct {
	forward.Batch
	bytes int
	done  chan error
}

// Add stores a batch, unless it has it already. It trusts nothing in it: what is too long is cut, and a time in the future
// becomes the present. A batch that can never be stored is a [fault.Invalid]. After any other error it may have been stored, and
// should be repeated.
func (s *Store) Add(ctx context.Context, batch forward.Batch) error {
	a := &addition{batch, batch.Size(), make(chan error, 1)}
	if batch.Sender == "" || len(batch.Sender) > maxSenderBytes || batch.Number < 1 || a.bytes > forward.MaxBatchBytes {
		return fault.Invalid.Errorf("A batch of logs needs a sender of at most %d bytes and a number, and can be at most %d MiB.",
			maxSenderBytes, forward.MaxBatchBytes>>20)
	}
	if err := s.enqueue(a); err != nil {
		return err
	}
	select {
	case err := <-a.done:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (s *Store) enqueue(a *addition) error {
	q := &s.queue
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.bytes+a.bytes > maxQueuedBytes {
		return fault.Throttled.Errorf("Logs are coming faster than the fleet's database can store them. Try again shortly.")
	}
	q.waiting, q.bytes = append(q.waiting, a), q.bytes+a.bytes
	if !q.writing {
		q.writing = true
		go s.writeQueue()
	}
	return nil
}

// take removes a group, which has at most one batch of each sender. If it returns none, the writing goroutine must end.
func (q *queue) take() (group []*addition) {
	q.mu.Lock()
	defer q.mu.Unlock()
	room, senders := groupBytes, map[string]bool{}
	q.waiting = slices.DeleteFunc(q.waiting, func(a *addition) bool {
		if room <= 0 || senders[a.Sender] {
			return false
		}
		group, senders[a.Sender] = append(group, a), true
		room, q.bytes = room-a.bytes, q.bytes-a.bytes
		return true
	})
	q.writing = len(group) > 0
	return group
}

func (s *Store) writeQueue() {
	ctx := context.Background() // the database bounds each call
	for group := s.queue.take(); len(group) > 0; group = s.queue.take() {
		next, bytes := time.Now().Add(writeInterval), 0
		used, err := s.write(ctx, group)
		for _, a := range group {
			bytes += a.bytes
			a.done <- err
		}
		if err == nil && used > s.options.BudgetBytes {
			// Each gateway makes room for what it writes, so a flood cannot fill the disk between sweeps.
			s.warn(s.trim(ctx, 2*int64(bytes)))
		}
		time.Sleep(time.Until(next))
	}
}

// write returns how much of the budget is then used.
func (s *Store) write(ctx context.Context, group []*addition) (used int64, _ error) {
	for len(group) > 0 {
		args, err := argumentsOf(group, time.Now())
		if err != nil {
			return 0, err
		}
		var repeated [][]byte
		err = s.row(ctx, `CALL log_add($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15, $16, $17, NULL, NULL)`,
			args, &repeated, &used)
		if err != nil || len(repeated) == 0 {
			return used, err
		}
		isRepeat := map[string]bool{}
		for _, sender := range repeated {
			isRepeat[string(sender)] = true
		}
		group = slices.DeleteFunc(slices.Clone(group), func(a *addition) bool { return isRepeat[a.Sender] })
	}
	return used, nil
}
