package auth

import (
	"context"
	"errors"
	"net/http"
	"time"

	"github.com/sandpit/sandpit/internal/aws/sigv4"
	"github.com/sandpit/sandpit/internal/util/bounded"
)

const watchInterval = time.Second

// ErrRevoked is the cause of a context that [Keys.Watch] has ended.
var ErrRevoked = &sigv4.Error{Status: http.StatusForbidden, Name: sigv4.ErrUnknownKey.Name, Message: "The key was revoked during the call."}

// IsRevoked reports whether ctx ended because its key was revoked, as it may be while a request is still arriving.
func IsRevoked(ctx context.Context) bool { return errors.Is(context.Cause(ctx), ErrRevoked) }

// watched is one secret of a key.
type watched struct {
	id        string
	rotations int
}

// watch is shared by all the calls of one key.
type watch struct {
	revoked context.Context
	revoke  context.CancelFunc
	timer   *time.Timer
	calls   int
}

// Watch returns a context that ends within 2 seconds of a key's revocation, or of its next rotation. stop must be called, once.
func (k *Keys) Watch(ctx context.Context, id string, rotations int) (_ context.Context, stop func()) {
	key := watched{id, rotations}
	k.mu.Lock()
	defer k.mu.Unlock()
	w := k.watches[key]
	if w == nil {
		w = &watch{}
		w.revoked, w.revoke = context.WithCancel(context.Background())
		k.watches[key] = w
		k.checkLaterLocked(key, w, false)
	}
	w.calls++

	ctx, cancel := context.WithCancelCause(ctx)
	forget := context.AfterFunc(w.revoked, func() { cancel(ErrRevoked) })
	return ctx, func() {
		forget()
		cancel(nil)
		k.mu.Lock()
		defer k.mu.Unlock()
		w.calls--
		if w.calls == 0 && k.watches[key] == w {
			w.timer.Stop()
			delete(k.watches, key)
		}
	}
}

// UntilRevoked is Watch for a request. It calls cut at a revocation, to end even one that waits for its client.
// stop must be called before the handler returns. The keys may be nil.
func (k *Keys) UntilRevoked(ctx context.Context, key Key, cut func()) (_ context.Context, stop func()) {
	if k == nil {
		return ctx, func() {}
	}
	ctx, unwatch := k.Watch(ctx, key.ID, key.Rotations)
	stopCutting := bounded.AfterFunc(ctx, func() {
		if IsRevoked(ctx) {
			cut()
		}
	})
	return ctx, func() {
		stopCutting() // the response must not be used once the handler has returned
		unwatch()
	}
}

// checkLaterLocked polls for the key's file. It must be missing twice in a row, since a tool may replace a file in two
// steps.
func (k *Keys) checkLaterLocked(key watched, w *watch, wasGone bool) {
	w.timer = time.AfterFunc(watchInterval, func() {
		gone := k.storage.IsGone(key.id) || k.isRotated(key)
		k.mu.Lock()
		defer k.mu.Unlock()
		switch {
		case k.watches[key] != w:
		case gone && wasGone:
			w.revoke()
			delete(k.watches, key)
		default:
			k.checkLaterLocked(key, w, gone)
		}
	})
}

func (k *Keys) isRotated(key watched) bool {
	now, err := k.find(key.id)
	return err == nil && now.Rotations > key.rotations
}

// Exists reports whether the secret that a key had after so many rotations could sign a request now.
func (k *Keys) Exists(id string, rotations int) bool {
	key, err := k.find(id)
	return err == nil && key.Rotations == rotations
}
