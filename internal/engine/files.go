package engine

import (
	"context"
	"errors"
	"sync"

	"github.com/sandpit/sandpit/internal/guest"
	"github.com/sandpit/sandpit/internal/guest/tree"
	"github.com/sandpit/sandpit/internal/runtime"
	"github.com/sandpit/sandpit/internal/runtime/command"
	"github.com/sandpit/sandpit/internal/util/bounded"
)

// ErrInterrupted is a transfer that a suspend or a fork has cut.
var ErrInterrupted = errors.New("the MicroVM was suspended or copied during the transfer")

// CallFiles is [runtime.Guest]'s. It resumes the MicroVM if its policy allows, and keeps it from going idle.
func (vm *MicroVM) CallFiles(ctx context.Context, request guest.FileRequest, sink tree.Sink) error {
	defer vm.KeepAwake()()
	return vm.transfer(ctx, waitPolicy{resume: true}, func(ctx context.Context, g runtime.Guest) error { return g.CallFiles(ctx, request, sink) })
}

// SendFiles is CallFiles for a request that sends files.
func (vm *MicroVM) SendFiles(ctx context.Context, request guest.FileRequest, source tree.Source) error {
	defer vm.KeepAwake()()
	return vm.transfer(ctx, waitPolicy{resume: true}, func(ctx context.Context, g runtime.Guest) error { return g.SendFiles(ctx, request, source) })
}

// WatchFiles is [runtime.Guest]'s, and begins as CallFiles does. From then on it lets the MicroVM go idle, and does not resume it.
// After a suspend or a copy it watches again, and reports [guest.Lost] for the time between.
func (vm *MicroVM) WatchFiles(ctx context.Context, request guest.FileRequest, take func([]guest.FileEvent) error) error {
	letSleep := sync.OnceFunc(vm.KeepAwake())
	defer letSleep()
	begun := false
	watch := func(ctx context.Context, g runtime.Guest) error {
		return g.WatchFiles(ctx, request, func(events []guest.FileEvent) error {
			if len(events) == 0 && begun {
				events = []guest.FileEvent{{Change: guest.Lost}}
			}
			begun = true
			letSleep()
			return take(events)
		})
	}
	for {
		err := vm.transfer(ctx, waitPolicy{resume: !begun, outlastSuspend: begun}, watch)
		if ended, ok := errors.AsType[*EndedError](err); ok && begun {
			ended.MidCall = true
		}
		if !errors.Is(err, ErrInterrupted) {
			return err
		}
	}
}

func (vm *MicroVM) transfer(ctx context.Context, policy waitPolicy, move func(context.Context, runtime.Guest) error) error {
	g, changed, err := vm.awaitRunning(ctx, policy)
	if err != nil {
		return err
	}
	untilChange, cancel := bounded.UntilClosed(ctx, changed)
	defer cancel()
	err = move(untilChange, g)
	if !errors.Is(err, runtime.ErrCut) {
		return err
	}
	if unexplained := bounded.Sleep(untilChange, command.CutTimeout); unexplained {
		return err
	}
	switch ending := vm.current().ending; {
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case ending != nil:
		return &EndedError{Reason: ending.reason, MidCall: true}
	default:
		return ErrInterrupted
	}
}
