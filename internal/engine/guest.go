package engine

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/sandpit/sandpit/internal/runtime"
	"github.com/sandpit/sandpit/internal/util/bounded"
)

// guestHandle is a guest with its optional abilities. Those that it lacks are nil.
type guestHandle struct {
	runtime.Guest
	savable    runtime.Savable
	pausable   runtime.Pausable
	persistent runtime.Persistent
	measurable runtime.Measurable
	sizable    runtime.Sizable
}

func newGuestHandle(g runtime.Guest) *guestHandle {
	h := &guestHandle{Guest: g}
	h.savable, _ = g.(runtime.Savable)
	h.pausable, _ = g.(runtime.Pausable)
	h.persistent, _ = g.(runtime.Persistent)
	h.measurable, _ = g.(runtime.Measurable)
	h.sizable, _ = g.(runtime.Sizable)
	return h
}

// MemoryBytes returns the memory that it holds now. It reports false if its runtime cannot say, or it has no guest.
func (vm *MicroVM) MemoryBytes() (int64, bool) {
	if g := vm.current().guest; g != nil && g.measurable != nil {
		return g.measurable.MemoryBytes(), true
	}
	return 0, false
}

func (vm *MicroVM) setGuest(g *guestHandle) {
	vm.update(func() { vm.guest = g })
	vm.releaseMemory()
}

// activate connects a guest to the MicroVM's output, credentials and network.
func (vm *MicroVM) activate(ctx context.Context, g runtime.Guest) error {
	attachment := runtime.Attachment{Print: vm.print, Metadata: vm.metadata, Egress: vm.engine.options.Egress(vm.Version.Image, vm)}
	return withTimeout(ctx, controlTimeout, func(ctx context.Context) error { return g.Activate(ctx, attachment) })
}

// continueGuest lets a halted guest run again, and lets in the traffic that a copy has held.
func (vm *MicroVM) continueGuest() error {
	if vm.halted {
		ctx, cancel := vm.withHookGrace()
		defer cancel()
		if err := withTimeout(ctx, controlTimeout, vm.guest.savable.Continue); err != nil {
			return err
		}
		vm.halted = false
	}
	vm.update(func() {
		if vm.copying {
			vm.copying, vm.cutOff = false, false
		}
	})
	return nil
}

// stopGuest frees whichever guest the MicroVM has: in use, standby or spare.
func (vm *MicroVM) stopGuest() {
	g, spare := cmp.Or(vm.takeStandby(), vm.guest), vm.spare
	vm.mu.Lock()
	vm.guest, vm.spare, vm.halted = nil, nil, false
	vm.mu.Unlock()
	if g != nil {
		g.Stop()
	}
	if spare != nil {
		spare.Stop()
	}
}

// killGuest ends the guest even if it has not been adopted. Any goroutine may call it.
func (vm *MicroVM) killGuest() {
	if cur := vm.current(); cur.guest != nil {
		cur.guest.Stop()
	} else if cur.source.guestID != "" {
		_ = vm.engine.adopter.Discard(cur.source.guestID) // the next engine tries again, and reports it
	}
}

// withTimeout bounds a call to a guest, which may never answer.
func withTimeout(ctx context.Context, timeout time.Duration, call func(context.Context) error) error {
	ctx, cancel := context.WithTimeoutCause(ctx, timeout, fmt.Errorf("the guest did not answer within %s", timeout))
	defer cancel()
	return call(ctx)
}

// hasEnded waits up to timeout for the guest to end.
func hasEnded(g runtime.Guest, timeout time.Duration) bool {
	return bounded.ClosedWithin(g.Done(), timeout)
}
