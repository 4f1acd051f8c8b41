package node

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/sandpit/sandpit/internal/util/bounded"
)

const (
	// shutdownTimeout is how long terminate hooks may hold up a shutdown.
	shutdownTimeout = 5 * time.Second
	closeTimeout    = 15 * time.Second
)

var errStuck = errors.New("stopped without clearing up, since the disk does not answer; the next start does that")

// onClose adds a step to Close, which gives up on it after closeTimeout.
func (n *Node) onClose(undo func() error) {
	n.closers = append(n.closers, func() error {
		ctx, cancel := context.WithTimeoutCause(context.Background(), closeTimeout, errStuck)
		defer cancel()
		return bounded.Wait(ctx, undo)
	})
}

// Close terminates every MicroVM, says how many there were, and leaves nothing running.
// A node with a Place suspends its named MicroVMs instead: see [engine.Engine.Shelve].
func (n *Node) Close() (terminated int, err error) {
	if n.observer != nil {
		n.observer.BeginClose()
	}
	for _, undo := range slices.Backward(n.closers) {
		err = errors.Join(err, undo())
		if errors.Is(err, errStuck) { // the rest would close what that step is still using
			break
		}
	}
	return n.terminated, err
}

// Detach is Close, but leaves MicroVMs as they are for the next server to adopt,
// if the runtime can. It says how many it left, and how many it had to terminate.
func (n *Node) Detach() (left, terminated int, err error) {
	n.keepGuests = true
	terminated, err = n.Close()
	return n.left, terminated, err
}

func (n *Node) closeEngine() error {
	if n.keepGuests {
		if left, ok := n.Engine.Detach(); ok {
			n.left = left
			return nil
		}
	}
	ctx, cancel := context.WithTimeout(context.Background(), shutdownTimeout)
	defer cancel()
	if n.Place != nil {
		n.terminated = n.Engine.Shelve(ctx)
	} else {
		n.terminated = n.Engine.Close(ctx)
	}
	return nil
}
