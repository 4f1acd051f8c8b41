package control

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"time"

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
	Suspended bool
	// Name is for a single copy. Copies never have their parent's.
	Name string
	// Lifetime is by default that of the parent's launch.
	Lifetime time.Duration
	// KeepPublic gives the copies public ports, if their parent has them.
	KeepPublic  bool
	Idempotency Idempotency
}

// Fork makes all of the copies or none, and returns them in order of id. They have their parent's settings
// and labels, and the caller as their owner.
func (s *Service) Fork(ctx context.Context, call *Call, id string, request ForkRequest) (_ []*engine.Handle, err error) {
	defer s.audit(ctx, call, &err)
	parent, err := s.findFor(ctx, call, OpFork, id)
	if err != nil {
		return nil, err
	}
	return s.makeOnce(call, request.Idempotency, func() ([]*engine.Handle, error) {
		if err := cmp.Or(checkFork(parent, request), s.checkLifetime(request.Lifetime)); err != nil {
			return nil, err
		}
		holder, release, err := s.claimName(call, request.Name)
		if err != nil {
			return nil, err
		}
		defer release()
		if holder != nil {
			return nil, errNameTaken(holder)
		}
		return s.fork(ctx, call, parent, request)
	})
}

func (s *Service) fork(ctx context.Context, call *Call, parent *engine.Handle, request ForkRequest) (children []*engine.Handle, err error) {
	launch := parent.CurrentLaunch()
	launch.Name, launch.Owner, launch.Parent = request.Name, call.owner(), parent.ID
	launch.Payload, launch.ClientToken, launch.RequestDigest = request.Payload, request.Idempotency.key(call), request.Idempotency.digest
	if request.Name != "" { // as for a launch with a name and no lifetime
		launch.SuspendAtDeadline, launch.MaxSuspended = true, s.MaxSuspended
	}
	launch.Lifetime, launch.Ports.Public = cmp.Or(request.Lifetime, launch.Lifetime), launch.Ports.Public && request.KeepPublic
	wanted := Usage{MicroVMs: request.Count}
	if !request.Suspended {
		wanted.MemoryMiB = request.Count * parent.Version.Size().MemoryMiB
	}
	err = s.withinQuota(call.Caller.ID, call.Caller.Quota, wanted, func() (err error) {
		children, err = s.Backend.Fork(ctx, parent, engine.Fork{Count: request.Count, Launch: launch, Suspended: request.Suspended})
		return err
	})
	return sortedByID(children), copyError(parent, err)
}

func checkFork(parent *engine.Handle, request ForkRequest) error {
	if request.Count < 1 || request.Count > MaxForks {
		return fault.Invalid.Errorf("The count must be from 1 to %d, and is %d.", MaxForks, request.Count)
	}
	if request.Name != "" && request.Count > 1 {
		return fault.Invalid.Errorf("A name is for one copy. Leave out the name, or the count.")
	}
	if err := cmp.Or(checkPayload(request.Payload), checkName(request.Name)); err != nil {
		return err
	}
	if request.Payload != "" && !parent.Version.Hooks.Enabled(engine.HookRun) {
		return errPayloadWithoutHook
	}
	return nil
}

// sortedByID gives a fork's copies the order that they have again after a restart.
func sortedByID(vms []*engine.Handle) []*engine.Handle {
	return slices.SortedFunc(slices.Values(vms), func(a, b *engine.Handle) int { return strings.Compare(a.ID, b.ID) })
}

// Save makes a MicroVM's memory and disk the latest version of an image. With no name, the catalog chooses one.
func (s *Service) Save(ctx context.Context, call *Call, id, imageName string) (image catalog.Image, err error) {
	defer s.audit(ctx, call, &err)
	vm, err := s.findFor(ctx, call, OpSave, id)
	if err != nil {
		return catalog.Image{}, err
	}
	if imageName == "" {
		if imageName, err = s.defaultSaveName(call, vm); err != nil {
			return catalog.Image{}, err
		}
	}
	if imageName, err = s.saveTarget(call, vm.Version.Region, imageName); err != nil {
		return catalog.Image{}, err
	}
	err = s.withinQuota(call.Caller.ID, call.Caller.Quota, Usage{Saves: 1}, func() (err error) {
		image, err = s.Catalog.Save(ctx, vm, imageName, call.owner())
		return err
	})
	return image, copyError(vm, err)
}

// defaultSaveName never puts a tenant's work where others launch it, or others' work where a tenant does.
func (s *Service) defaultSaveName(call *Call, vm *engine.Handle) (string, error) {
	from, _ := s.Catalog.Image(vm.Version.ARN) // under dev it may have been withdrawn
	switch {
	case call.Caller.Confined && from.SavedBy.ID != call.Caller.ID:
		return vm.Version.Name + catalog.SavedSuffix, nil
	case !call.Caller.Confined && (vm.Owner.Confined || from.SavedBy.Confined):
		return "", fault.Invalid.Errorf("This MicroVM holds a tenant's work, so its save has no default name. Name an image that no other tenant may launch.")
	}
	return s.Catalog.SaveName(vm), nil
}

func copyError(vm *engine.Handle, err error) error {
	switch {
	case errors.Is(err, engine.ErrNoSnapshots):
		return fault.Invalid.Named(NoSnapshots, "The docker runtime has no snapshots, so it cannot fork or save a MicroVM. Use --runtime gvisor or --runtime vm, on Linux.")
	case errors.Is(err, engine.ErrTerminated):
		return fault.Conflict.Named(Terminated, "The MicroVM %s has been terminated, so it cannot be copied.", vm.ID)
	}
	return err
}
