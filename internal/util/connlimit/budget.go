package connlimit

import (
	"container/list"
	"sync"
	"time"
)

const (
	// allowance is how many bytes of an account are exempt from the budget, so that large requests never evict a small one.
	allowance    = 16 << 10
	pollInterval = 5 * time.Millisecond
)

// budget bounds the sum of its accounts. It evicts the account that has been over its allowance the longest.
type budget struct {
	limit int
	// grace is how long an account is safe from eviction. Meanwhile, newer accounts wait for it to finish.
	grace time.Duration

	mu    sync.Mutex
	total int
	// draining is the memory that evicted accounts have not freed yet. On a busy machine, new reads could outpace that.
	draining int
	// finished is when a large account last closed without being evicted.
	finished time.Time
	large    list.List // of the accounts over their allowance, oldest first
}

// account is the memory of one connection or one body. Its budget's mutex guards it.
type account struct {
	// evict is called at most once, with that mutex held. It must not block.
	evict    func()
	closed   bool
	bytes    int
	draining int
	since    time.Time
	place    *list.Element // nil within the allowance
}

// add changes what an account holds, and reports whether it may go on.
func (b *budget) add(a *account, bytes int) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	if !a.closed {
		b.setLocked(a, max(a.bytes+bytes, 0))
	}
	for bytes > 0 && a.place != nil && b.total > b.limit {
		oldest := b.large.Front().Value.(*account)
		age := time.Since(oldest.since)
		young := min(age, time.Since(b.finished)) < b.grace && age < maxGraces*b.grace
		switch {
		case young && oldest == a: // one must be able to finish
			return true
		case young, b.draining > b.limit/4:
			b.mu.Unlock()
			time.Sleep(pollInterval)
			b.mu.Lock()
		default:
			oldest.closed, oldest.draining = true, oldest.bytes
			b.draining += oldest.draining
			b.setLocked(oldest, 0)
			oldest.evict()
		}
	}
	return !a.closed
}

// shrink lowers what an account holds to at most bytes.
func (b *budget) shrink(a *account, bytes int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.setLocked(a, min(a.bytes, bytes))
}

// close ends an account whose memory has been freed. It reports whether the account was evicted.
func (b *budget) close(a *account) (evicted bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if a.place != nil {
		b.finished = time.Now()
	}
	b.setLocked(a, 0)
	b.draining -= a.draining
	evicted = a.closed
	a.closed, a.draining = true, 0
	return evicted
}

func (b *budget) setLocked(a *account, bytes int) {
	b.total += max(bytes-allowance, 0) - max(a.bytes-allowance, 0)
	a.bytes = bytes
	switch {
	case bytes > allowance && a.place == nil:
		a.since, a.place = time.Now(), b.large.PushBack(a)
	case bytes <= allowance && a.place != nil:
		b.large.Remove(a.place)
		a.place = nil
	}
}
