package cli

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/lambdamicrovms/types"
	"github.com/spf13/cobra"

	"github.com/sandpit/sandpit/client"
)

const staleStateTimeout = 5 * time.Second

// transition is a command that moves MicroVMs into a state.
type transition struct {
	name, short string
	ask         func(*client.MicroVM, context.Context) error
	outcome     types.MicrovmState
}

var transitions = []transition{
	{"suspend", "Suspend MicroVMs to disk, and wait; it fails if traffic resumes one first", (*client.MicroVM).Suspend, types.MicrovmStateSuspended},
	{"resume", "Resume suspended MicroVMs, and wait until they run", (*client.MicroVM).Resume, types.MicrovmStateRunning},
	{"terminate", "Terminate MicroVMs, and wait until they have ended", (*client.MicroVM).Terminate, types.MicrovmStateTerminated},
}

func (tr transition) command(a *app) *cobra.Command {
	var flags targetFlags
	cmd := &cobra.Command{
		Use:     tr.name + " ID...",
		Short:   tr.short,
		Example: "  sandpit " + tr.name + " 3f9c2a71",
		Args:    needs("the id of a MicroVM", cobra.MinimumNArgs(1)),
		RunE: func(cmd *cobra.Command, ids []string) error {
			t, err := a.locateService(cmd.Context(), flags)
			if err != nil {
				return err
			}
			var failures []error
			for _, id := range ids {
				if err := tr.apply(cmd.Context(), a, t, id); err != nil {
					failures = append(failures, errors.New(explain(err)))
				}
			}
			return errors.Join(failures...)
		},
	}
	flags.register(cmd)
	return cmd
}

func (tr transition) apply(ctx context.Context, a *app, t *target, id string) error {
	vm, err := t.find(ctx, id)
	if err != nil {
		return err
	}
	if err := tr.ask(vm, ctx); err != nil {
		return err
	}
	if err := tr.await(ctx, vm); err != nil {
		return fmt.Errorf("%s: %w", vm.ID, err)
	}
	a.note("%s is %s", vm.ID, tr.outcome)
	return nil
}

// await waits for the outcome. It fails if the MicroVM returns to its earlier state between two polls.
func (tr transition) await(ctx context.Context, vm *client.MicroVM) error {
	passing, before, undone := types.MicrovmStateSuspending, types.MicrovmStateRunning, "a request has woken it, or it could not be saved"
	switch tr.outcome {
	case types.MicrovmStateTerminated:
		return vm.Await(ctx, tr.outcome)
	case types.MicrovmStateRunning:
		passing, before, undone = types.MicrovmStatePending, types.MicrovmStateSuspended, "it could not be restored"
	}
	// AWS may show the old state for a moment after the call.
	begun, cancel := context.WithTimeout(ctx, staleStateTimeout)
	defer cancel()
	_ = vm.Await(begun, passing, tr.outcome) // the next wait reports any error
	state, err := vm.AwaitAny(ctx, tr.outcome, before)
	if state == before {
		return fmt.Errorf("it is %s again: %s; see its logs for the cause", before, undone)
	}
	return err
}
