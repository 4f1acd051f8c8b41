package egress

import (
	"context"
	"sync"
	"time"
)

const (
	// quietTime is how long a link must have no traffic to count as quiet.
	quietTime   = 10 * time.Millisecond
	holdTimeout = 2 * time.Second
)

// handshakes tracks the connections that are being opened, in either direction.
type handshakes struct {
	mu      sync.Mutex
	pending int
	// allowed ends while the gateway is held, and with the gateway.
	allowed context.Context
	forbid  context.CancelFunc
}

func (h *handshakes) allow(gateway context.Context) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.allowed, h.forbid = context.WithCancel(gateway)
}

// begin returns a context that says when to give up, and a function to call, once, when the handshake is over.
func (h *handshakes) begin() (allowed context.Context, end func()) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.pending++
	return h.allowed, func() {
		h.mu.Lock()
		defer h.mu.Unlock()
		h.pending--
	}
}

// refuse cancels all handshakes, present and future, and reports whether they are over.
func (h *handshakes) refuse() (over bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.forbid()
	return h.pending == 0
}

// Hold makes the link of a paused guest safe for a snapshot. It refuses the
// connections that are half open, waits until the link is quiet, and then
// sends nothing more. After Release, TCP repeats what was dropped.
func (g *Gateway) Hold(ctx context.Context) {
	deadline := time.Now().Add(holdTimeout)
	for quietSince := time.Now(); time.Since(quietSince) < quietTime && time.Now().Before(deadline) && ctx.Err() == nil; {
		time.Sleep(time.Millisecond)
		if !g.handshakes.refuse() || g.nic.NumQueued() > 0 || !isDrained(g.link) {
			quietSince = time.Now()
		}
	}
	g.held.Store(true)
	for !isDrained(g.link) && time.Now().Before(deadline.Add(holdTimeout)) && ctx.Err() == nil {
		time.Sleep(time.Millisecond)
	}
}

// Release undoes Hold.
func (g *Gateway) Release() {
	g.held.Store(false)
	g.handshakes.allow(g.ctx)
}

// Cut resets every connection of a held gateway, at both ends, and lets the resets reach the guest. The gateway is then held again.
func (g *Gateway) Cut(ctx context.Context) {
	g.held.Store(false)
	g.Reset()
	g.Hold(ctx)
}

// Reset resets every connection, and does not wait for the guest to receive the resets.
func (g *Gateway) Reset() {
	for _, endpoint := range g.stack.RegisteredEndpoints() {
		endpoint.Abort()
	}
}
