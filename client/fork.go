package client

import (
	"context"
	"errors"
	"net/http"
	"time"

	"github.com/sandpit/sandpit/internal/api/wire"
)

// forkTimeout is longer than the server's own timeout for a reply.
const forkTimeout = 3 * time.Minute

// ErrNoSnapshots is a fork or a save on a server whose runtime, Docker, cannot make one.
var ErrNoSnapshots = errors.New("the runtime has no snapshots")

var errCopyOnAWS = sentinelError{errors.New("AWS has no such call: it cannot fork or save a MicroVM\n" +
	"Put the work in the Dockerfile, or carry files from one MicroVM to another with `sandpit cp --aws`. `sandpit dev` and `sandpit serve` can fork and save"), ErrUnsupported}

// Fork says what copies to make. The zero value makes one, running.
type Fork struct {
	// Count is at most 100.
	Count int
	// Payload goes to each copy's run hook.
	Payload string
	// Suspended copies take no memory until they are resumed, and so make good checkpoints.
	Suspended bool
	// Name names a single copy.
	Name string
}

// Fork makes new MicroVMs from the memory and disk of this one, running or suspended, and waits until they run. This one
// continues, but its open connections are closed. Either all are made or none, even if ctx ends. They have this one's
// settings, and their own lifetimes.
func (vm *MicroVM) Fork(ctx context.Context, fork Fork) ([]*MicroVM, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	if vm.client.onAWS(ctx) {
		return nil, errCopyOnAWS
	}
	input := wire.Fork{Payload: fork.Payload, Suspended: fork.Suspended, Name: fork.Name}
	if fork.Count != 0 {
		input.Count = &fork.Count
	}
	uncancelled, cancel := context.WithTimeout(context.WithoutCancel(ctx), forkTimeout) // as in Launch
	defer cancel()
	var output wire.Forks
	if err := vm.client.call(uncancelled, http.MethodPost, vm.path("/forks"), input, &output); err != nil {
		return nil, err
	}
	var children []*MicroVM
	for _, child := range output.MicroVMs {
		children = append(children, vm.client.microVM(child.ID, child.ImageARN, child.Endpoint))
	}
	if err := ctx.Err(); err != nil {
		return nil, closeAll(children, err)
	}
	if !fork.Suspended {
		if err := awaitRunning(ctx, children...); err != nil {
			return nil, err
		}
	}
	return children, nil
}

// SavedImage is a version of an image, which [Client.Launch] takes.
type SavedImage struct {
	ARN     string `json:"imageArn"`
	Name    string `json:"imageName"`
	Version string `json:"imageVersion"`
	// Temporary is set if it ends with the engine, as one that a command starts for itself does.
	Temporary bool `json:"temporary"`
}

// Save makes the MicroVM's memory and disk the latest version of an image, which must be new or hold only saves. The MicroVM
// continues, as after a fork. The default name is that of the MicroVM's image, with "-saved" added unless that is already a
// saved image.
func (vm *MicroVM) Save(ctx context.Context, imageName string) (SavedImage, error) {
	if vm.client.onAWS(ctx) {
		return SavedImage{}, errCopyOnAWS
	}
	var saved wire.Saved
	err := vm.client.call(ctx, http.MethodPost, vm.path("/saves"), wire.Save{ImageName: imageName}, &saved)
	return SavedImage{saved.ImageARN, saved.ImageName, saved.Version, saved.Temporary}, err
}
