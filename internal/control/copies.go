package control

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/sandpit/sandpit/internal/aws/arn"
	"github.com/sandpit/sandpit/internal/catalog"
	"github.com/sandpit/sandpit/internal/engine"
	"github.com/sandpit/sandpit/internal/util/fault"
)

// MaxForks is how many MicroVMs one fork may make.
const MaxForks = 100

// The names of the refusals of a fork or a save that AWS has no name for.
const (
	NoSnapshots = "SnapshotsUnsupportedException"
	Terminated  = "MicrovmTerminatedException"
)

// ForkRequest asks for copies of a MicroVM.
type ForkRequest struct {
	Count int
	// Payload goes to each copy's run hook.
	Payload string
	// Suspended makes copies that take no memory until they are resumed.
	Suspended   bool
	Idempotency Idempotency
}

// Fork makes all of the copies or none, and returns them in order of id. They have their parent's settings.
func (s *Service) Fork(ctx context.Context, call *Call, id string, request ForkRequest) (_ []*engine.MicroVM, err error) {
	defer s.audit(ctx, call, &err)
	parent, err := s.findFor(ctx, call, OpFork, id)
	if err != nil {
		return nil, err
	}
	return s.forks.Do(call, request.Idempotency, func() ([]*engine.MicroVM, error) {
		if err := checkFork(parent, request); err != nil {
			return nil, err
		}
		launch := parent.Launch
		launch.Payload, launch.ClientToken, launch.RequestDigest = request.Payload, request.Idempotency.key(call), request.Idempotency.digest
		children, err := parent.Fork(ctx, engine.Fork{Count: request.Count, Launch: launch, Suspended: request.Suspended})
		return sortedByID(children), copyError(parent, err)
	})
}

func checkFork(parent *engine.MicroVM, request ForkRequest) error {
	if request.Count < 1 || request.Count > MaxForks {
		return fault.Invalid.Errorf("The count must be from 1 to %d, and is %d.", MaxForks, request.Count)
	}
	if err := cmp.Or(checkPayload(request.Payload), request.Idempotency.check()); err != nil {
		return err
	}
	if request.Payload != "" && !parent.Version.Hooks.Enabled(engine.HookRun) {
		return errPayloadWithoutHook
	}
	return nil
}

// sortedByID gives a fork's copies the order that they have again after a restart.
func sortedByID(vms []*engine.MicroVM) []*engine.MicroVM {
	return slices.SortedFunc(slices.Values(vms), func(a, b *engine.MicroVM) int { return strings.Compare(a.ID, b.ID) })
}

// Save makes a MicroVM's memory and disk the latest version of an image. With no name, the catalog chooses one.
func (s *Service) Save(ctx context.Context, call *Call, id, imageName string) (_ catalog.Image, err error) {
	defer s.audit(ctx, call, &err)
	vm, err := s.findFor(ctx, call, OpSave, id)
	if err != nil {
		return catalog.Image{}, err
	}
	imageName = cmp.Or(imageName, s.Catalog.SaveName(vm))
	target := arn.Image(vm.Version.Region, imageName)
	call.Resource = vm.ID + " " + target
	if !call.Caller.MayUse(target) {
		return catalog.Image{}, call.NotAuthorized(target)
	}
	image, err := s.Catalog.Save(ctx, vm, imageName)
	return image, copyError(vm, err)
}

func copyError(vm *engine.MicroVM, err error) error {
	switch {
	case errors.Is(err, engine.ErrNoSnapshots):
		return fault.Invalid.Named(NoSnapshots, "The docker runtime has no snapshots, so it cannot fork or save a MicroVM. Use --runtime gvisor or --runtime vm, on Linux.")
	case errors.Is(err, engine.ErrTerminated):
		return fault.Conflict.Named(Terminated, "The MicroVM %s has been terminated, so it cannot be copied.", vm.ID)
	}
	return err
}
