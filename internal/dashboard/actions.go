package dashboard

import (
	"cmp"
	"context"
	"net/http"
	"time"

	"github.com/sandpit/sandpit/internal/aws/arn"
	"github.com/sandpit/sandpit/internal/control"
	"github.com/sandpit/sandpit/internal/engine"
)

// launch has the choices of `sandpit run`, and its defaults for those that are zero.
type launch struct {
	ImageARN        string `json:"imageArn"`
	Version         string `json:"version"`
	Payload         string `json:"payload"`
	Role            string `json:"role"`
	IdleSeconds     int32  `json:"idleSeconds"`
	LifetimeSeconds int32  `json:"lifetimeSeconds"`
}

type launched struct {
	ID string `json:"id"`
}

func (d *Dashboard) launch(v viewer, r *http.Request) (any, error) {
	in, err := decode[launch](r)
	if err != nil {
		return nil, err
	}
	image, _ := arn.Parse(in.ImageARN) // control refuses a bad one
	region := cmp.Or(image.Region, d.options.Region)
	request := control.LaunchRequest{
		Image:             in.ImageARN,
		Version:           in.Version,
		Payload:           in.Payload,
		ExecutionRoleARN:  in.Role,
		Lifetime:          cmp.Or(time.Duration(in.LifetimeSeconds)*time.Second, engine.MaxLifetime),
		IngressConnectors: []string{arn.ManagedConnector(region, arn.HTTPIngress), arn.ManagedConnector(region, arn.ShellIngress)},
	}
	if in.IdleSeconds != 0 {
		request.Idle = &engine.IdlePolicy{
			MaxIdle: time.Duration(in.IdleSeconds) * time.Second, MaxSuspended: min(request.Lifetime, engine.MaxLifetime), AutoResume: true,
		}
	}
	call := &control.Call{Caller: v.Caller, From: r.RemoteAddr, Region: region}
	vm, err := d.options.Control.Launch(r.Context(), call, request)
	if err != nil {
		return nil, callError{call, err}
	}
	return launched{vm.ID}, nil
}

// changing serves a suspend, a resume or a termination.
func (d *Dashboard) changing(change func(context.Context, *control.Call, string) error) func(viewer, *http.Request) (any, error) {
	return func(v viewer, r *http.Request) (any, error) {
		call := d.callOnMicroVM(v, r)
		if err := change(r.Context(), call, r.PathValue("id")); err != nil {
			return nil, callError{call, err}
		}
		return struct{}{}, nil
	}
}

// callOnMicroVM is a call in the region of the MicroVM that the path names.
func (d *Dashboard) callOnMicroVM(v viewer, r *http.Request) *control.Call {
	call := &control.Call{Caller: v.Caller, From: r.RemoteAddr, Region: d.options.Region}
	if vm, err := d.microVM(v, r.PathValue("id")); err == nil { // otherwise the call is refused, and audited
		call.Region = vm.Region
	}
	return call
}

// callError is a failure of a call of control.
type callError struct {
	call *control.Call
	error
}
