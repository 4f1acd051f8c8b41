package dashboard

import (
	"cmp"
	"context"
	"net/http"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/lambdamicrovms"
	"github.com/aws/aws-sdk-go-v2/service/lambdamicrovms/types"

	"github.com/sandpit/sandpit/internal/aws/arn"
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
	image, _ := arn.Parse(in.ImageARN) // the API refuses a bad one
	region := cmp.Or(image.Region, d.options.Region)
	longest := int32(engine.MaxLifetime.Seconds())
	lifetime := cmp.Or(in.LifetimeSeconds, longest)
	input := &lambdamicrovms.RunMicrovmInput{
		ImageIdentifier:          &in.ImageARN,
		ImageVersion:             optional(in.Version),
		RunHookPayload:           optional(in.Payload),
		ExecutionRoleArn:         optional(in.Role),
		MaximumDurationInSeconds: &lifetime,
		IngressNetworkConnectors: []string{arn.ManagedConnector(region, arn.HTTPIngress), arn.ManagedConnector(region, arn.ShellIngress)},
	}
	if in.IdleSeconds != 0 {
		input.IdlePolicy = &types.IdlePolicy{
			MaxIdleDurationSeconds: &in.IdleSeconds, SuspendedDurationSeconds: new(min(lifetime, longest)), AutoResumeEnabled: new(true),
		}
	}
	output, err := d.client(v, r, region).RunMicrovm(r.Context(), input)
	if err != nil {
		return nil, err
	}
	return launched{aws.ToString(output.MicrovmId)}, nil
}

func optional(text string) *string {
	if text == "" {
		return nil
	}
	return &text
}

type change func(ctx context.Context, api *lambdamicrovms.Client, id *string) error

func suspend(ctx context.Context, api *lambdamicrovms.Client, id *string) error {
	_, err := api.SuspendMicrovm(ctx, &lambdamicrovms.SuspendMicrovmInput{MicrovmIdentifier: id})
	return err
}

func resume(ctx context.Context, api *lambdamicrovms.Client, id *string) error {
	_, err := api.ResumeMicrovm(ctx, &lambdamicrovms.ResumeMicrovmInput{MicrovmIdentifier: id})
	return err
}

func terminate(ctx context.Context, api *lambdamicrovms.Client, id *string) error {
	_, err := api.TerminateMicrovm(ctx, &lambdamicrovms.TerminateMicrovmInput{MicrovmIdentifier: id})
	return err
}

func (d *Dashboard) changing(apply change) func(viewer, *http.Request) (any, error) {
	return func(v viewer, r *http.Request) (any, error) {
		id := r.PathValue("id")
		return struct{}{}, apply(r.Context(), d.client(v, r, d.regionOf(id)), &id)
	}
}

// regionOf leaves it to the API to refuse, and to audit, a call about a MicroVM that is unknown or another's.
func (d *Dashboard) regionOf(id string) string {
	if vm := d.options.Platform.Engine.Get(id); vm != nil {
		return vm.Region
	}
	return d.options.Region
}
