package control

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/sandpit/sandpit/internal/auth"
	"github.com/sandpit/sandpit/internal/catalog"
	"github.com/sandpit/sandpit/internal/engine"
	"github.com/sandpit/sandpit/internal/util/fault"
	"github.com/sandpit/sandpit/internal/util/paging"
)

// Find returns a MicroVM that the caller may use, ended or not. Any other is not found.
// If the call allows names, a name finds the caller's own live MicroVM, and the audit then gets its id.
func (s *Service) Find(call *Call, id string) (*engine.Handle, error) {
	if call.ByName && !strings.HasPrefix(id, idPrefix) {
		vm, err := s.findNamed(call, id)
		if err == nil {
			call.Resource = strings.Replace(call.Resource, id, vm.ID, 1)
		}
		return vm, err
	}
	vm, err := s.Backend.Get(id)
	if err == nil && (vm == nil || !call.sees(vm)) {
		return nil, fault.NotFound.Errorf("MicroVM not found: %s", id)
	}
	return vm, err
}

// Sees reports whether Find would find an id.
func (s *Service) Sees(call *Call, id string) bool {
	vm, _ := s.Backend.Peek(id)
	return vm != nil && call.sees(vm)
}

// findFor is Find for an operation that is audited.
func (s *Service) findFor(ctx context.Context, call *Call, operation, id string) (*engine.Handle, error) {
	call.Operation, call.Resource = operation, id
	if auth.IsRevoked(ctx) {
		return nil, auth.ErrRevoked
	}
	return s.Find(call, id)
}

// Filter narrows a list. Its zero value matches everything.
type Filter struct {
	// Image is named as in a [LaunchRequest].
	Image, Version string
	// Labels must all be there.
	Labels map[string]string
	// Live leaves out those that have terminated.
	Live bool
	// Match, unless it is nil, must accept each.
	Match func(*engine.Handle) bool
	// Page is as in a [Selection]. The caller must still cut the page.
	Page paging.Request
}

// List returns what Find would find, in the order of [Backend.Select].
func (s *Service) List(call *Call, filter Filter) (_ []*engine.Handle, err error) {
	imageARN := ""
	if filter.Image != "" {
		if imageARN, err = s.ImageARN(call, filter.Image); err != nil {
			return nil, err
		}
	}
	selection := Selection{Selector: engine.Selector{Labels: filter.Labels}, ImageARN: imageARN, Live: filter.Live, Page: filter.Page}
	if call.Caller.Confined {
		selection.OwnerID = call.Caller.ID
	}
	selection.Keep = func(vm *engine.Handle) bool {
		otherImage := imageARN != "" && vm.Version.ARN != imageARN
		otherVersion := filter.Version != "" && !catalog.SameVersion(filter.Version, vm.Version.Version)
		ended := filter.Live && vm.Status().State == engine.Terminated
		return call.sees(vm) && !otherImage && !otherVersion && !ended && (filter.Match == nil || filter.Match(vm))
	}
	return s.Backend.Select(selection)
}

// Suspend returns once the request is recorded. The MicroVM's own goroutine does the work.
func (s *Service) Suspend(ctx context.Context, call *Call, id string) error {
	return s.change(ctx, call, OpSuspend, id, (*engine.Handle).Suspend)
}

// Resume returns as Suspend does.
func (s *Service) Resume(ctx context.Context, call *Call, id string) error {
	return s.change(ctx, call, OpResume, id, (*engine.Handle).Resume)
}

// Terminate returns as Suspend does.
func (s *Service) Terminate(ctx context.Context, call *Call, id string) error {
	return s.change(ctx, call, OpTerminate, id, (*engine.Handle).Terminate)
}

// Extend moves the deadline to that long from now, which may be sooner than it was.
func (s *Service) Extend(ctx context.Context, call *Call, id string, d time.Duration) (_ *engine.Handle, err error) {
	defer s.audit(ctx, call, &err)
	vm, err := s.findFor(ctx, call, OpExtend, id)
	if err != nil {
		return nil, err
	}
	if d < time.Second || d > s.MaxLifetime {
		return nil, fault.Invalid.Errorf("The deadline must be from 1 to %.0f seconds from now. Extend it again later if you need longer.", s.MaxLifetime.Seconds())
	}
	err = vm.SetDeadline(time.Now().Add(d))
	if errors.Is(err, engine.ErrTerminated) {
		return nil, fault.Conflict.Named(Terminated, "The MicroVM %s has been terminated, so it has no deadline.", vm.ID)
	}
	return vm, err
}

func (s *Service) change(ctx context.Context, call *Call, operation, id string, request func(*engine.Handle) error) (err error) {
	defer s.audit(ctx, call, &err)
	vm, err := s.findFor(ctx, call, operation, id)
	if err != nil {
		return err
	}
	err = request(vm)
	if errors.Is(err, engine.ErrTerminated) {
		return fault.Invalid.Errorf("The MicroVM %s has been terminated and its state cannot be changed.", id)
	}
	return err
}
