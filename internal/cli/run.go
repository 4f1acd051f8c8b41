package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/spf13/cobra"

	"github.com/sandpit/sandpit/client"
	"github.com/sandpit/sandpit/internal/aws/arn"
	"github.com/sandpit/sandpit/internal/engine"
)

type runOptions struct {
	target                        targetFlags
	sandbox, image, role, payload string
	idle, lifetime                time.Duration
	noShell                       bool
}

func newRun(a *app) *cobra.Command {
	var options runOptions
	cmd := &cobra.Command{
		Use:   "run --sandbox NAME",
		Short: "Launch a MicroVM, leave it running, and print its id",
		Long: `Run launches a MicroVM, waits until it runs, and prints its id. Other commands
take that id, or its first characters as "sandpit dev" prints them.`,
		Example: `  id=$(sandpit run --sandbox agent --idle 10m)
  sandpit run --endpoint http://127.0.0.1:9100 --image my-image`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return a.run(cmd.Context(), options) },
	}
	flags := cmd.Flags()
	flags.StringVar(&options.sandbox, "sandbox", "", "the sandbox's `name`")
	flags.StringVar(&options.image, "image", "", "an image's `ARN`, or on a sandpit server its name, instead of a sandbox")
	flags.StringVar(&options.role, "role", "", "the execution role's `ARN` (default: the sandbox's own, on AWS)")
	flags.StringVar(&options.payload, "payload", "", "`text` for the run hook")
	flags.DurationVar(&options.idle, "idle", 0, "suspend it after this `time` without traffic, and resume it on the next request")
	flags.DurationVar(&options.lifetime, "max-duration", 0, "terminate it after this `time` (default: the longest allowed, which is 8h unless the server says otherwise)")
	flags.BoolVar(&options.noShell, "no-shell", false, "do not allow a shell in it")
	options.target.register(cmd)
	cmd.MarkFlagsMutuallyExclusive("sandbox", "image")
	return cmd
}

func (o runOptions) check() error {
	switch {
	case o.idle != 0 && (o.idle < time.Minute || o.idle > engine.MaxLifetime):
		return fmt.Errorf("--idle %s: give a time from 1m to 8h", o.idle)
	case o.lifetime != 0 && o.lifetime < time.Second:
		return fmt.Errorf("--max-duration %s: give a time of 1s or more", o.lifetime)
	}
	return nil
}

func (a *app) run(ctx context.Context, options runOptions) error {
	if err := options.check(); err != nil {
		return err
	}
	about, err := a.sandboxOrImage(options.sandbox, options.image)
	if err != nil {
		return err
	}
	t, err := a.locate(ctx, options.target, about)
	if err != nil {
		return err
	}
	launch, err := options.launch(ctx, t)
	if err != nil {
		return err
	}
	vm, err := t.clients[0].Launch(ctx, launch)
	if err != nil {
		return err
	}
	a.warnOfOtherImage(options.image, vm)
	if _, err = fmt.Fprintln(a.Out, vm.ID); err != nil {
		a.terminate(vm) // its id could not be printed
	}
	return err
}

// warnOfOtherImage warns if the MicroVM is not of the image asked for. If dev has one sandbox, any image name launches it.
func (a *app) warnOfOtherImage(image string, vm *client.MicroVM) {
	if asked, got := arn.ImageName(image), arn.ImageName(vm.ImageARN); asked != "local" && !strings.Contains(got, asked) {
		a.note("Warning: no image here is named %s, so this MicroVM is of %s", asked, got)
	}
}

func (o runOptions) launch(ctx context.Context, t *target) (client.Launch, error) {
	launch := client.Launch{Image: o.image, Role: o.role, Payload: o.payload, Idle: o.idle, MaxDuration: o.lifetime, Shell: !o.noShell}
	switch {
	case o.image == "":
		input, err := t.launchInput(ctx)
		if err != nil {
			return launch, err
		}
		launch.Image, launch.EgressConnectors = aws.ToString(input.ImageIdentifier), input.EgressNetworkConnectors
		launch.Role = cmp.Or(o.role, aws.ToString(input.ExecutionRoleArn))
	case strings.HasPrefix(o.image, "arn:"):
	case t.settings == nil:
		launch.Image = arn.Image(t.region, o.image)
	default:
		return launch, errors.New("--image: AWS takes only an image's whole ARN")
	}
	return launch, nil
}
