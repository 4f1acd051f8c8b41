package connlimit

import (
	"sync/atomic"
	"time"

	"github.com/sandpit/sandpit/internal/util/bounded"
)

// maxReadAhead is a whole frame, and room for the framing of those before it.
const maxReadAhead = maxFrameBytes + 4<<10

// readAhead slows the reads of an unauthenticated HTTP/2 connection to the pace at which handlers read its bodies, as
// happens with HTTP/1. Otherwise net/http would buffer 1 MiB for each waiting body, and a smaller window would slow
// authenticated uploads too. It only avoids evictions: every byte that is read is still charged.
type readAhead struct {
	// active is set when an idle connection opens a stream. It is cleared when the stream is authenticated, a second stream
	// opens, or no handler reads the bytes.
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
	bounded.Signal(a.changed)
}

// consumed records a read of a body. A short read means that net/http's buffer is empty.
func (a *readAhead) consumed(bytes int, short bool) {
	if left := a.bytes.Add(-int64(bytes)); short || left < 0 {
		a.bytes.Store(0)
	}
	bounded.Signal(a.changed)
}

// wait blocks the goroutine that reads the connection while it is too far ahead.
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
