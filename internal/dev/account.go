package dev

import (
	"context"
	"fmt"
	"strings"
	"sync"

	"github.com/sandpit/sandpit/internal/api/wire"
	"github.com/sandpit/sandpit/internal/aws/account"
	"github.com/sandpit/sandpit/internal/aws/arn"
	"github.com/sandpit/sandpit/internal/aws/imds"
	"github.com/sandpit/sandpit/internal/aws/mfa"
	"github.com/sandpit/sandpit/internal/config"
	"github.com/sandpit/sandpit/internal/dev/deployed"
	"github.com/sandpit/sandpit/internal/dev/role"
	"github.com/sandpit/sandpit/internal/engine"
)

// guestAccount is what the sandboxes get from AWS: credentials, and values for their environment.
type guestAccount struct {
	report *reporter
	roles  *role.Emulator
	// asksMFA is off for a one-off command, whose terminal is the guest's and which may need nothing of AWS.
	asksMFA bool
	// ctx bounds the calls to CloudFormation.
	ctx    context.Context
	cancel context.CancelFunc
	stack  *deployed.Stack

	mu sync.Mutex
	// sources are by image ARN.
	sources map[string]imds.Source
}

func newGuestAccount(ctx context.Context, roles *role.Emulator, report *reporter, asksMFA bool) *guestAccount {
	a := &guestAccount{report: report, roles: roles, asksMFA: asksMFA, sources: map[string]imds.Source{}}
	if !asksMFA {
		ctx = mfa.WithoutPrompt(ctx)
	}
	a.ctx, a.cancel = context.WithCancel(ctx)
	return a
}

// follow starts to get credentials for the sandboxes that are new, and waits only for an MFA code.
func (a *guestAccount) follow(p project) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.stack == nil || !a.stack.IsOf(p.Service) {
		a.stack = deployed.Open(a.ctx, p.Service)
		clear(a.sources)
		if a.asksMFA { // now, or the question would be lost in the build's output
			_, _ = a.stack.Settings() // whoever needs them reports the error
		}
	}
	for _, sandbox := range p.wanted {
		if image := arn.Image(p.Region, sandbox.ImageName); a.sources[image] == nil {
			a.sources[image] = a.roles.Source(a.stack, sandbox)
		}
	}
}

// environment asks AWS only if a value is a CloudFormation function.
func (a *guestAccount) environment(sandbox *config.Sandbox) map[string]string {
	environment := map[string]string{}
	for _, variable := range sandbox.Environment {
		if !variable.Value.IsIntrinsic() {
			environment[variable.Key] = variable.Value.Text
		} else if value, err := a.stack.Resolve(variable.Value.Intrinsic); err == nil {
			environment[variable.Key] = value
		} else if a.ctx.Err() == nil {
			a.report.Warning(fmt.Sprintf("sandbox %s does not get %s, whose value only CloudFormation knows: %s", sandbox.Name, variable.Key, account.Explain(err)))
		}
	}
	return environment
}

// credentials is safe for concurrent use. Where there are no real ones, a launch
// with a role of the local account, which AWS cannot have, gets made-up keys.
func (a *guestAccount) credentials(vm *engine.MicroVM) imds.Source {
	if vm.Labels[wire.JobLabel] != "" && vm.ExecutionRoleARN == "" {
		return nil
	}
	a.mu.Lock()
	deployedRole := a.sources[vm.Version.ARN]
	a.mu.Unlock()
	if !strings.Contains(vm.ExecutionRoleARN, "::"+arn.LocalAccount+":") {
		return deployedRole
	}
	return imds.OrPlaceholder(deployedRole, vm.StartedAt)
}

func (a *guestAccount) close() {
	a.cancel()
	a.roles.Close()
}
