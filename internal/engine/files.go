package engine

import (
	"context"
	"errors"

	"github.com/sandpit/sandpit/internal/guest"
	"github.com/sandpit/sandpit/internal/guest/tree"
	"github.com/sandpit/sandpit/internal/runtime"
	"github.com/sandpit/sandpit/internal/runtime/command"
	"github.com/sandpit/sandpit/internal/util/bounded"
)

// ErrInterrupted is a transfer that a suspend or a fork has cut.
var ErrInterrupted = errors.New("the MicroVM was suspended or copied during the transfer")

// ReadFiles is [runtime.Guest]'s. It resumes the MicroVM if its policy allows, and keeps it from going idle.
func (vm *MicroVM) ReadFiles(ctx context.Context, transfer guest.Transfer, path string, sink tree.Sink) error {
	return vm.transfer(ctx, func(ctx context.Context, g runtime.Guest) error { return g.ReadFiles(ctx, transfer, path, sink) })
}

// WriteFiles is the reverse of ReadFiles.
func (vm *MicroVM) WriteFiles(ctx context.Context, transfer guest.Transfer, path string, source tree.Source) error {
	return vm.transfer(ctx, func(ctx context.Context, g runtime.Guest) error { return g.WriteFiles(ctx, transfer, path, source) })
}

func (vm *MicroVM) transfer(ctx context.Context, move func(context.Context, runtime.Guest) error) error {
	defer vm.KeepAwake()()
	g, changed, err := vm.awaitRunning(ctx, waitPolicy{resume: true})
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
