package connlimit

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"

	"github.com/sandpit/sandpit/internal/util/fault"
)

// fieldBytes is roughly what a parsed header or query parameter takes besides its text.
const fieldBytes = 100

var errRequestEvicted = fault.Throttled.Errorf("The server holds too many unfinished requests, and this was the oldest. Send it again.")

type requestKey struct{}

// request is one that a handler is serving.
type request struct {
	conn   *conn
	writer http.ResponseWriter

	// The listener's mutex guards these.
	owner         string
	authenticated bool
	bytes         int
}

// usage is what one owner's requests hold.
type usage struct{ requests, bytes int }

func track(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		tracked := &request{conn: r.Context().Value(connKey{}).(*conn), writer: w, bytes: headerBytes(r)}
		tracked.conn.busy.Store(true)
		if tracked.conn.handlers.Add(1) > 1 {
			tracked.conn.ahead.reset(false) // one stream's data must not hold up another's
		}
		defer tracked.conn.handlers.Add(-1)
		defer tracked.end()
		next.ServeHTTP(w, r.WithContext(context.WithValue(r.Context(), requestKey{}, tracked)))
	})
}

func headerBytes(r *http.Request) int {
	size := len(r.RequestURI) + len(r.Host) + fieldBytes*strings.Count(r.URL.RawQuery, "&")
	for name, values := range r.Header {
		for _, value := range values {
			size += len(name) + len(value) + fieldBytes
		}
	}
	return size
}

// Authenticated moves the request of ctx from the shared limits to those of an owner, such as "the key ci", until its
// handler returns. It fails with [fault.Throttled] if the owner is at a limit. It does nothing on a second call, or for a
// request that did not come through a [Listener].
func Authenticated(ctx context.Context, owner string) error {
	r, ok := ctx.Value(requestKey{}).(*request)
	if !ok {
		return nil
	}
	c, l := r.conn, r.conn.listener
	l.mu.Lock()
	defer l.mu.Unlock()
	if r.authenticated {
		return nil
	}
	if c.evicted.Load() { // its client may have been told that nothing was done
		return errRequestEvicted
	}
	if err := l.useLocked(owner, 1, r.bytes); err != nil {
		return err
	}
	r.owner, r.authenticated = owner, true
	c.wasAuthenticated.Store(true)
	c.authenticated.Add(1)
	c.ahead.reset(false)
	l.headers.shrink(&c.account, 0)
	if c.list != nil {
		l.moveLocked(c, &l.active)
	}
	return nil
}

func (r *request) end() {
	c, l := r.conn, r.conn.listener
	l.mu.Lock()
	defer l.mu.Unlock()
	if !r.authenticated {
		return
	}
	r.authenticated = false
	_ = l.useLocked(r.owner, -1, -r.bytes) // a decrease cannot exceed a limit
	if left := c.authenticated.Add(-1); left == 0 && c.list != nil {
		l.moveLocked(c, &l.idle)
	}
}

func (l *Listener) useLocked(owner string, requests, bytes int) error {
	used := usage{l.owners[owner].requests + requests, l.owners[owner].bytes + bytes}
	switch {
	case used.requests > l.limits.OwnerRequests:
		return errOwnerFull(owner, fmt.Sprint(l.limits.OwnerRequests, " requests and streams"))
	case used.bytes > l.limits.OwnerBytes:
		return errOwnerFull(owner, fmt.Sprint(l.limits.OwnerBytes>>20, " MiB of headers and bodies"))
	case used.requests == 0:
		delete(l.owners, owner)
	default:
		l.owners[owner] = used
	}
	return nil
}

func errOwnerFull(owner, limit string) error {
	return fault.Throttled.Errorf("The limit for %s is %s at once. Try again when some have ended.", owner, limit)
}

// ReadAll reads up to limit bytes of a request's body. It counts them against the request's owner or, before authentication,
// against the shared limit. It fails with [fault.Throttled] past either limit.
func ReadAll(r *http.Request, limit int64) ([]byte, error) {
	body := io.LimitReader(r.Body, limit)
	tracked, ok := r.Context().Value(requestKey{}).(*request)
	if !ok || r.ContentLength == 0 {
		return io.ReadAll(body)
	}
	l := tracked.conn.listener
	metered := &meteredBody{Reader: body, request: tracked}
	metered.account.evict = func() {
		_ = http.NewResponseController(tracked.writer).SetReadDeadline(time.Unix(1, 0)) // every server that we use has deadlines
	}
	var data []byte
	err := metered.charge(0)
	if err == nil {
		data, err = io.ReadAll(metered)
	}
	evicted := l.bodies.close(&metered.account)
	if !evicted {
		return data, err
	}
	if r.ProtoMajor == 1 { // the deadline may have cancelled the context of all its later requests
		tracked.writer.Header().Set("Connection", "close")
	}
	l.warn()
	return nil, errRequestEvicted
}

type meteredBody struct {
	io.Reader
	request *request
	account account
	// charged is how much of the request's bytes is in the account.
	charged int
}

func (b *meteredBody) Read(p []byte) (int, error) {
	p = p[:min(len(p), 4*allowance)] // bytes are charged once they are here
	n, err := b.Reader.Read(p)
	b.request.conn.ahead.consumed(n, n < len(p))
	if chargeErr := b.charge(n); chargeErr != nil {
		return 0, chargeErr
	}
	return n, err
}

func (b *meteredBody) charge(bytes int) error {
	r, l := b.request, b.request.conn.listener
	total, authenticated, err := r.grow(bytes)
	if authenticated {
		return err
	}
	r.conn.charge(-bytes) // move the bytes from the connection's account to the body's
	more := total - b.charged
	b.charged = total
	r.conn.ahead.queued.Add(1)
	defer r.conn.ahead.queued.Add(-1)
	if !l.bodies.add(&b.account, more) {
		return errRequestEvicted
	}
	return nil
}

// grow adds to what a request holds, unless its owner is at the limit.
func (r *request) grow(bytes int) (total int, authenticated bool, err error) {
	l := r.conn.listener
	l.mu.Lock()
	defer l.mu.Unlock()
	if r.authenticated {
		err = l.useLocked(r.owner, 0, bytes)
	}
	if err == nil {
		r.bytes += bytes
	}
	return r.bytes, r.authenticated, err
}
