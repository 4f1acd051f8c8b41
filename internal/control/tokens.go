package control

import (
	"context"
	"time"

	"github.com/sandpit/sandpit/internal/aws/arn"
	"github.com/sandpit/sandpit/internal/engine"
	"github.com/sandpit/sandpit/internal/ingress/token"
	"github.com/sandpit/sandpit/internal/util/fault"
)

const maxTokenMinutes = 60

// IssueToken returns a token that opens these ports of a MicroVM's endpoint.
func (s *Service) IssueToken(ctx context.Context, call *Call, id string, minutes int, ports []token.PortRange) (_ string, err error) {
	defer s.audit(ctx, call, &err)
	_, grant, err := s.newGrant(ctx, call, OpToken, id, minutes)
	if err != nil {
		return "", err
	}
	for _, span := range ports {
		if span.First > span.Last {
			return "", fault.Invalid.Errorf("The startPort %d is greater than the endPort %d.", span.First, span.Last)
		}
	}
	grant.Ports = ports
	return s.Tokens.Issue(grant)
}

// IssueShellToken returns a token that opens a MicroVM's shell.
func (s *Service) IssueShellToken(ctx context.Context, call *Call, id string, minutes int) (_ string, err error) {
	defer s.audit(ctx, call, &err)
	vm, grant, err := s.newGrant(ctx, call, OpShellToken, id, minutes)
	switch {
	case err != nil:
		return "", err
	case arn.HasConnector(vm.IngressConnectors, arn.AllIngress) && len(vm.IngressConnectors) > 1:
		return "", fault.Invalid.Errorf("ALL_INGRESS cannot be combined with other ingress network connectors; use HTTP_INGRESS and/or SHELL_INGRESS instead")
	case !arn.HasConnector(vm.IngressConnectors, arn.ShellIngress):
		return "", fault.Invalid.Errorf("Shell access requires SHELL_INGRESS network connector to be configured on the MicroVM.")
	}
	grant.Shell = true
	return s.Tokens.Issue(grant)
}

func (s *Service) newGrant(ctx context.Context, call *Call, operation, id string, minutes int) (*engine.Handle, token.Grant, error) {
	vm, err := s.findFor(ctx, call, operation, id)
	switch {
	case err != nil:
		return nil, token.Grant{}, err
	case minutes > maxTokenMinutes:
		err = fault.Invalid.Errorf("ExpirationMinutes %d exceeded max allowed of %d.", minutes, maxTokenMinutes)
	case vm.Status().State == engine.Terminated:
		err = fault.Conflict.Errorf("The MicroVM %s has been terminated.", vm.ID)
	}
	return vm, token.Grant{MicroVMID: vm.ID, Expires: time.Now().Add(time.Duration(minutes) * time.Minute)}, err
}
