package api

import (
	"errors"
	"net/http"
	"strings"

	"github.com/google/uuid"

	"github.com/sandpit/sandpit/internal/api/model"
	"github.com/sandpit/sandpit/internal/api/wire"
	"github.com/sandpit/sandpit/internal/auth"
	"github.com/sandpit/sandpit/internal/aws/sigv4"
	"github.com/sandpit/sandpit/internal/control"
	"github.com/sandpit/sandpit/internal/engine"
	"github.com/sandpit/sandpit/internal/util/fault"
)

const errorNamespace = ":http://internal.amazon.com/coral/com.amazonaws.lambda.microvms/"

const requestIDHeader = "X-Amzn-Requestid"

const tagsPrefix = "/2017-03-31/tags"

var statuses = map[fault.Kind]int{
	fault.Invalid: http.StatusBadRequest, fault.Denied: http.StatusForbidden, fault.NotFound: http.StatusNotFound,
	fault.Conflict: http.StatusConflict, fault.Throttled: http.StatusTooManyRequests, fault.Unavailable: http.StatusInternalServerError,
	fault.OverQuota: http.StatusPaymentRequired,
}

var classicNames = map[fault.Kind]string{
	fault.Invalid: "InvalidParameterValueException", fault.Conflict: "ResourceConflictException", fault.Throttled: "TooManyRequestsException",
}

const connectorTokenReused = "A request with the same client token but different parameters was already submitted"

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

// requestID returns a reply's id, and gives it one if it has none.
func requestID(w http.ResponseWriter) string {
	if w.Header().Get(requestIDHeader) == "" {
		w.Header().Set(requestIDHeader, uuid.NewString())
	}
	return w.Header().Get(requestIDHeader)
}

// explain returns what a caller is told of an error, and its message alone. It logs a failure of the server's own.
func (s *server) explain(c call, id string, err error) (apiError, string) {
	ctx := c.request.Context()
	if auth.IsRevoked(ctx) {
		err = auth.ErrRevoked // whatever the cut looked like further down
	}
	message := messageOf(err)
	if refusal := errorFor(c.operation, err, message); refusal.status != http.StatusInternalServerError {
		return refusal, message
	}
	message = s.Control.Explain(ctx, c.Call, id, err)
	return errorFor(c.operation, err, message), message
}

// messageOf leaves out the cause of a refusal, which is for the log.
func messageOf(err error) string {
	if refusal, ok := errors.AsType[*sigv4.Error](err); ok {
		return refusal.Message
	}
	if refusal, ok := errors.AsType[*fault.Error](err); ok && refusal.Cause != nil {
		return refusal.Message
	}
	return err.Error()
}

// errorFor gives an error the status, name and body that AWS would.
func errorFor(o *model.Operation, err error, message string) apiError {
	if _, ok := errors.AsType[model.Violations](err); ok {
		return apiError{http.StatusBadRequest, "ValidationException", messageBody{nullable(message)}}
	}
	if _, ok := errors.AsType[*model.MalformedError](err); ok {
		return apiError{http.StatusBadRequest, "SerializationException", capitalBody{Message: message}}
	}
	if refusal, ok := errors.AsType[*sigv4.Error](err); ok {
		return apiError{refusal.Status, refusal.Name, messageBody{nullable(message)}}
	}
	kind, name := fault.Unavailable, control.ErrorName(err)
	if errors.Is(err, engine.ErrCapacity) {
		return apiError{statuses[kind], name, messageBody{nullable(message)}}
	}
	refusal, ok := errors.AsType[*fault.Error](err)
	if ok {
		kind = refusal.Kind
	}

	// Tags and connectors have the errors of classic Lambda.
	classic := isConnectorCall(o) || strings.HasPrefix(o.Path, tagsPrefix)
	switch status := statuses[kind]; {
	case name == wire.RangeNotSatisfiable:
		return apiError{http.StatusRequestedRangeNotSatisfiable, name, messageBody{nullable(message)}}
	case ok && refusal.Name != "":
		return apiError{status, name, messageBody{nullable(message)}}
	case kind == fault.Denied:
		return denial(message)
	case kind == fault.NotFound && isConnectorCall(o):
		return apiError{status, name, capitalBody{"User", message}}
	case classic && errors.Is(err, control.ErrTokenReused):
		return apiError{http.StatusConflict, classicNames[fault.Conflict], classicBody{"User", connectorTokenReused}}
	case classic && kind == fault.Unavailable:
		return apiError{status, "ServiceException", capitalBody{"Service", message}}
	case classic && kind != fault.NotFound:
		return apiError{status, classicNames[kind], classicBody{"User", nullable(message)}}
	case kind == fault.NotFound, kind == fault.Conflict:
		return apiError{status, name, resourceBody{Message: message}}
	default:
		return apiError{status, name, messageBody{nullable(message)}}
	}
}
