package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/spf13/cobra"

	"github.com/sandpit/sandpit/client"
	"github.com/sandpit/sandpit/internal/api/wire"
	"github.com/sandpit/sandpit/internal/config"
	"github.com/sandpit/sandpit/internal/deploy"
	"github.com/sandpit/sandpit/internal/deploy/selfhosted"
)

// endpointValue refuses an empty URL, as from an unset variable, which would otherwise mean AWS.
type endpointValue struct{ url *string }

func (v endpointValue) Set(url string) error {
	*v.url = url
	if url == "" {
		return errors.New("give a URL such as https://sandpit.example.com")
	}
	return nil
}

func (v endpointValue) String() string { return *v.url }
func (v endpointValue) Type() string   { return "string" }

// registerEndpoint adds --endpoint, which rules out the flags in awsOnly.
func registerEndpoint(cmd *cobra.Command, url *string, awsOnly ...string) {
	cmd.Flags().Var(endpointValue{url}, "endpoint", "act on the sandpit server at this `URL`")
	for _, name := range awsOnly {
		cmd.MarkFlagsMutuallyExclusive("endpoint", name)
	}
}

// serverSettings returns the AWS settings for a sandpit server. It ignores provider.profile, which holds a key for AWS.
func (a *app) serverSettings(ctx context.Context, service *config.Service) (aws.Config, error) {
	if service != nil && a.config.Profile == "" {
		withoutProfile := *service
		withoutProfile.Profile, service = "", &withoutProfile
	}
	settings, err := a.awsSettings(ctx, service)
	if cmp.Or(os.Getenv("AWS_ACCESS_KEY_ID"), os.Getenv("AWS_PROFILE"), a.config.Profile) == "" {
		settings.Credentials = credentials.NewStaticCredentialsProvider("sandpit", "sandpit", "") // signed, to name the region
	}
	return settings, err
}

func (a *app) server(ctx context.Context, service *config.Service, endpoint string) (*selfhosted.Server, error) {
	settings, err := a.serverSettings(ctx, service)
	if err != nil {
		return nil, err
	}
	return selfhosted.New(settings, endpoint)
}

func (a *app) serverTarget(ctx context.Context, about subject, endpoint string) (*target, error) {
	server, err := a.server(ctx, about.service, endpoint)
	if err != nil {
		return nil, err
	}
	return &target{subject: about, clients: []*client.Client{server.MicroVMs}, region: server.Region(), server: server}, nil
}

// deployedStage is [app.deployedService] for a sandpit server.
func (a *app) deployedStage(ctx context.Context, endpoint string) (*config.Service, *selfhosted.Stage, error) {
	about, err := a.loadSubject("", "")
	if err != nil {
		return nil, nil, err
	}
	server, err := a.server(ctx, about.service, endpoint)
	if err != nil {
		return nil, nil, err
	}
	return about.service, server.Stage(about.service, a.note), nil
}

// deployment is a stage, wherever it is.
type deployment interface {
	Remove(ctx context.Context, terminate bool) error
	Prune(context.Context, deploy.PruneOptions) error
}

// deployedAt returns the stage on the server at endpoint, or on AWS if endpoint is empty.
func (a *app) deployedAt(ctx context.Context, endpoint string) (*config.Service, deployment, error) {
	if endpoint == "" {
		return a.deployedService(ctx)
	}
	return a.deployedStage(ctx, endpoint)
}

func (a *app) deployToServer(ctx context.Context, options deployOptions) error {
	started := time.Now()
	service, err := config.Load(a.config)
	if err != nil {
		return err
	}
	a.noteWarnings(service.Warnings)
	server, err := a.server(ctx, service, options.endpoint)
	if err != nil {
		return err
	}
	stage, verb := server.Stage(service, a.note), "Deploying"
	if options.dryRun {
		verb = "Previewing"
	}
	a.note(`%s "%s" in stage "%s" (%s) at %s`, verb, service.Name, service.Stage, service.Region, server.URL)
	changes, err := stage.Plan(ctx, options.force)
	if err != nil {
		return err
	}
	if options.dryRun {
		var rows []string
		for _, change := range changes {
			rows = append(rows, fmt.Sprintf("%s\t%s\t%s", change.Action, change.Sandbox, change.ImageName))
		}
		return a.printPreview("image", rows, started, nil)
	}
	if err := stage.Apply(ctx, changes); err != nil {
		return err
	}
	if len(changes) == 0 {
		a.note("No changes to deploy. Deployment skipped. %s", elapsed(started))
	} else {
		a.note("✔ Service deployed to %s %s", server.URL, elapsed(started))
	}
	images, err := stage.Images(ctx)
	a.noteImages(images)
	return err
}

// serverInfo has the same JSON keys as [deploy.Info], where they apply.
type serverInfo struct {
	Summary serverSummary `json:"info"`
}

type serverSummary struct {
	Service   string       `json:"service"`
	Stage     string       `json:"stage"`
	Region    string       `json:"region"`
	Endpoint  string       `json:"endpoint"`
	Sandboxes []wire.Image `json:"sandboxes"`
}

func (a *app) infoFromServer(ctx context.Context, options infoOptions) error {
	service, stage, err := a.deployedStage(ctx, options.endpoint)
	if err != nil {
		return err
	}
	images, err := stage.Deployed(ctx)
	if err != nil {
		return err
	}
	if options.json {
		return a.printJSON(serverInfo{serverSummary{service.Name, service.Stage, service.Region, stage.URL.String(), images}})
	}
	a.note("service: %s\nstage: %s\nregion: %s\nendpoint: %s", service.Name, service.Stage, service.Region, stage.URL)
	a.noteImages(images)
	return nil
}

func (a *app) noteImages(images []wire.Image) {
	if len(images) > 0 {
		a.note("sandboxes:")
	}
	for _, image := range images {
		a.note("  %s: %s (version %s)", image.Sandbox, image.Name, cmp.Or(image.Version, "none"))
	}
}
