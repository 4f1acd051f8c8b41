package control

import (
	"context"
	"errors"

	"github.com/sandpit/sandpit/internal/auth"
	"github.com/sandpit/sandpit/internal/util/fault"
)

// Audit logs a call and its outcome, unless that has been done. The outcome is "ok" or an error's name.
// It logs neither the input nor an error's message, which may quote it: both can hold secrets.
func (s *Service) Audit(call *Call, outcome string) {
	if call.audited {
		return
	}
	call.audited = true
	s.Log.Info("audit", "key", call.Caller.Name, "accessKeyId", call.Caller.ID, "from", call.From,
		"operation", call.Operation, "region", call.Region, "resource", call.clippedResource(), "outcome", outcome)
}

// audit is deferred by each method that changes something or grants access.
func (s *Service) audit(ctx context.Context, call *Call, err *error) {
	panicked := recover()
	switch {
	case panicked != nil:
		s.Audit(call, errorNames[fault.Unavailable])
		panic(panicked)
	case *err == nil:
		s.Audit(call, "ok")
	case errors.Is(context.Cause(ctx), auth.ErrRevoked): // whatever the cut looked like further down
		s.Audit(call, auth.ErrRevoked.Name)
	default:
		s.Audit(call, ErrorName(*err))
	}
}

func (c *Call) clippedResource() string { return c.Resource[:min(len(c.Resource), 300)] }
