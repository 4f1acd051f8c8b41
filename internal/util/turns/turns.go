// Package turns lets one call at a time act on each key.
package turns

import "sync"

// Turns is ready for concurrent use as it is.
type Turns struct {
	mu sync.Mutex
	// running has a channel, closed at its end, for each key whose call is under way.
	running map[string]chan struct{}
}

// Take waits until no other call has the key.
func (t *Turns) Take(key string) (endTurn func()) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for t.running[key] != nil {
		ended := t.running[key]
		t.mu.Unlock()
		<-ended
		t.mu.Lock()
	}
	if t.running == nil {
		t.running = map[string]chan struct{}{}
	}
	t.running[key] = make(chan struct{})
	return func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		close(t.running[key])
		delete(t.running, key)
	}
}
