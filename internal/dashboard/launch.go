package dashboard

import (
	"cmp"
	"net/http"
	"strings"
	"time"

	"github.com/sandpit/sandpit/internal/aws/arn"
	"github.com/sandpit/sandpit/internal/control"
	"github.com/sandpit/sandpit/internal/engine"
)

// launch has the choices of `sandpit run`, and its defaults for those that are left out.
type launch struct {
	ImageARN string `json:"imageArn"`
	Version  string `json:"version"`
	Name     string `json:"name"`
	// Labels has KEY=VALUE pairs, written as in a search.
	Labels          string   `json:"labels"`
	Payload         string   `json:"payload"`
	Role            string   `json:"role"`
	IdleSeconds     *float64 `json:"idleSeconds"`
	LifetimeSeconds *float64 `json:"lifetimeSeconds"`
}

type launched struct {
	ID string `json:"id"`
}

func (d *Dashboard) launch(v viewer, r *http.Request) (any, error) {
	in, err := decode[launch](r)
	if err != nil {
		return nil, err
	}
	longest := d.options.Control.MaxLifetime
	idle, badIdle := durationOf("Suspend when idle", in.IdleSeconds, time.Minute, engine.MaxLifetime)
	lifetime, badLifetime := durationOf("Terminate after", in.LifetimeSeconds, time.Second, longest)
	labels, badLabels := parseLabels(in.Labels)
	if err := cmp.Or(badIdle, badLifetime, badLabels); err != nil {
		return nil, err
	}

	image, _ := arn.Parse(in.ImageARN) // control refuses a bad one
	region := cmp.Or(image.Region, d.options.Region)
	request := control.LaunchRequest{
		Image: in.ImageARN, Version: in.Version, Name: strings.TrimSpace(in.Name), Labels: labels, Payload: in.Payload,
		ExecutionRoleARN: strings.TrimSpace(in.Role), Lifetime: lifetime,
		IngressConnectors: []string{arn.ManagedConnector(region, arn.HTTPIngress), arn.ManagedConnector(region, arn.ShellIngress)},
	}
	if idle != 0 { // only its deadline, or the operator's limit, ends it
		request.Idle = &engine.IdlePolicy{MaxIdle: idle, MaxSuspended: max(longest, d.options.Control.MaxSuspended), AutoResume: true}
	}
	call := &control.Call{Caller: v.Caller, From: r.RemoteAddr, Region: region}
	vm, err := d.options.Control.Launch(r.Context(), call, request)
	if err != nil {
		return nil, callError{call, err}
	}
	return launched{vm.ID}, nil
}

func parseLabels(text string) (map[string]string, error) {
	labels := map[string]string{}
	for _, pair := range termPattern.FindAllString(text, -1) {
		key, value, found := strings.Cut(strings.ReplaceAll(strings.TrimSuffix(pair, ","), `"`, ""), "=")
		if _, repeated := labels[key]; !found || repeated {
			return nil, refuse(http.StatusBadRequest, `%.100q cannot be a label. Give each key once, as in team=red user="Ann Lee".`, pair)
		}
		labels[key] = value
	}
	return labels, nil
}
