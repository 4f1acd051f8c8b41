//go:build linux

package runstep

import (
	"io"
	"sync"
)

const tailBytes = 8 << 10

// A tail passes a step's output on and keeps its end, which BuildKit's own
// log may have clipped. It is safe for concurrent use and never fails.
type tail struct {
	mu   sync.Mutex
	next io.Writer
	end  []byte
}

func (t *tail) Write(p []byte) (int, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.end = append(t.end, p...)
	t.end = t.end[max(0, len(t.end)-tailBytes):]
	_, _ = t.next.Write(p) // lost progress is no reason to stop a step
	return len(p), nil
}

func (t *tail) String() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return string(t.end)
}
