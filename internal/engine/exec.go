package engine

import (
	"context"
	"errors"
	"slices"

	"github.com/sandpit/sandpit/internal/guest"
	"github.com/sandpit/sandpit/internal/runtime"
	"github.com/sandpit/sandpit/internal/runtime/command"
	"github.com/sandpit/sandpit/internal/util/bounded"
)

// Commands returns a client that runs commands in the MicroVM. Like a request at the endpoint,
// a call resumes the MicroVM if its policy allows, and keeps it from going idle.
func (vm *MicroVM) Commands() command.Client {
	return command.Client{Name: vm.ID, Connect: vm.connectCommands, KeepAwake: vm.KeepAwake}
}

var commandWaits = map[command.Mode]waitPolicy{
	command.NewCall:   {resume: true},
	command.Input:     {resume: true, outlastSuspend: true},
	command.Reconnect: {outlastSuspend: true},
}

func (vm *MicroVM) connectCommands(ctx context.Context, mode command.Mode) (runtime.Commands, <-chan struct{}, error) {
	g, changed, err := vm.awaitRunning(ctx, commandWaits[mode])
	if ended, ok := errors.AsType[*EndedError](err); ok {
		ended.MidCall = mode == command.Reconnect
	}
	if err != nil {
		return nil, nil, err
	}
	ctx, cancel := bounded.UntilClosed(ctx, changed)
	defer cancel()
	conn, err := g.Commands(ctx)
	if err != nil {
		return nil, changed, err
	}
	return withVariables{conn, vm.Private().Env}, changed, nil
}

// Measure asks a running guest what it uses. It neither resumes the MicroVM nor counts as activity.
func (vm *MicroVM) Measure(ctx context.Context) (guest.Use, error) {
	g, changed, err := vm.awaitRunning(ctx, waitPolicy{failEarly: true})
	if err != nil {
		return guest.Use{}, err
	}
	ctx, cancel := bounded.UntilClosed(ctx, changed)
	defer cancel()
	conn, err := g.Commands(ctx)
	if err != nil {
		return guest.Use{}, err
	}
	defer conn.Close()
	switch reply, err := conn.Do(ctx, guest.CommandRequest{Action: guest.Measure}); {
	case reply.Use != nil:
		return *reply.Use, nil
	case errors.Is(err, runtime.ErrCut):
		return guest.Use{}, err
	default:
		return guest.Use{}, guest.OldInit("measure its use")
	}
}

// withVariables gives each command the launch's variables, below its own. So no snapshot need hold them.
type withVariables struct {
	runtime.Commands
	env []string
}

func (c withVariables) Do(ctx context.Context, request guest.CommandRequest) (guest.CommandReply, error) {
	if request.Command != nil {
		command := *request.Command
		command.Env = slices.Concat(c.env, command.Env)
		request.Command = &command
	}
	return c.Commands.Do(ctx, request)
}
