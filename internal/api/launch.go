package api

import (
	"time"

	"github.com/sandpit/sandpit/internal/api/wire"
	"github.com/sandpit/sandpit/internal/control"
	"github.com/sandpit/sandpit/internal/engine"
)

// runInput's JSON is hashed into stored records, so its members must stay as they are: see [control.ByClientToken].
type runInput struct {
	ImageIdentifier   string        `json:"imageIdentifier"`
	ImageVersion      string        `json:"imageVersion"`
	ExecutionRoleARN  string        `json:"executionRoleArn"`
	IdlePolicy        *idlePolicy   `json:"idlePolicy"`
	MaximumSeconds    int           `json:"maximumDurationInSeconds"`
	RunHookPayload    string        `json:"runHookPayload"`
	Logging           *wire.Logging `json:"logging"`
	IngressConnectors []string      `json:"ingressNetworkConnectors"`
	EgressConnectors  []string      `json:"egressNetworkConnectors"`
	KMSKey            string        `json:"kmsKeyIdentifier"`
	ClientToken       string        `json:"clientToken"`
}

func (s *server) runMicroVM(c call, in runInput) (microVMOutput, error) {
	request := control.LaunchRequest{
		Image:             in.ImageIdentifier,
		Version:           in.ImageVersion,
		Payload:           in.RunHookPayload,
		ExecutionRoleARN:  in.ExecutionRoleARN,
		Lifetime:          seconds(in.MaximumSeconds),
		IngressConnectors: in.IngressConnectors,
		EgressConnectors:  in.EgressConnectors,
		KMSKey:            in.KMSKey,
		LogsDisabled:      in.Logging != nil && in.Logging.Disabled != nil,
		Idempotency:       control.ByClientToken(in.ClientToken, in),
	}
	if idle := in.IdlePolicy; idle != nil {
		request.Idle = &engine.IdlePolicy{MaxIdle: seconds(idle.MaxIdleSeconds), MaxSuspended: seconds(idle.SuspendedSeconds), AutoResume: idle.AutoResume}
	}
	vm, err := s.Control.Launch(c.request.Context(), c.Call, request)
	if err != nil {
		return microVMOutput{}, err
	}
	// Always Pending, however quick the launch: code that assumes otherwise would break on AWS.
	return outputOf(vm, engine.Status{State: engine.Pending}), nil
}

func seconds(n int) time.Duration { return time.Duration(n) * time.Second }
