package protocol

import (
	"github.com/sandpit/sandpit/internal/build/buildspec"
	"github.com/sandpit/sandpit/internal/catalog"
)

// Build is a [catalog.BuildRequest]. It holds secrets.
type Build struct {
	Version      ImageVersion      `json:"version"`
	Config       catalog.Config    `json:"config"`
	Spec         buildspec.Spec    `json:"spec"`
	Secrets      map[string][]byte `json:"secrets,omitempty"`
	Login        Login             `json:"login,omitzero"`
	ParentBundle string            `json:"parentBundle,omitempty"`
	Fresh        bool              `json:"fresh,omitempty"`
	// WantsLines asks for the build's output in the reply. It goes to the logs either way.
	WantsLines bool `json:"wantsLines,omitempty"`
}

// Login is a [buildspec.Login].
type Login struct {
	Host     string `json:"host"`
	User     string `json:"user"`
	Password string `json:"password"`
}

// BuildEvent is a line of output or, at the end, the outcome.
type BuildEvent struct {
	Line []byte `json:"line,omitempty"`

	Ended  bool                 `json:"ended,omitempty"`
	Result *catalog.BuildResult `json:"result,omitempty"`
	Sizes  *catalog.Sizes       `json:"sizes,omitempty"`
	Error  *Error               `json:"error,omitempty"`
}
