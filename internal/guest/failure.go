package guest

import (
	"errors"
	"io/fs"
)

// Missing is the kind of thing whose absence caused a [Failure].
type Missing string

// What may be missing.
const (
	MissingProgram Missing = "program"
	MissingPath    Missing = "path"
	MissingCommand Missing = "command"
)

// Failure is the init's report that a request failed.
type Failure struct {
	Missing Missing `json:"missing,omitempty"`
	Message string  `json:"message"`
}

func (f *Failure) Error() string { return f.Message }

// FailureOf returns nil for nil.
func FailureOf(err error) *Failure {
	switch failure, ok := errors.AsType[*Failure](err); {
	case ok || err == nil:
		return failure
	case errors.Is(err, fs.ErrNotExist):
		return &Failure{MissingPath, err.Error()}
	default:
		return &Failure{Message: err.Error()}
	}
}
