package control

import "sync"

// turns lets one call at a time act on each key. The zero value is ready for concurrent use.
type turns struct {
	mu sync.Mutex
	// running has a channel, closed at its end, for each key whose call is under way.
	running map[string]chan struct{}
}

func (t *turns) take(key string) (endTurn func()) {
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
