package mcp

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/sandpit/sandpit/client"
	"github.com/sandpit/sandpit/internal/util/bounded"
)

// machine is the MicroVM that the tools act in, and its checkpoints.
type machine struct {
	options Options
	session context.Context
	// copying keeps a copy out from changing a path that a copy in has checked.
	copying sync.Mutex

	mu      sync.Mutex
	current *client.MicroVM // nil until it is needed
	// checkpoints are oldest first.
	checkpoints []checkpoint
	taken       int
}

func newMachine(session context.Context, options Options) *machine {
	return &machine{options: options, session: session}
}

// locked runs work under the machine's lock. The work continues if ctx ends, so that a client's timeout does not cancel a
// long build.
func locked[Out any](ctx context.Context, m *machine, work func() (Out, error)) (Out, error) {
	return bounded.WaitFor(ctx, func() (zero Out, _ error) {
		m.mu.Lock()
		defer m.mu.Unlock()
		if err := errors.Join(ctx.Err(), m.session.Err()); err != nil {
			return zero, err
		}
		return work()
	})
}

func (m *machine) currentLocked() (_ *client.MicroVM, err error) {
	if m.current == nil {
		if m.current, err = m.options.Launch(m.session); err != nil {
			return nil, fmt.Errorf("the machine could not be started: %w", err)
		}
	}
	return m.current, nil
}

// use runs work in the current MicroVM, concurrently with other calls. It runs work again if the MicroVM had to be resumed.
func (m *machine) use(ctx context.Context, work func(*client.MicroVM) error) error {
	vm, err := locked(ctx, m, m.currentLocked)
	if err != nil {
		return err
	}
	err = work(vm)
	if errors.Is(err, client.ErrNotRunning) { // a named one need not resume by itself
		if err = vm.Resume(ctx); err == nil {
			err = work(vm)
		}
	}
	if !isGone(err) {
		return err
	}
	_, err = locked(ctx, m, func() (struct{}, error) { return struct{}{}, m.handleGoneLocked(vm, err) })
	return err
}

func isGone(err error) bool {
	return errors.Is(err, client.ErrTerminated) || errors.Is(err, client.ErrNotFound)
}

// handleGoneLocked forgets a MicroVM that has ended. It returns an error, because the agent must learn that its work is gone.
func (m *machine) handleGoneLocked(vm *client.MicroVM, err error) error {
	if !isGone(err) {
		return err
	}
	if m.current != vm {
		return fmt.Errorf("the machine was replaced during this call: %w", err)
	}
	m.current = nil
	if m.options.Name != "" && m.options.OnAWS {
		return fmt.Errorf("%w\nIts files and processes are gone. Ask the user to start this server again, with another machine", err)
	}
	if m.options.Name != "" {
		return fmt.Errorf("%w\nIts files and processes are gone. The next call uses whichever machine is named %s by then, or a fresh one", err, m.options.Name)
	}
	if m.options.OnAWS {
		return fmt.Errorf("%w\nIts files and processes are gone. The next call starts a fresh machine", err)
	}
	return fmt.Errorf("%w\nIts files and processes are gone. Roll back to a checkpoint, or the next call starts a fresh machine", err)
}

// replaceLocked terminates the current MicroVM, and makes next current. next may be nil.
func (m *machine) replaceLocked(next *client.MicroVM) {
	if m.current != nil {
		m.discard(m.current)
	}
	m.current = next
}

func (m *machine) discard(vm *client.MicroVM) {
	if err := terminate(vm); err != nil {
		m.options.Warn(err)
	}
}

func terminate(vm *client.MicroVM) error {
	if err := vm.Close(); err != nil {
		return fmt.Errorf("%s could not be terminated: %w", vm.ID, err)
	}
	return nil
}

// close must follow the end of the session.
func (m *machine) close() error {
	m.mu.Lock()
	defer m.mu.Unlock()
	var all []*client.MicroVM
	if m.current != nil && m.options.Name == "" {
		all = append(all, m.current)
	}
	for _, kept := range m.checkpoints {
		all = append(all, kept.vm)
	}
	failures := make([]error, len(all))
	var group sync.WaitGroup // clients allow a server only a moment to exit
	for i, vm := range all {
		group.Go(func() { failures[i] = terminate(vm) })
	}
	group.Wait()
	return errors.Join(failures...)
}
