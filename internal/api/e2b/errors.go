package e2b

import (
	"context"
	"errors"
	"fmt"
	"net/http"

	"github.com/google/uuid"

	"github.com/sandpit/sandpit/internal/auth"
	"github.com/sandpit/sandpit/internal/control"
	"github.com/sandpit/sandpit/internal/engine"
	"github.com/sandpit/sandpit/internal/guest"
	"github.com/sandpit/sandpit/internal/util/fault"
	"github.com/sandpit/sandpit/internal/util/termtext"
)

// apiError is an error in E2B's form. The SDKs read the status from the body.
type apiError struct {
	Code      int    `json:"code"`
	Message   string `json:"message"`
	SandboxID string `json:"sandboxId,omitempty"`
	// final stops the SDKs from repeating the call.
	final bool
}

func (e *apiError) Error() string { return e.Message }

func errorf(status int, format string, args ...any) *apiError {
	return &apiError{Code: status, Message: fmt.Sprintf(format, args...)}
}

func unsupported(feature, instead string) error {
	return errorf(http.StatusNotImplemented, "sandpit does not support %s. %s", feature, instead)
}

// errGone has the words by which the SDKs tell a sandbox that is not running from one that cannot be reached.
func errGone(id, why string) *apiError {
	return &apiError{Code: http.StatusBadGateway, Message: "The sandbox was not found: " + why, SandboxID: fmt.Sprintf("%.100s", id), final: true}
}

// whyGone says why a MicroVM takes no traffic.
func whyGone(vm *engine.Handle) *apiError {
	if status := vm.Status(); !status.State.IsLive() {
		return errGone(vm.ID, fmt.Sprint("it has ended. ", status.Reason))
	}
	return errGone(vm.ID, "it is paused. Connect to it to resume it.")
}

func (e *apiError) write(w http.ResponseWriter) {
	if e.final {
		w.Header().Set("Should-Retry", "false")
	} else if e.Code == http.StatusTooManyRequests {
		w.Header().Set("Retry-After", "1")
	}
	writeJSON(w, e.Code, e)
}

var (
	statuses = map[fault.Kind]int{
		fault.Invalid: http.StatusBadRequest, fault.Denied: http.StatusForbidden, fault.NotFound: http.StatusNotFound, fault.Conflict: http.StatusConflict,
		fault.Throttled: http.StatusTooManyRequests, fault.OverQuota: http.StatusTooManyRequests, fault.Unavailable: http.StatusInternalServerError,
	}
	// A missing program is not a missing process, which is what the SDKs would take a 404 for.
	guestStatuses = map[guest.Missing]int{
		guest.MissingPath: http.StatusNotFound, guest.MissingCommand: http.StatusNotFound, guest.MissingUser: http.StatusUnauthorized,
		guest.MissingSpace: http.StatusInsufficientStorage, guest.MissingFeature: http.StatusNotImplemented,
	}
)

// explain returns what a caller is told of an error. It logs a failure of the server's own.
func (s *Server) explain(c *call, err error) *apiError {
	if auth.IsRevoked(c.ctx()) { // whatever the cut looked like further down
		return errorf(http.StatusUnauthorized, "%s", auth.ErrRevoked.Message)
	}
	if known, ok := errors.AsType[*apiError](err); ok {
		return known
	}
	if cause, ok := errors.AsType[*apiError](context.Cause(c.ctx())); ok { // the call's own timeout, or a pause
		return cause
	}
	if failure, ok := errors.AsType[*guest.Failure](err); ok {
		status, known := guestStatuses[failure.Missing]
		if !known {
			status = http.StatusBadRequest
		}
		return errorf(status, "%s", termtext.Clean(fmt.Sprintf("%.5000s", failure.Message)))
	}
	refusal, isRefusal := errors.AsType[*fault.Error](err)
	status := http.StatusInternalServerError
	switch {
	case errors.Is(err, control.ErrTokenReused):
		return errorf(http.StatusConflict, "The Idempotency-Key has been used with another request. Send a new one.")
	case errors.Is(err, engine.ErrInterrupted):
		return errorf(http.StatusServiceUnavailable, "The sandbox was paused, forked or snapshotted during the transfer. Try again.")
	case errors.Is(err, engine.ErrCapacity), errors.Is(err, engine.ErrClosed):
		status = http.StatusServiceUnavailable
	case isRefusal:
		status = statuses[refusal.Kind]
	case c.vm != nil && (errors.Is(err, engine.ErrTerminated) || errors.Is(err, engine.ErrNotRunning)):
		return whyGone(c.vm)
	}
	return &apiError{Code: status, Message: s.Control.Explain(c.ctx(), c.Call, uuid.NewString(), err), final: fault.OverQuota.Has(err)}
}

// outcomeOf is for the audit, which has AWS's names for errors.
func outcomeOf(err error) string {
	if err == nil {
		return "ok"
	}
	if known, ok := errors.AsType[*apiError](err); ok {
		return http.StatusText(known.Code)
	}
	if _, ok := errors.AsType[*guest.Failure](err); ok {
		err = fault.Invalid.Errorf("")
	}
	return control.ErrorName(err)
}
