package control

import (
	"context"
	"errors"
	"strings"

	"github.com/sandpit/sandpit/internal/egress/rules"
	"github.com/sandpit/sandpit/internal/engine"
	"github.com/sandpit/sandpit/internal/util/fault"
)

const maxVariables, maxVariableBytes = 200, 64 << 10

// checkVariables never quotes a value.
func checkVariables(env []string) error {
	bytes := 0
	for _, pair := range env {
		bytes += len(pair)
		if name, _, found := strings.Cut(pair, "="); name == "" || !found || strings.Contains(pair, "\x00") {
			return fault.Invalid.Errorf("A variable needs a name and a value, and may not hold a NUL character.")
		}
	}
	if len(env) > maxVariables || bytes > maxVariableBytes {
		return fault.Invalid.Errorf("A launch may carry at most %d variables, of %d bytes in all. Copy larger values in as files.", maxVariables, maxVariableBytes)
	}
	return nil
}

// checkEgress refuses a launch's own rules if they would widen its image's, or cannot be enforced.
func (s *Service) checkEgress(version *engine.Image, private engine.Private) error {
	if private.Egress.IsZero() {
		return nil
	}
	if err := s.CheckEgress(version.Egress, private.Egress); err != nil {
		return fault.Invalid.Errorf("The launch's egress rules are refused: %v", err)
	}
	return nil
}

// SetEgress replaces the rules that a running MicroVM was launched with. They too can only narrow its image's.
func (s *Service) SetEgress(ctx context.Context, call *Call, id string, own rules.Rules) (err error) {
	defer s.audit(ctx, call, &err)
	vm, err := s.findFor(ctx, call, OpSetEgress, id)
	if err != nil {
		return err
	}
	launch := engine.Launch{Private: engine.Private{Env: vm.Private().Env, Egress: own}}
	if err := s.checkEgress(vm.Version, launch.Private); err != nil {
		return err
	}
	if own.IsZero() && vm.Private().Egress.IsZero() { // which even a runtime with no gateway can do
		return nil
	}
	if err := s.Catalog.SealLaunch(&launch); err != nil {
		return err
	}
	switch err = vm.ChangePrivate(ctx, launch.Private, launch.Sealed); {
	case errors.Is(err, engine.ErrNotRunning):
		return fault.Conflict.Errorf("The MicroVM %s is suspended, so its egress rules cannot change. Resume it first.", vm.ID)
	case errors.Is(err, engine.ErrTerminated):
		return fault.Conflict.Named(Terminated, "The MicroVM %s has been terminated, so it has no egress rules.", vm.ID)
	}
	return err
}

// checkReusable refuses a MicroVM that can reach more than the request allows. Its other settings may differ.
func checkReusable(holder *engine.Handle, request LaunchRequest) error {
	asked := request.Private.Egress
	if !asked.Restricted {
		return nil
	}
	has, err := holder.Version.Egress.Narrow(holder.Private().Egress)
	has.SelfTerminate = false // which is the image's alone
	if err == nil {
		_, err = asked.Narrow(has)
	}
	if err != nil || !has.Restricted {
		return fault.Conflict.Named(NameTaken, "The name %s is taken by %s, which can reach more than these egress rules allow. "+
			"Terminate it, or choose another name.", holder.Name, holder.ID)
	}
	return nil
}
