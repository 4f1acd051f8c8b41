package control

import (
	"cmp"
	"context"
	"errors"
	"syscall"

	"github.com/sandpit/sandpit/internal/engine"
	"github.com/sandpit/sandpit/internal/util/fault"
)

var errorNames = map[fault.Kind]string{
	fault.Invalid:     "ValidationException",
	fault.Denied:      "AccessDeniedException",
	fault.NotFound:    "ResourceNotFoundException",
	fault.Conflict:    "ConflictException",
	fault.Throttled:   "ThrottlingException",
	fault.OverQuota:   "ServiceQuotaExceededException",
	fault.Unavailable: "InternalServerException",
}

// ErrorName is what an error is called in the audit, which is what AWS calls it.
func ErrorName(err error) string {
	refusal, ok := errors.AsType[*fault.Error](err)
	switch {
	case errors.Is(err, engine.ErrCapacity):
		return "InsufficientCapacityException"
	case !ok:
		return errorNames[fault.Unavailable]
	default:
		return cmp.Or(refusal.Name, errorNames[refusal.Kind])
	}
}

// Explain returns what a caller is told of an error. A failure of the server's
// own is logged under the request id, and only the operator is told its cause.
func (s *Service) Explain(ctx context.Context, call *Call, requestID string, err error) string {
	if refusal, ok := errors.AsType[*fault.Error](err); ok && refusal.Kind != fault.Unavailable {
		return refusal.Message
	}
	callerLeft := ctx.Err() != nil && (errors.Is(err, context.Canceled) || errors.Is(err, syscall.EPIPE) || errors.Is(err, syscall.ECONNRESET))
	if !callerLeft {
		s.Log.Error("internal error", "requestId", requestID, "operation", call.Operation, "resource", clip(call.Resource), "error", err)
	}
	if !s.Hosted || errors.Is(err, engine.ErrCapacity) && !fault.Unavailable.Has(err) {
		return err.Error()
	}
	return fault.Conceal(err, requestID)
}
