package api

import (
	"math"
	"time"

	"github.com/sandpit/sandpit/internal/aws/arn"
	"github.com/sandpit/sandpit/internal/engine"
	"github.com/sandpit/sandpit/internal/ingress/token"
	"github.com/sandpit/sandpit/internal/util/fault"
)

const maxTokenMinutes = 60

type authTokenInput struct {
	microVMInput
	Minutes      int        `json:"expirationInMinutes"`
	AllowedPorts []portSpec `json:"allowedPorts"`
}

// portSpec is a union. With neither member it is allPorts.
type portSpec struct {
	Port  *uint16 `json:"port"`
	Range *struct {
		Start uint16 `json:"startPort"`
		End   uint16 `json:"endPort"`
	} `json:"range"`
}

type authTokenOutput struct {
	Headers map[string]string `json:"authToken"`
}

func (s *server) newGrant(c call, in authTokenInput) (*engine.MicroVM, token.Grant, error) {
	vm, err := s.microVM(c, in.ID)
	switch {
	case err != nil:
	case in.Minutes > maxTokenMinutes:
		err = fault.Invalid.Errorf("ExpirationMinutes %d exceeded max allowed of %d.", in.Minutes, maxTokenMinutes)
	case vm.Status().State == engine.Terminated:
		err = fault.Conflict.Errorf("The MicroVM %s has been terminated.", vm.ID)
	}
	return vm, token.Grant{MicroVMID: in.ID, Expires: time.Now().Add(time.Duration(in.Minutes) * time.Minute)}, err
}

func (s *server) issue(grant token.Grant) (authTokenOutput, error) {
	issued, err := s.Tokens.Issue(grant)
	return authTokenOutput{map[string]string{token.Header: issued}}, err
}

func (s *server) createAuthToken(c call, in authTokenInput) (authTokenOutput, error) {
	_, grant, err := s.newGrant(c, in)
	if err != nil {
		return authTokenOutput{}, err
	}
	for _, spec := range in.AllowedPorts {
		ports := token.PortRange{First: 1, Last: math.MaxUint16}
		if spec.Port != nil {
			ports = token.PortRange{First: *spec.Port, Last: *spec.Port}
		} else if spec.Range != nil {
			ports = token.PortRange{First: spec.Range.Start, Last: spec.Range.End}
		}
		if ports.First > ports.Last {
			return authTokenOutput{}, fault.Invalid.Errorf("The startPort %d is greater than the endPort %d.", ports.First, ports.Last)
		}
		grant.Ports = append(grant.Ports, ports)
	}
	return s.issue(grant)
}

func (s *server) createShellToken(c call, in authTokenInput) (authTokenOutput, error) {
	vm, grant, err := s.newGrant(c, in)
	switch {
	case err != nil:
		return authTokenOutput{}, err
	case arn.HasConnector(vm.IngressConnectors, arn.AllIngress) && len(vm.IngressConnectors) > 1:
		return authTokenOutput{}, fault.Invalid.Errorf("ALL_INGRESS cannot be combined with other ingress network connectors; use HTTP_INGRESS and/or SHELL_INGRESS instead")
	case !arn.HasConnector(vm.IngressConnectors, arn.ShellIngress):
		return authTokenOutput{}, fault.Invalid.Errorf("Shell access requires SHELL_INGRESS network connector to be configured on the MicroVM.")
	}
	grant.Shell = true
	return s.issue(grant)
}
