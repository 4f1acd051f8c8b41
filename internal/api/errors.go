package api

import (
	"context"
	"errors"
	"net/http"
	"strings"
	"syscall"

	"github.com/google/uuid"

	"github.com/sandpit/sandpit/internal/api/model"
	"github.com/sandpit/sandpit/internal/api/wire"
	"github.com/sandpit/sandpit/internal/auth"
	"github.com/sandpit/sandpit/internal/aws/sigv4"
	"github.com/sandpit/sandpit/internal/engine"
	"github.com/sandpit/sandpit/internal/util/fault"
)

const errorNamespace = ":http://internal.amazon.com/coral/com.amazonaws.lambda.microvms/"

const requestIDHeader = "X-Amzn-Requestid"

const tagsPrefix = "/2017-03-31/tags"

var statuses = map[fault.Kind]int{
	fault.Invalid: http.StatusBadRequest, fault.Denied: http.StatusForbidden, fault.NotFound: http.StatusNotFound, fault.Conflict: http.StatusConflict,
}

// apiError is an error in the form that AWS sends.
type apiError struct {
	status int
	name   string
	body   any
}

func (e apiError) write(w http.ResponseWriter) {
	w.Header().Set("X-Amzn-Errortype", e.name+errorNamespace)
	if e.status == http.StatusTooManyRequests {
		w.Header().Set("Retry-After", "1")
	}
	writeJSON(w, e.status, e.body)
}

// late is the error as a reply that has begun carries it.
func (e apiError) late() *wire.Error {
	late := &wire.Error{Name: e.name}
	switch body := e.body.(type) {
	case messageBody:
		late.Message = string(body.Message)
	case resourceBody:
		late.Message = body.Message
	case classicBody:
		late.Message = string(body.Message)
	case capitalBody:
		late.Message = body.Message
	}
	return late
}

// Each part of AWS has its own spelling of an error.
type (
	messageBody struct {
		Message nullable `json:"message"`
	}
	resourceBody struct {
		Message      string   `json:"message"`
		ResourceID   nullable `json:"resourceId"`
		ResourceType nullable `json:"resourceType"`
	}
	classicBody struct {
		Type    string   `json:"Type"`
		Message nullable `json:"message"`
	}
	capitalBody struct {
		Type    string `json:"Type,omitempty"`
		Message string `json:"Message"`
	}
)

func denial(message string) apiError {
	return apiError{http.StatusForbidden, "AccessDeniedException", capitalBody{Message: message}}
}

func isConnectorCall(o *model.Operation) bool { return strings.Contains(o.Name, "NetworkConnector") }

func errTokenReused(o *model.Operation) error {
	if isConnectorCall(o) {
		return fault.Conflict.Errorf("A request with the same client token but different parameters was already submitted")
	}
	return fault.Invalid.Errorf("The provided clientToken was used with different request parameters.")
}

// requestID returns a reply's id, and gives it one if it has none.
func requestID(w http.ResponseWriter) string {
	if w.Header().Get(requestIDHeader) == "" {
		w.Header().Set(requestIDHeader, uuid.NewString())
	}
	return w.Header().Get(requestIDHeader)
}

// explain returns what a caller is told of an error. It logs a failure of the server's own.
func (s *server) explain(c call, id string, err error) apiError {
	ctx := c.request.Context()
	if errors.Is(context.Cause(ctx), auth.ErrRevoked) {
		err = auth.ErrRevoked // whatever the cut looked like further down
	}
	told := errorFor(c.operation, err)
	if told.status != http.StatusInternalServerError {
		return told
	}
	callerLeft := ctx.Err() != nil && (errors.Is(err, context.Canceled) || errors.Is(err, syscall.EPIPE) || errors.Is(err, syscall.ECONNRESET))
	if !callerLeft {
		s.Log.Error("internal error", "requestId", id, "operation", c.operation.Name, "resource", clip(*c.resource), "error", err)
	}
	switch {
	case !s.Hosted:
		return told
	case errors.Is(err, engine.ErrCapacity) && !fault.Unavailable.Has(err):
		return told
	}
	return errorSaying(c.operation, err, fault.Conceal(err, id))
}

// errorFor has the cause of an internal error in its message.
func errorFor(o *model.Operation, err error) apiError {
	message := err.Error()
	if refusal, ok := errors.AsType[*sigv4.Error](err); ok {
		message = refusal.Message
	} else if refusal, ok := errors.AsType[*fault.Error](err); ok && refusal.Cause != nil && refusal.Kind != fault.Unavailable {
		message = refusal.Message
	}
	return errorSaying(o, err, message)
}

func errorSaying(o *model.Operation, err error, message string) apiError {
	if _, ok := errors.AsType[model.Violations](err); ok {
		return apiError{http.StatusBadRequest, "ValidationException", messageBody{nullable(message)}}
	}
	if _, ok := errors.AsType[*model.MalformedError](err); ok {
		return apiError{http.StatusBadRequest, "SerializationException", capitalBody{Message: message}}
	}
	if refusal, ok := errors.AsType[*sigv4.Error](err); ok {
		return apiError{refusal.Status, refusal.Name, messageBody{nullable(message)}}
	}
	if errors.Is(err, engine.ErrCapacity) {
		return apiError{http.StatusInternalServerError, "InsufficientCapacityException", messageBody{nullable(message)}}
	}

	// Tags and connectors have the errors of classic Lambda.
	classic := isConnectorCall(o) || strings.HasPrefix(o.Path, tagsPrefix)
	refusal, refused := errors.AsType[*fault.Error](err)
	refused = refused && refusal.Kind != fault.Unavailable
	switch {
	case !refused && classic:
		return apiError{http.StatusInternalServerError, "ServiceException", capitalBody{"Service", message}}
	case !refused:
		return apiError{http.StatusInternalServerError, "InternalServerException", messageBody{nullable(message)}}
	case refusal.Kind == fault.Throttled && classic:
		return apiError{http.StatusTooManyRequests, "TooManyRequestsException", classicBody{"User", nullable(message)}}
	case refusal.Kind == fault.Throttled:
		return apiError{http.StatusTooManyRequests, "ThrottlingException", messageBody{nullable(message)}}
	case refusal.Name != "":
		return apiError{statuses[refusal.Kind], refusal.Name, messageBody{nullable(message)}}
	case refusal.Kind == fault.Denied:
		return denial(message)
	case refusal.Kind == fault.NotFound && isConnectorCall(o):
		return apiError{http.StatusNotFound, "ResourceNotFoundException", capitalBody{"User", message}}
	case refusal.Kind == fault.NotFound:
		return apiError{http.StatusNotFound, "ResourceNotFoundException", resourceBody{Message: message}}
	case refusal.Kind == fault.Conflict && classic:
		return apiError{http.StatusConflict, "ResourceConflictException", classicBody{"User", nullable(message)}}
	case refusal.Kind == fault.Conflict:
		return apiError{http.StatusConflict, "ConflictException", resourceBody{Message: message}}
	case classic:
		return apiError{http.StatusBadRequest, "InvalidParameterValueException", classicBody{"User", nullable(message)}}
	default:
		return apiError{http.StatusBadRequest, "ValidationException", messageBody{nullable(message)}}
	}
}
