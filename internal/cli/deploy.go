package cli

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/sandpit/sandpit/internal/config"
	"github.com/sandpit/sandpit/internal/deploy"
)

type deployOptions struct {
	packageFlags
	endpoint               string
	allowDelete            []string
	force, dryRun, verbose bool
}

func newDeploy(a *app) *cobra.Command {
	var options deployOptions
	cmd := &cobra.Command{
		Use:   "deploy",
		Short: "Create or update the service on AWS, or on a sandpit server",
		Example: `  sandpit deploy --stage prod --dry-run
  sandpit deploy --stage prod --package build/prod
  sandpit deploy --endpoint https://sandpit.example.com`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return a.deploy(cmd.Context(), options) },
	}
	options.register(cmd, "deploy the package in this `directory`, instead of making one (default package.path)")
	flags := cmd.Flags()
	flags.BoolVar(&options.force, "force", false, "update the stack even if nothing seems to have changed, or it is another stage's")
	flags.BoolVar(&options.dryRun, "dry-run", false, "print what would change, and apply nothing")
	flags.StringSliceVar(&options.allowDelete, "allow-delete", nil, "the logical `ids` of another tool's resources that may be deleted")
	flags.BoolVar(&options.verbose, "verbose", false, "show the stack's outputs too")
	registerEndpoint(cmd, &options.endpoint, "package", "bucket", "base-image-version", "enable-legacy-deployment-bucket", "allow-delete")
	ignoreFlags(cmd, "conceal", "aws-s3-accelerate")
	return cmd
}

// ignoreFlags accepts Serverless Framework's flags that have no effect here.
func ignoreFlags(cmd *cobra.Command, names ...string) {
	for _, name := range names {
		cmd.Flags().Bool(name, false, "")
		cmd.Flags().Lookup(name).Hidden = true
	}
}

func (a *app) deploy(ctx context.Context, options deployOptions) error {
	if options.endpoint != "" {
		return a.deployToServer(ctx, options)
	}
	started := time.Now()
	packaged, loading := options.Dir != "", a.config
	loading.SkipArtifactCheck = packaged
	service, err := options.load(a, loading)
	if err != nil {
		return err
	}
	deployer, err := a.deployer(ctx, service)
	if err != nil {
		return err
	}
	request := deploy.Options{
		Package: options.PackageOptions, Packaged: packaged || service.PackageDir != "",
		Force: options.force, AllowDelete: options.allowDelete,
	}
	if request.Packaged {
		if options.Bucket != "" || options.BaseImageVersion != "" {
			return fmt.Errorf("the package in %s already has its bucket and base image\nGive --bucket and --base-image-version to `sandpit package` instead", options.Dir)
		}
		a.note("Using the package in %s as it is", options.Dir)
	}
	if options.dryRun {
		a.note(`Previewing "%s" in stage "%s" (%s)`, service.Name, service.Stage, service.Region)
		return a.preview(ctx, deployer, request, started)
	}

	a.note(`Deploying "%s" to stage "%s" (%s)`, service.Name, service.Stage, service.Region)
	switch changed, err := deployer.Deploy(ctx, request); {
	case err != nil:
		return err
	case changed:
		a.note("✔ Service deployed to stack %s %s", service.StackName, elapsed(started))
	default:
		a.note("No changes to deploy. Deployment skipped. %s", elapsed(started))
	}
	info, err := deployer.Info(ctx)
	if err != nil {
		return fmt.Errorf("the service is deployed, but could not be described: %w", err)
	}
	a.noteDeployed(info, options.verbose)
	return nil
}

func (a *app) preview(ctx context.Context, deployer *deploy.Deployer, request deploy.Options, started time.Time) error {
	changes, err := deployer.Preview(ctx, request)
	var rows []string
	for _, change := range changes {
		row := change.Action + "\t" + change.LogicalID + "\t" + change.Type
		switch change.Replacement {
		case "True":
			row += " (replaced)"
		case "Conditional":
			row += " (may be replaced)"
		}
		rows = append(rows, row)
	}
	return a.printPreview("resource", rows, started, err)
}

// printPreview ends a dry run. The changes are printed even if err would stop the deployment.
func (a *app) printPreview(noun string, changes []string, started time.Time, err error) error {
	if err := cmp.Or(a.printTable(changes), err); err != nil {
		return err
	}
	if len(changes) == 0 {
		a.note("No %s would change.", noun)
	}
	a.note("✔ Dry run: nothing was applied %s", elapsed(started))
	return nil
}

func (a *app) deployer(ctx context.Context, service *config.Service) (*deploy.Deployer, error) {
	settings, err := a.awsSettings(ctx, service)
	if err != nil {
		return nil, err
	}
	return deploy.New(settings, service, a.note), nil
}

// deployedService is for commands that act on what is deployed, and so need neither artifacts nor the sandboxes' variables.
func (a *app) deployedService(ctx context.Context) (*config.Service, *deploy.Deployer, error) {
	options := a.config
	options.SkipArtifactCheck, options.Only = true, []string{""}
	service, err := config.Load(options)
	if err != nil {
		return nil, nil, err
	}
	deployer, err := a.deployer(ctx, service)
	return service, deployer, err
}
