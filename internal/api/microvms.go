package api

import (
	"time"

	"github.com/sandpit/sandpit/internal/control"
	"github.com/sandpit/sandpit/internal/engine"
	"github.com/sandpit/sandpit/internal/util/paging"
)

type idlePolicy struct {
	MaxIdleSeconds   int  `json:"maxIdleDurationSeconds"`
	SuspendedSeconds int  `json:"suspendedDurationSeconds"`
	AutoResume       bool `json:"autoResumeEnabled"`
}

type microVMInput struct {
	ID string `json:"microvmIdentifier"`
}

type listMicroVMsInput struct {
	pageInput
	ImageIdentifier string `json:"imageIdentifier"`
	ImageVersion    string `json:"imageVersion"`
}

type microVMItem struct {
	ID           string       `json:"microvmId"`
	State        engine.State `json:"state"`
	ImageARN     string       `json:"imageArn"`
	ImageVersion string       `json:"imageVersion"`
	StartedAt    timestamp    `json:"startedAt"`
}

type microVMOutput struct {
	microVMItem
	Endpoint              string      `json:"endpoint"`
	ExecutionRoleARN      nullable    `json:"executionRoleArn"`
	IdlePolicy            *idlePolicy `json:"idlePolicy"`
	MaximumSeconds        int         `json:"maximumDurationInSeconds"`
	TerminatedAt          timestamp   `json:"terminatedAt"`
	StateReason           nullable    `json:"stateReason"`
	TerminationReasonCode nullable    `json:"terminationReasonCode"`
	KMSKey                nullable    `json:"kmsKeyIdentifier,omitempty"`
	IngressConnectors     []string    `json:"ingressNetworkConnectors"`
	EgressConnectors      []string    `json:"egressNetworkConnectors"`
}

type empty struct{}

func itemOf(vm *engine.Handle, state engine.State) microVMItem {
	return microVMItem{vm.ID, state, vm.Version.ARN, vm.Version.Version, timestamp(vm.StartedAt)}
}

func outputOf(vm *engine.Handle, status engine.Status) microVMOutput {
	output := microVMOutput{
		microVMItem:       itemOf(vm, status.State),
		Endpoint:          vm.Endpoint,
		ExecutionRoleARN:  nullable(vm.ExecutionRoleARN),
		MaximumSeconds:    int(vm.Deadline().Sub(vm.StartedAt).Round(time.Second).Seconds()),
		TerminatedAt:      timestamp(status.TerminatedAt),
		StateReason:       nullable(status.Reason),
		KMSKey:            nullable(vm.KMSKey),
		IngressConnectors: vm.IngressConnectors,
		EgressConnectors:  vm.EgressConnectors,
	}
	if idle := vm.Idle; idle != nil {
		output.IdlePolicy = &idlePolicy{int(idle.MaxIdle.Seconds()), int(idle.MaxSuspended.Seconds()), idle.AutoResume}
	}
	return output
}

func (s *server) getMicroVM(c call, in microVMInput) (microVMOutput, error) {
	vm, err := s.Control.Find(c.Call, in.ID)
	if err != nil {
		return microVMOutput{}, err
	}
	return outputOf(vm, vm.Status()), nil
}

func (s *server) listMicroVMs(c call, in listMicroVMsInput) (page[microVMItem], error) {
	wanted, _ := in.request() // paginate refuses a bad token
	matching, err := s.Control.List(c.Call, control.Filter{Image: in.ImageIdentifier, Version: in.ImageVersion, Page: wanted})
	if err != nil {
		return page[microVMItem]{}, err
	}
	return paginate(in.pageInput, matching,
		func(vm *engine.Handle) string { return paging.Position(vm.StartedAt, vm.ID) },
		func(vm *engine.Handle) microVMItem { return itemOf(vm, vm.Status().State) })
}

func (s *server) suspendMicroVM(c call, in microVMInput) (empty, error) {
	return empty{}, s.Control.Suspend(c.request.Context(), c.Call, in.ID)
}

func (s *server) resumeMicroVM(c call, in microVMInput) (empty, error) {
	return empty{}, s.Control.Resume(c.request.Context(), c.Call, in.ID)
}

func (s *server) terminateMicroVM(c call, in microVMInput) (empty, error) {
	return empty{}, s.Control.Terminate(c.request.Context(), c.Call, in.ID)
}
