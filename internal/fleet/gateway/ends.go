package gateway

import (
	"context"
	"sync"
	"time"
)

// endSlack is the longest from the start of a transaction that ends a MicroVM to its commit.
const endSlack = 5 * time.Second

// ends has those who wait for a MicroVM to terminate, which it may do through any gateway. It is ready for concurrent use as it is.
type ends struct {
	mu      sync.Mutex
	waiting map[string]map[*func()]struct{}
	// lookedAt is the start of the last look at the database that succeeded.
	lookedAt time.Time
}

func (e *ends) after(id string, f func()) (stop func() bool) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if len(e.waiting) == 0 {
		e.waiting, e.lookedAt = map[string]map[*func()]struct{}{}, time.Now()
	}
	if e.waiting[id] == nil {
		e.waiting[id] = map[*func()]struct{}{}
	}
	e.waiting[id][&f] = struct{}{}
	return func() bool {
		e.mu.Lock()
		defer e.mu.Unlock()
		_, stopped := e.waiting[id][&f]
		if delete(e.waiting[id], &f); len(e.waiting[id]) == 0 {
			delete(e.waiting, id)
		}
		return stopped
	}
}

func (e *ends) announce(ids ...string) {
	e.mu.Lock()
	defer e.mu.Unlock()
	for _, id := range ids {
		for f := range e.waiting[id] {
			go (*f)()
		}
		delete(e.waiting, id)
	}
}

func (g *Gateway) noticeEnds(ctx context.Context) error {
	e, began := &g.ends, time.Now()
	e.mu.Lock()
	since, anyone := e.lookedAt, len(e.waiting) > 0
	e.mu.Unlock()
	if !anyone {
		return nil
	}
	ids, err := g.microVMs.EndedWithin(ctx, time.Since(since)+endSlack)
	if err != nil {
		return err
	}
	e.announce(ids...)
	e.mu.Lock()
	defer e.mu.Unlock()
	e.lookedAt = began
	return nil
}
