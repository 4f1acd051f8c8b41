package control

import (
	"context"

	"github.com/sandpit/sandpit/internal/auth"
	"github.com/sandpit/sandpit/internal/engine"
	"github.com/sandpit/sandpit/internal/util/fault"
)

// The names of the operations, in the audit and in errors. The first two are also stored, with client tokens.
const (
	OpLaunch      = "RunMicrovm"
	OpFork        = "ForkMicrovm"
	OpSave        = "SaveMicrovm"
	OpSuspend     = "SuspendMicrovm"
	OpResume      = "ResumeMicrovm"
	OpTerminate   = "TerminateMicrovm"
	OpExtend      = "ExtendMicrovm"
	OpSetEgress   = "SetMicrovmEgress"
	OpRemoveImage = "RemoveImage"
	OpToken       = "CreateMicrovmAuthToken"
	OpShellToken  = "CreateMicrovmShellAuthToken"
)

// Call is one operation by one caller. It is not safe for concurrent use.
type Call struct {
	Caller auth.Caller
	// From is the caller's address.
	From   string
	Region string
	// AnyRegion lets it see beyond Region. It is for a request that names none, such as curl's.
	AnyRegion bool
	// ByName lets a name stand for an id, or for an image's ARN. AWS's routes do not allow that.
	ByName bool
	// Operation and Resource are what the audit names. The methods that audit themselves set both.
	Operation, Resource string

	audited bool
}

// SeesRegion keeps regions apart.
func (c *Call) SeesRegion(region string) bool { return c.AnyRegion || region == c.Region }

// sees hides the MicroVMs of other regions, of images that the caller may not use and, from a confined key, of other keys.
func (c *Call) sees(vm *engine.Handle) bool {
	own := c.Caller.Confined && vm.Owner.ID == c.Caller.ID
	return c.SeesRegion(vm.Region) && (own || c.Caller.SeesAllOf(vm.Version.ARN))
}

// owner is that of what the call makes.
func (c *Call) owner() engine.Owner {
	return engine.Owner{ID: c.Caller.ID, Name: c.Caller.Name, Confined: c.Caller.Confined}
}

// NotAuthorized returns the refusal of the call on a resource.
func (c *Call) NotAuthorized(resource string) error {
	return fault.Denied.Errorf("User: %s is not authorized to perform: lambda:%s on resource: %s", c.Caller.ARN(), c.Operation, resource)
}

// Audit logs a call and its outcome, unless that has been done. The outcome is "ok" or an error's name.
// It logs neither the input nor an error's message, which may quote it: both can hold secrets.
func (s *Service) Audit(call *Call, outcome string) {
	if call.audited {
		return
	}
	call.audited = true
	s.Log.Info("audit", "key", call.Caller.Name, "accessKeyId", call.Caller.ID, "from", call.From,
		"operation", call.Operation, "region", clip(call.Region), "resource", clip(call.Resource), "outcome", outcome)
}

// audit is deferred by each method that changes something or grants access.
func (s *Service) audit(ctx context.Context, call *Call, err *error) {
	if panicked := recover(); panicked != nil {
		s.Audit(call, errorNames[fault.Unavailable])
		panic(panicked)
	}
	s.AuditResult(ctx, call, *err)
}

// AuditResult is Audit with the outcome that an error, or none, stands for.
func (s *Service) AuditResult(ctx context.Context, call *Call, err error) {
	switch {
	case err == nil:
		s.Audit(call, "ok")
	case auth.IsRevoked(ctx): // whatever the cut looked like further down
		s.Audit(call, auth.ErrRevoked.Name)
	default:
		s.Audit(call, ErrorName(err))
	}
}

// clip bounds what a caller can put in the log.
func clip(text string) string { return text[:min(len(text), 300)] }
