//go:build linux

package fleet

import (
	"context"
	cryptorand "crypto/rand"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"github.com/sandpit/sandpit/e2e/fleet/history"
	"github.com/sandpit/sandpit/internal/api/caller"
	"github.com/sandpit/sandpit/internal/api/wire"
	"github.com/sandpit/sandpit/internal/util/bounded"
)

const (
	// A user gives up a call within maxPatience, so many are repeated through another gateway while the first still works on them.
	maxPatience = 6 * time.Second
	maxOwned    = 2
)

// user makes one call at a time, on MicroVMs of its own, through any gateway.
type user struct {
	*chaos
	random   *rand.Rand
	owned    []*owned
	launches []wire.Launch
	// hasFailed is about the last call.
	hasFailed bool
}

type owned struct {
	*microVM
	autoResumes bool
	// state is the last that was read.
	state string
	// isAsleep is only a guess, which steers the load towards calls that do something.
	isAsleep bool
}

func (u *user) work(ctx context.Context) {
	for bounded.Sleep(ctx, upTo(u.random, 400*time.Millisecond)) {
		if len(u.owned) == 0 || len(u.owned) < maxOwned && u.random.IntN(4) == 0 {
			u.launch(ctx)
			continue
		}
		vm := u.owned[u.random.IntN(len(u.owned))]
		switch n := u.random.IntN(100); {
		case n < 10 || u.hasFailed && n < 70:
			u.read(vm)
		case n < 50 && (!vm.isAsleep || vm.autoResumes):
			u.write(vm)
		case n < 72 && !vm.isAsleep:
			u.ask(history.Suspend, vm)
		case n < 80:
			u.ask(history.Resume, vm)
		case n < 87 && len(u.owned) <= maxOwned:
			u.fork(ctx, vm)
		case n < 93:
			u.extend(vm)
		case vm.isAsleep && n < 97: // it must sleep through all that is to come
			u.read(vm)
			if vm.state == history.Suspended {
				u.drop(vm)
			}
		default:
			u.ask(history.Terminate, vm)
		}
	}
}

func (u *user) drop(vm *owned) {
	u.owned = slices.DeleteFunc(u.owned, func(other *owned) bool { return other == vm })
}

// call records one request. Do may fill in what the reply says.
func (u *user) call(call history.Call, do func(context.Context, *gateway, *history.Call) error) error {
	ctx, cancel := context.WithTimeout(context.Background(), maxPatience-upTo(u.random, maxPatience*9/10))
	defer cancel()
	call.Began = time.Now()
	first := u.random.IntN(len(u.gateways))
	if !u.gateways[first].IsRunning() { // as a load balancer would
		first = 1 - first
	}
	err := do(ctx, u.gateways[first], &call)
	if call.Ended, call.Acknowledged = time.Now(), err == nil; err != nil {
		call.Error = err.Error()
	}
	u.hasFailed = err != nil
	u.mu.Lock()
	defer u.mu.Unlock()
	u.history.Calls = append(u.history.Calls, call)
	return err
}

// makeOne repeats a launch or a fork until it has an answer that a repeat would not change, or has tried enough.
func (u *user) makeOne(ctx context.Context, call history.Call, autoResumes bool, do func(context.Context, *gateway) (*microVM, error)) (made bool) {
	for range 3 {
		err := u.call(call, func(ctx context.Context, g *gateway, call *history.Call) error {
			vm, err := do(ctx, g)
			if call.ID = vm.ID; err == nil {
				u.owned = append(u.owned, &owned{microVM: vm, autoResumes: autoResumes})
			}
			return err
		})
		if refusal, ok := errors.AsType[*caller.Refusal](err); err == nil || ok && (refusal.Code == wire.NameTaken || refusal.Code == wire.Terminated) {
			return err == nil
		}
		if !bounded.Sleep(ctx, upTo(u.random, 400*time.Millisecond)) {
			break
		}
	}
	return false
}

func (u *user) launch(ctx context.Context) {
	token := cryptorand.Text()
	launch := wire.Launch{ClientToken: token, Payload: token, Labels: map[string]string{"token": token}}
	if u.random.IntN(2) == 0 {
		launch.Name = fmt.Sprint("name", len(u.launches)) // which other users try too
	}
	if u.random.IntN(3) == 0 {
		launch.IdleSeconds = 4 * 3600 // only so that a request resumes it
	}
	call := history.Call{Op: history.Launch, Token: token, Name: launch.Name}
	if u.makeOne(ctx, call, launch.IdleSeconds > 0, func(ctx context.Context, g *gateway) (*microVM, error) { return g.launch(ctx, launch) }) {
		u.launches = append(u.launches, launch)
	}
}

// repeatLaunches repeats each one that was acknowledged, once.
func (u *user) repeatLaunches() error {
	for ; len(u.launches) > 0; u.launches = u.launches[1:] {
		launch := u.launches[0]
		err := u.call(history.Call{Op: history.Launch, Token: launch.ClientToken}, func(ctx context.Context, g *gateway, call *history.Call) error {
			vm, err := g.launch(ctx, launch)
			call.ID = vm.ID
			return err
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func (u *user) fork(ctx context.Context, parent *owned) {
	token := cryptorand.Text()
	u.makeOne(ctx, history.Call{Op: history.Fork, Token: token, Parent: parent.ID}, parent.autoResumes, func(ctx context.Context, g *gateway) (*microVM, error) {
		return g.fork(ctx, parent.microVM, wire.Fork{ClientToken: token, Payload: token})
	})
}

// The errors of the rest are in the history.

func (u *user) write(vm *owned) {
	call := history.Call{Op: history.Write, ID: vm.ID, Note: cryptorand.Text(), Wakes: vm.autoResumes}
	_ = u.call(call, func(ctx context.Context, g *gateway, _ *history.Call) error {
		_, err := g.write(ctx, vm.microVM, call.Note)
		return err
	})
}

func (u *user) read(vm *owned) {
	wasEnded := vm.state == history.Terminated
	_ = u.call(history.Call{Op: history.Read, ID: vm.ID}, func(ctx context.Context, g *gateway, call *history.Call) error {
		found, err := g.read(ctx, vm.microVM)
		call.State, vm.state, vm.isAsleep = found.State, found.State, strings.HasPrefix(found.State, "SUSPEND")
		return err
	})
	// One that has ended sometimes stays for a few more calls, which must not bring it back.
	if wasEnded || vm.state == history.Terminated && u.random.IntN(5) > 0 {
		u.drop(vm)
	}
}

func (u *user) ask(op history.Op, vm *owned) {
	_ = u.call(history.Call{Op: op, ID: vm.ID}, func(ctx context.Context, g *gateway, _ *history.Call) error { return g.ask(ctx, op, vm.microVM) })
	if vm.isAsleep = op == history.Suspend; op == history.Terminate {
		u.read(vm)
	}
}

func (u *user) extend(vm *owned) {
	_ = u.call(history.Call{Op: history.Extend, ID: vm.ID}, func(ctx context.Context, g *gateway, call *history.Call) error {
		found, err := g.extend(ctx, vm.microVM, 4*3600+u.random.Int32N(3600))
		call.Deadline = found.Deadline
		return err
	})
}
