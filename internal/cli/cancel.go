package cli

import (
	"context"
	"errors"
	"strings"

	"github.com/spf13/cobra"

	"github.com/sandpit/sandpit/internal/aws/arn"
)

type cancelOptions struct {
	endpoint, sandbox, image string
}

func newCancel(a *app) *cobra.Command {
	var options cancelOptions
	cmd := &cobra.Command{
		Use:   "cancel --endpoint URL",
		Short: "Cancel builds on a sandpit server",
		Long: `Cancel ends the builds of this service's stage, waiting or running. Each version
ends FAILED, and its image can be deployed again at once. Any earlier version
stays the live one. AWS cannot cancel a build.`,
		Example: `  sandpit cancel --endpoint https://sandpit.example.com:9100
  sandpit cancel --endpoint http://127.0.0.1:9100 --image my-image`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return a.cancel(cmd.Context(), options) },
	}
	flags := cmd.Flags()
	flags.StringVar(&options.sandbox, "sandbox", "", "end only the build of the sandbox of this `name`")
	flags.StringVar(&options.image, "image", "", "an image's `name` or ARN, instead of a service")
	registerEndpoint(cmd, &options.endpoint)
	cmd.MarkFlagsOneRequired("endpoint")
	cmd.MarkFlagsMutuallyExclusive("sandbox", "image")
	return cmd
}

func (a *app) cancel(ctx context.Context, options cancelOptions) error {
	about, err := a.findSubject(options.sandbox)
	if err == nil && about.service == nil && options.image == "" {
		err = errors.New("--image is required where there is no serverless.yml")
	}
	if err != nil {
		return err
	}
	server, err := a.server(ctx, about.service, options.endpoint)
	if err != nil {
		return err
	}
	var imageARNs []string
	switch {
	case strings.HasPrefix(options.image, "arn:"):
		imageARNs = []string{options.image}
	case options.image != "":
		imageARNs = []string{arn.Image(server.Region(), options.image)}
	case about.sandbox != nil:
		imageARNs = []string{arn.Image(server.Region(), about.sandbox.ImageName)}
	default:
		deployed, err := server.Stage(about.service, a.note).Deployed(ctx)
		if err != nil {
			return err
		}
		for _, image := range deployed {
			imageARNs = append(imageARNs, image.ARN)
		}
	}

	for _, imageARN := range imageARNs {
		version, err := server.CancelBuild(ctx, imageARN)
		if err != nil {
			return err
		}
		image, _ := arn.Parse(imageARN) // the server has accepted it
		if version == "" {
			a.note("%s has no build under way", image.Name)
		} else {
			a.note("Cancelled the build of version %s of %s", version, image.Name)
		}
	}
	return nil
}
