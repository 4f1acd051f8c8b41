package wire

import (
	"time"

	"github.com/sandpit/sandpit/internal/egress/rules"
)

// Launch is RunMicrovm with sandpit's additions. Only Image is required.
type Launch struct {
	// Image is an ARN or a name.
	Image   string `json:"image"`
	Version string `json:"imageVersion,omitempty"`
	Name    string `json:"name,omitempty"`
	// Reuse asks for the live MicroVM of that name, if there is one.
	Reuse  bool              `json:"reuse,omitempty"`
	Labels map[string]string `json:"labels,omitempty"`
	Env    map[string]string `json:"env,omitempty"`
	Egress Egress            `json:"egress,omitzero"`

	Payload              string `json:"runHookPayload,omitempty"`
	MaximumSeconds       int32  `json:"maximumDurationInSeconds,omitempty"`
	SuspendAtDeadline    bool   `json:"suspendAtDeadline,omitempty"`
	KeepAfterExitSeconds int32  `json:"keepAfterExitSeconds,omitempty"`
	// IdleSeconds suspends it after that long without traffic. The next request resumes it.
	IdleSeconds      int32    `json:"idleSeconds,omitempty"`
	Shell            bool     `json:"shell,omitempty"`
	ExecutionRoleARN string   `json:"executionRoleArn,omitempty"`
	EgressConnectors []string `json:"egressNetworkConnectors,omitempty"`
	ClientToken      string   `json:"clientToken,omitempty"`
}

// Egress is a launch's own rules.
type Egress struct {
	// Allow, unless it is nil, closes all that it does not list. An empty list closes everything.
	Allow   []string       `json:"allow,omitzero"`
	Secrets []rules.Secret `json:"secrets,omitempty"`
}

// MicroVM has none of a launch's variables, rules and secrets.
type MicroVM struct {
	ID           string            `json:"microvmId"`
	Name         string            `json:"name,omitempty"`
	Labels       map[string]string `json:"labels,omitempty"`
	Owner        string            `json:"owner,omitempty"`
	Parent       string            `json:"parent,omitempty"`
	State        string            `json:"state"`
	Reason       string            `json:"stateReason,omitempty"`
	ImageARN     string            `json:"imageArn"`
	ImageVersion string            `json:"imageVersion"`
	Endpoint     string            `json:"endpoint"`
	StartedAt    time.Time         `json:"startedAt"`
	// Deadline is when it is terminated or, with SuspendAtDeadline, suspended.
	Deadline          time.Time `json:"deadline"`
	SuspendAtDeadline bool      `json:"suspendAtDeadline"`
	// ExpiresAt is when a suspended one ends unless it is resumed.
	ExpiresAt    time.Time `json:"expiresAt,omitzero"`
	TerminatedAt time.Time `json:"terminatedAt,omitzero"`
	// AppExitCode is set while it is kept after its app has exited.
	AppExitCode *int `json:"appExitCode,omitempty"`
}

// Launched is the answer to a Launch.
type Launched struct {
	MicroVM
	// Launched is false for one that existed already.
	Launched bool `json:"launched"`
}

// MicroVMs is one page, newest first.
type MicroVMs struct {
	MicroVMs  []MicroVM `json:"microvms"`
	NextToken string    `json:"nextToken,omitempty"`
}

// Deadline moves one to that long from now.
type Deadline struct {
	Seconds int32 `json:"seconds"`
}
