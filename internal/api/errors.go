package api

import (
	"errors"
	"net/http"
	"strings"

	"github.com/sandpit/sandpit/internal/api/model"
	"github.com/sandpit/sandpit/internal/engine"
	"github.com/sandpit/sandpit/internal/fault"
	"github.com/sandpit/sandpit/internal/sigv4"
)

const errorNamespace = ":http://internal.amazon.com/coral/com.amazonaws.lambda.microvms/"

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

func errTokenReused(o *model.Operation) error {
	if isConnectorCall(o) {
		return fault.Conflict.Errorf("A request with the same client token but different parameters was already submitted")
	}
	return fault.Invalid.Errorf("The provided clientToken was used with different request parameters.")
}

func errorFor(o *model.Operation, err error) apiError {
	message := err.Error()
	if _, ok := errors.AsType[model.Violations](err); ok {
		return apiError{http.StatusBadRequest, "ValidationException", messageBody{nullable(message)}}
	}
	if _, ok := errors.AsType[*model.MalformedError](err); ok {
		return apiError{http.StatusBadRequest, "SerializationException", capitalBody{Message: message}}
	}
	if refusal, ok := errors.AsType[*sigv4.Error](err); ok {
		return apiError{refusal.Status, refusal.Name, messageBody{nullable(refusal.Message)}}
	}
	if errors.Is(err, engine.ErrCapacity) {
		return apiError{http.StatusInternalServerError, "InsufficientCapacityException", messageBody{nullable(message)}}
	}

	// Tags and connectors have the errors of classic Lambda.
	classic := isConnectorCall(o) || strings.HasPrefix(o.Path, tagsPrefix)
	refusal, refused := errors.AsType[*fault.Error](err)
	if refused && refusal.Kind == fault.Unavailable {
		message, refused = refusal.Message, false
	}
	switch {
	case !refused && classic:
		return apiError{http.StatusInternalServerError, "ServiceException", capitalBody{"Service", message}}
	case !refused:
		return apiError{http.StatusInternalServerError, "InternalServerException", messageBody{nullable(message)}}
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
