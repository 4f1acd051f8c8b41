package connlimit

import (
	"sync/atomic"
	"time"
)

// maxReadAhead is a whole frame, and room for the framing of those before it.
const maxReadAhead = maxFrameBytes + 4<<10

// readAhead has a stranger's HTTP/2 connection read no faster than its bodies are, as with HTTP/1.
// net/http would buffer 1 MiB for each that waits its turn, and a smaller window would slow authenticated uploads too.
// It only spares evictions: all that is read is charged as ever.
type readAhead struct {
	// active is set from when an idle connection opens a stream, until that is authenticated, has company, or leaves its bytes unread.
	active atomic.Bool
	// bytes estimates what net/http has read and no handler has.
	bytes atomic.Int64
	// queued counts the bodies that may be waiting their turn.
	queued  atomic.Int32
	changed chan struct{}
}

func (a *readAhead) reset(active bool) {
	a.bytes.Store(0)
	a.active.Store(active)
	a.wake()
}

// took is for each read of a body. One that is short has emptied net/http's buffer.
func (a *readAhead) took(bytes int, short bool) {
	if left := a.bytes.Add(-int64(bytes)); short || left < 0 {
		a.bytes.Store(0)
	}
	a.wake()
}

func (a *readAhead) wake() {
	select {
	case a.changed <- struct{}{}:
	default:
	}
}

// wait is for the goroutine that reads the connection.
func (a *readAhead) wait() {
	for a.active.Load() && a.bytes.Load() > maxReadAhead {
		select {
		case <-a.changed:
		case <-time.After(bodyGrace):
			if a.queued.Load() == 0 { // no handler wants these bytes
				a.active.Store(false)
			}
		}
	}
}
