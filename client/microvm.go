package client

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/lambdamicrovms"
	"github.com/aws/aws-sdk-go-v2/service/lambdamicrovms/types"
)

// MicroVM is a handle on a MicroVM. It is safe for concurrent use.
type MicroVM struct {
	ID       string
	ImageARN string

	endpoint string
	client   *Client
	// transports keep each port's token, and the shell's.
	transports sync.Map
}

func (c *Client) microVM(id, imageARN, endpoint string) *MicroVM {
	return &MicroVM{ID: id, ImageARN: imageARN, endpoint: endpoint, client: c}
}

// The states in which a MicroVM stays, for [MicroVM.Await].
const (
	Running    = types.MicrovmStateRunning
	Suspended  = types.MicrovmStateSuspended
	Terminated = types.MicrovmStateTerminated
)

// EndedError reports that a MicroVM terminated unexpectedly. It matches [ErrTerminated].
type EndedError struct {
	Reason string
}

func (e *EndedError) Error() string { return "the MicroVM terminated: " + e.Reason }

// Is makes it match [ErrTerminated].
func (e *EndedError) Is(target error) bool { return target == ErrTerminated }

// State asks for the present state.
func (vm *MicroVM) State(ctx context.Context) (types.MicrovmState, error) {
	found, err := vm.client.api.GetMicrovm(ctx, &lambdamicrovms.GetMicrovmInput{MicrovmIdentifier: &vm.ID})
	if err != nil {
		return "", markUnknown(err)
	}
	return found.State, nil
}

// Await polls until the MicroVM is in one of the states. It fails with an [*EndedError] if it terminates instead.
func (vm *MicroVM) Await(ctx context.Context, want ...types.MicrovmState) error {
	_, err := vm.AwaitAny(ctx, want...)
	return err
}

// AwaitAny is Await that says which state it found.
func (vm *MicroVM) AwaitAny(ctx context.Context, want ...types.MicrovmState) (types.MicrovmState, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, awaitTimeout, fmt.Errorf("%s was not %s after %s", vm.ID, want, awaitTimeout))
	defer cancel()
	for started := time.Now(); ; {
		found, err := vm.client.api.GetMicrovm(ctx, &lambdamicrovms.GetMicrovmInput{MicrovmIdentifier: &vm.ID})
		switch {
		case ctx.Err() != nil:
			return "", context.Cause(ctx)
		case err != nil:
			return "", markUnknown(err)
		case slices.Contains(want, found.State):
			return found.State, nil
		case found.State == types.MicrovmStateTerminated:
			return "", &EndedError{aws.ToString(found.StateReason)}
		}
		time.Sleep(min(firstPoll+time.Since(started)/10, slowestPoll))
	}
}

// Suspend asks for the MicroVM to be saved to disk. Like Resume and Terminate, it does not wait: [MicroVM.Await] does.
// Like Resume, it fails with [ErrTerminated] if the MicroVM has ended.
func (vm *MicroVM) Suspend(ctx context.Context) error {
	vm.client.sessions.Suspended(vm.ID)
	_, err := vm.client.api.SuspendMicrovm(ctx, &lambdamicrovms.SuspendMicrovmInput{MicrovmIdentifier: &vm.ID})
	return markEnded(err)
}

// Resume asks for the MicroVM to be resumed.
func (vm *MicroVM) Resume(ctx context.Context) error {
	_, err := vm.client.api.ResumeMicrovm(ctx, &lambdamicrovms.ResumeMicrovmInput{MicrovmIdentifier: &vm.ID})
	if err == nil && vm.client.IsAWS() {
		vm.client.sessions.Resumed(vm.ID)
	}
	return markEnded(err)
}

// markEnded matches the error's text, since AWS has no error code for a terminated MicroVM.
func markEnded(err error) error {
	if invalid, ok := errors.AsType[*types.ValidationException](err); ok && strings.Contains(invalid.ErrorMessage(), "has been terminated") {
		return sentinelError{err, ErrTerminated}
	}
	return markUnknown(err)
}

// Terminate asks for the MicroVM to be terminated.
func (vm *MicroVM) Terminate(ctx context.Context) error {
	_, err := vm.client.api.TerminateMicrovm(ctx, &lambdamicrovms.TerminateMicrovmInput{MicrovmIdentifier: &vm.ID})
	return markUnknown(err)
}

// Close is Terminate with its own timeout, for use in a defer, when the caller's context may have ended.
func (vm *MicroVM) Close() error {
	ctx, cancel := context.WithTimeout(context.Background(), cleanupTimeout)
	defer cancel()
	return vm.Terminate(ctx)
}
