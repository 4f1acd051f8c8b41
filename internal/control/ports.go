package control

import (
	"context"
	"fmt"
	"math"

	"github.com/sandpit/sandpit/internal/engine"
	"github.com/sandpit/sandpit/internal/ingress"
	"github.com/sandpit/sandpit/internal/util/fault"
)

const (
	OpConnect = "ConnectPort"
	// NoIngress names the refusal to open a port that the MicroVM's connectors keep closed.
	NoIngress = "IngressDeniedException"
)

// AllowPort returns the MicroVM, if the caller may connect to this port of it.
func (s *Service) AllowPort(ctx context.Context, call *Call, id string, port int) (_ *engine.Handle, err error) {
	defer s.audit(ctx, call, &err)
	return s.findPort(ctx, call, OpConnect, id, port)
}

// findPort is findFor for an operation that opens a port.
func (s *Service) findPort(ctx context.Context, call *Call, operation, id string, port int) (*engine.Handle, error) {
	vm, err := s.findFor(ctx, call, operation, id)
	if err != nil {
		return nil, err
	}
	call.Resource = fmt.Sprint(vm.ID, ":", port)
	switch {
	case port < 1 || port > math.MaxUint16:
		return nil, fault.Invalid.Errorf("The port must be a number from 1 to %d.", math.MaxUint16)
	case !ingress.OpensPorts(vm):
		return nil, fault.Denied.Named(NoIngress, "The ingress network connectors of the MicroVM %s keep its ports closed. Launch one with HTTP_INGRESS or ALL_INGRESS.", vm.ID)
	}
	return vm, nil
}
