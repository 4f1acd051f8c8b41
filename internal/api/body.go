package api

import (
	"io"
	"net/http"
	"sync"
	"time"
)

// pacedBody lifts the read deadline at its end, when it would otherwise cancel the request.
type pacedBody struct {
	io.ReadCloser
	response *http.ResponseController
	// renew gives each read a deadline of its own.
	renew bool

	mu sync.Mutex
	// ended is set once the deadline must not be touched again.
	ended bool
}

func (b *pacedBody) Read(p []byte) (int, error) {
	if b.renew {
		b.setDeadline(time.Now().Add(ioTimeout), false)
	}
	n, err := b.ReadCloser.Read(p)
	if err == io.EOF {
		b.setDeadline(time.Time{}, true)
	}
	return n, err
}

// cut fails every read that has to wait for the client.
func (b *pacedBody) cut() { b.setDeadline(time.Unix(1, 0), true) }

func (b *pacedBody) setDeadline(deadline time.Time, last bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if !b.ended {
		_ = b.response.SetReadDeadline(deadline) // every server that we use has deadlines
		b.ended = last
	}
}
