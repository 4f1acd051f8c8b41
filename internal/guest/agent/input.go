//go:build linux

package agent

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/sandpit/sandpit/internal/guest"
)

// tokens remembers the latest requests, so that one that is repeated is done once.
type tokens struct {
	mu     sync.Mutex
	latest []string
}

func (t *tokens) has(token string) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.Contains(t.latest, token)
}

// isNew records a token, and reports whether it had not been seen.
func (t *tokens) isNew(token string) bool {
	const remembered = 64
	t.mu.Lock()
	defer t.mu.Unlock()
	if slices.Contains(t.latest, token) {
		return false
	}
	t.latest = append(t.latest[max(0, len(t.latest)-remembered):], token)
	return true
}

// inputQueue takes each write whole or not at all.
type inputQueue struct {
	// turn is a lock, held while checking taken and then adding to writes.
	turn   chan struct{}
	taken  *tokens
	writes chan guest.CommandRequest
}

func newInputQueue() inputQueue {
	return inputQueue{make(chan struct{}, 1), &tokens{}, make(chan guest.CommandRequest, 1)}
}

// write queues input for the command. It drops the input if the command has ended.
func (c *command) write(connected context.Context, request guest.CommandRequest) error {
	if c.stdin == nil {
		return errors.New("the command was started with no stdin")
	}
	select {
	case c.input.turn <- struct{}{}:
		defer func() { <-c.input.turn }()
	case <-connected.Done():
		return connected.Err()
	}
	if c.input.taken.has(request.Token) {
		return nil
	}
	select {
	case c.input.writes <- request:
		c.input.taken.isNew(request.Token)
	case <-c.process.ended:
	case <-connected.Done():
	}
	return connected.Err()
}

// feed ignores failures, which only say that the command has closed its stdin.
func (c *command) feed() {
	var afterEnd <-chan time.Time
	for midLine := false; ; {
		select {
		case <-c.process.ended:
			return
		case <-afterEnd:
			c.terminal.repeatEndOfFile()
		case request := <-c.input.writes:
			if len(request.Input) > 0 {
				_, _ = c.stdin.Write(request.Input)
				midLine = request.Input[len(request.Input)-1] != '\n'
				afterEnd = nil
			}
			switch {
			case !request.EndInput:
			case c.terminal == nil:
				c.stdin.Close()
			default:
				c.terminal.typeEndOfFile(midLine)
				afterEnd = time.Tick(endOfFileInterval)
			}
		}
	}
}
