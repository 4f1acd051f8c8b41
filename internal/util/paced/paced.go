// Package paced keeps a slow or silent client from holding a request open for ever.
package paced

import (
	"io"
	"net/http"
	"sync"
	"time"
)

const (
	// Timeout is how long a body may take to arrive, or a reply to be taken. A streamed body may pause that long.
	Timeout = time.Minute
	// lastWriteTimeout is how long a client that is cut off has to take the error.
	lastWriteTimeout = time.Second
)

// Handler covers what answers before a route calls Request, such as a redirect. Even then net/http waits for the body,
// and for the reply to be taken.
func Handler(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		response := http.NewResponseController(w)
		if r.ContentLength != 0 {
			_ = response.SetReadDeadline(time.Now().Add(Timeout)) // every server that we use has deadlines
		}
		_ = response.SetWriteDeadline(time.Now().Add(2 * Timeout))
		next.ServeHTTP(w, r)
	})
}

// Body lifts the read deadline at its end, when it would otherwise cancel the request.
type Body struct {
	io.ReadCloser
	response *http.ResponseController
	// streamed gives each read a deadline of its own, and the reply none.
	streamed bool

	mu sync.Mutex
	// ended is set once the deadline must not be touched again.
	ended bool
}

// Request returns r with a body that must arrive in time.
func Request(w http.ResponseWriter, r *http.Request, streamed bool) (*http.Request, *Body) {
	b := &Body{ReadCloser: r.Body, response: http.NewResponseController(w), streamed: streamed, ended: r.ContentLength == 0 && r.ProtoMajor == 1}
	if !b.ended {
		b.setDeadline(time.Now().Add(Timeout), false)
		r = r.WithContext(r.Context()) // net/http looks at the body of its own copy
		r.Body = b
	}
	return r, b
}

// Admit sets the deadline of the reply, once the client has been authenticated.
func (b *Body) Admit() {
	var deadline time.Time // Handler may have set one
	if !b.streamed {
		deadline = time.Now().Add(2 * Timeout)
	}
	_ = b.response.SetWriteDeadline(deadline)
}

func (b *Body) Read(p []byte) (int, error) {
	if b.streamed {
		b.setDeadline(time.Now().Add(Timeout), false)
	}
	n, err := b.ReadCloser.Read(p)
	if err == io.EOF {
		b.setDeadline(time.Time{}, true)
	}
	return n, err
}

// Cut fails every read that has to wait for the client, and soon every write.
func (b *Body) Cut() {
	b.setDeadline(time.Unix(1, 0), true)
	_ = b.response.SetWriteDeadline(time.Now().Add(lastWriteTimeout))
}

func (b *Body) setDeadline(deadline time.Time, last bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if !b.ended {
		_ = b.response.SetReadDeadline(deadline)
		b.ended = last
	}
}
