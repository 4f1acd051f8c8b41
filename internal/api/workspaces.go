package api

import (
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/sandpit/sandpit/internal/api/decode"
	"github.com/sandpit/sandpit/internal/api/wire"
	"github.com/sandpit/sandpit/internal/aws/arn"
	"github.com/sandpit/sandpit/internal/control"
	"github.com/sandpit/sandpit/internal/egress/rules"
	"github.com/sandpit/sandpit/internal/engine"
	"github.com/sandpit/sandpit/internal/util/fault"
	"github.com/sandpit/sandpit/internal/util/paging"
)

const maxSearchResults = 1000

// launchWorkspace is runMicroVM with sandpit's additions.
func (s *server) launchWorkspace(c call) (any, error) {
	var in wire.Launch
	if err := decode.JSON(c.request, c.operation.Name, &in); err != nil {
		return nil, err
	}
	request, err := launchRequestOf(in, c.Region)
	if err != nil {
		return nil, err
	}
	var vm *engine.Handle
	launched := true
	if in.Reuse {
		vm, launched, err = s.Control.FindOrLaunch(c.request.Context(), c.Call, request)
	} else {
		vm, err = s.Control.Launch(c.request.Context(), c.Call, request)
	}
	if err != nil {
		return nil, err
	}
	return wire.Launched{MicroVM: describe(vm), Launched: launched}, nil
}

func launchRequestOf(in wire.Launch, region string) (control.LaunchRequest, error) {
	request := control.LaunchRequest{
		Image: in.Image, Version: in.Version, Name: in.Name, Labels: in.Labels, Payload: in.Payload,
		ExecutionRoleARN: in.ExecutionRoleARN, EgressConnectors: in.EgressConnectors,
		Lifetime: seconds(int(in.MaximumSeconds)), SuspendAtDeadline: in.SuspendAtDeadline, KeepAfterExit: seconds(int(in.KeepAfterExitSeconds)),
	}
	if in.Image == "" {
		return request, fault.Invalid.Errorf(`image must name an image, as in {"image": "shop-agent-prod"}`)
	}
	names := slices.Sorted(maps.Keys(in.Env))
	for _, name := range names {
		if name == "" || strings.Contains(name, "=") {
			return request, fault.Invalid.Errorf("The name of a variable may not be empty, or hold an equals sign.")
		}
		request.Private.Env = append(request.Private.Env, name+"="+in.Env[name])
	}
	request.Private.Egress = rules.Rules{Restricted: in.Egress.Allow != nil, Allow: in.Egress.Allow, Secrets: in.Egress.Secrets}
	if in.IdleSeconds != 0 { // only its deadline, or the operator's limit, ends it
		request.Idle = &engine.IdlePolicy{MaxIdle: seconds(int(in.IdleSeconds)), MaxSuspended: seconds(math.MaxInt32), AutoResume: true}
	}
	if in.Shell {
		request.IngressConnectors = []string{arn.ManagedConnector(region, arn.HTTPIngress), arn.ManagedConnector(region, arn.ShellIngress)}
	}
	// The digest is stored in the clear, and would let a short secret be guessed.
	in.Env, in.Egress.Secrets = nil, request.Private.Egress.WithoutValues().Secrets
	request.Idempotency = control.ByClientToken(in.ClientToken, []any{in, names})
	return request, nil
}

func describe(vm *engine.Handle) wire.MicroVM {
	status := vm.Status()
	described := wire.MicroVM{
		ID: vm.ID, Name: vm.Name, Labels: vm.Labels, Owner: vm.Owner.Name, Parent: vm.Parent, State: string(status.State), Reason: status.Reason,
		ImageARN: vm.Version.ARN, ImageVersion: vm.Version.Version, Endpoint: vm.Endpoint, StartedAt: vm.StartedAt.UTC(),
		Deadline: vm.Deadline().UTC(), SuspendAtDeadline: vm.SuspendAtDeadline, ExpiresAt: vm.ExpiresAt().UTC(), TerminatedAt: status.TerminatedAt.UTC(),
	}
	if !vm.SuspendAtDeadline && vm.MaxSuspended > 0 && !described.ExpiresAt.IsZero() { // nothing happens at the deadline while it is suspended
		described.Deadline = described.ExpiresAt
	}
	if exit := vm.AppExit(); exit != nil {
		described.AppExitCode = new(exit.Code)
	}
	return described
}

func (s *server) describe(c call) (any, error) {
	vm, err := s.Control.Find(c.Call, c.request.PathValue("microvm"))
	if err != nil {
		return nil, err
	}
	return describe(vm), nil
}

func (s *server) search(c call) (any, error) {
	given := c.request.URL.Query()
	all, err := decode.Flag(c.request, "all")
	if err != nil {
		return nil, err
	}
	filter := control.Filter{Image: given.Get("image"), Labels: map[string]string{}, Live: !all}
	for _, pair := range given["label"] {
		key, value, found := strings.Cut(pair, "=")
		if _, repeated := filter.Labels[key]; !found || repeated {
			return nil, fault.Invalid.Errorf("label must be KEY=VALUE, with each key once, and is %.150q", pair)
		}
		filter.Labels[key] = value
	}
	wanted := pageInput{MaxResults: maxSearchResults, NextToken: given.Get("nextToken")}
	if given.Has("maxResults") {
		wanted.MaxResults, err = strconv.Atoi(given.Get("maxResults"))
	}
	if err != nil || wanted.MaxResults < 1 || wanted.MaxResults > maxSearchResults {
		return nil, fault.Invalid.Errorf("maxResults must be from 1 to %d", maxSearchResults)
	}
	filter.Page, _ = wanted.request() // paginate refuses a bad token
	matching, err := s.Control.List(c.Call, filter)
	if err != nil {
		return nil, err
	}
	found, err := paginate(wanted, matching, func(vm *engine.Handle) string { return paging.Position(vm.StartedAt, vm.ID) }, describe)
	if err != nil {
		return nil, fault.Invalid.Errorf("nextToken must be that of an earlier reply")
	}
	return wire.MicroVMs{MicroVMs: found.Items, NextToken: string(found.NextToken)}, nil
}

func (s *server) extend(c call) (any, error) {
	var in wire.Deadline
	if err := decode.JSON(c.request, c.operation.Name, &in); err != nil {
		return nil, err
	}
	vm, err := s.Control.Extend(c.request.Context(), c.Call, c.request.PathValue("microvm"), seconds(int(in.Seconds)))
	if err != nil {
		return nil, err
	}
	return describe(vm), nil
}
