package api

import (
	"errors"
	"slices"

	"github.com/sandpit/sandpit/internal/catalog"
	"github.com/sandpit/sandpit/internal/engine"
	"github.com/sandpit/sandpit/internal/util/fault"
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

func itemOf(vm *engine.MicroVM, state engine.State) microVMItem {
	return microVMItem{vm.ID, state, vm.Version.ARN, vm.Version.Version, timestamp(vm.StartedAt)}
}

func outputOf(vm *engine.MicroVM, status engine.Status) microVMOutput {
	output := microVMOutput{
		microVMItem:       itemOf(vm, status.State),
		Endpoint:          vm.Endpoint,
		ExecutionRoleARN:  nullable(vm.ExecutionRoleARN),
		MaximumSeconds:    int(vm.Lifetime.Seconds()),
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

func (s *server) microVM(c call, id string) (*engine.MicroVM, error) {
	if vm := s.Engine.Get(id); vm != nil && c.seesMicroVM(vm) {
		return vm, nil
	}
	return nil, fault.NotFound.Errorf("MicroVM not found: %s", id)
}

func (s *server) getMicroVM(c call, in microVMInput) (microVMOutput, error) {
	vm, err := s.microVM(c, in.ID)
	if err != nil {
		return microVMOutput{}, err
	}
	return outputOf(vm, vm.Status()), nil
}

func (s *server) listMicroVMs(c call, in listMicroVMsInput) (_ page[microVMItem], err error) {
	imageARN := ""
	if in.ImageIdentifier != "" {
		if imageARN, err = s.imageARN(c, in.ImageIdentifier); err != nil {
			return page[microVMItem]{}, err
		}
	}
	matching := slices.DeleteFunc(s.Engine.List(), func(vm *engine.MicroVM) bool {
		return !c.seesMicroVM(vm) || (imageARN != "" && vm.Version.ARN != imageARN) ||
			(in.ImageVersion != "" && !catalog.SameVersion(in.ImageVersion, vm.Version.Version))
	})
	return paginate(in.pageInput, matching,
		func(vm *engine.MicroVM) string { return position(vm.StartedAt, vm.ID) },
		func(vm *engine.MicroVM) microVMItem { return itemOf(vm, vm.Status().State) })
}

func (s *server) suspendMicroVM(c call, in microVMInput) (empty, error) {
	return s.change(c, in.ID, (*engine.MicroVM).Suspend)
}

func (s *server) resumeMicroVM(c call, in microVMInput) (empty, error) {
	return s.change(c, in.ID, (*engine.MicroVM).Resume)
}

func (s *server) terminateMicroVM(c call, in microVMInput) (empty, error) {
	return s.change(c, in.ID, (*engine.MicroVM).Terminate)
}

func (s *server) change(c call, id string, apply func(*engine.MicroVM) error) (empty, error) {
	vm, err := s.microVM(c, id)
	if err == nil {
		err = apply(vm)
	}
	if errors.Is(err, engine.ErrTerminated) {
		err = fault.Invalid.Errorf("The MicroVM %s has been terminated and its state cannot be changed.", id)
	}
	return empty{}, err
}
