package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/sandpit/sandpit/internal/deploy"
)

type infoOptions struct {
	endpoint      string
	json, verbose bool
}

func newInfo(a *app) *cobra.Command {
	var options infoOptions
	cmd := &cobra.Command{
		Use:     "info",
		Short:   "Describe the service as it is deployed on AWS, or on a sandpit server",
		Example: `  sandpit info --stage prod --json | jq -r '.info.sandboxes[].imageArn'`,
		Args:    cobra.NoArgs,
		RunE:    func(cmd *cobra.Command, _ []string) error { return a.info(cmd.Context(), options) },
	}
	cmd.Flags().BoolVar(&options.json, "json", false, "print JSON to stdout")
	cmd.Flags().BoolVar(&options.verbose, "verbose", false, "show the stack's outputs too")
	registerEndpoint(cmd, &options.endpoint)
	ignoreFlags(cmd, "conceal")
	return cmd
}

func (a *app) info(ctx context.Context, options infoOptions) error {
	if options.endpoint != "" {
		return a.infoFromServer(ctx, options)
	}
	_, deployer, err := a.deployedService(ctx)
	if err != nil {
		return err
	}
	info, err := deployer.Info(ctx)
	if err != nil {
		return err
	}
	if options.json {
		return a.printJSON(info)
	}
	// The text goes to stderr, where scripts written for Serverless Framework look for it.
	summary := info.Summary
	a.note("service: %s\nstage: %s\nregion: %s\nstack: %s", summary.Service, summary.Stage, summary.Region, summary.Stack)
	a.noteDeployed(info, options.verbose)
	return nil
}

// noteDeployed is how both info and deploy end.
func (a *app) noteDeployed(info *deploy.Info, withOutputs bool) {
	for _, line := range info.Summary.FunctionLines() {
		a.note("%s", line)
	}
	if withOutputs {
		a.note("Stack Outputs:")
		for _, output := range info.Outputs {
			a.note("  %s: %s", output.OutputKey, output.OutputValue)
		}
	}
	if len(info.Summary.Sandboxes) > 0 {
		a.note("sandboxes:")
	}
	for _, sandbox := range info.Summary.Sandboxes {
		a.note("  %s: %s", sandbox.Name, sandbox.ImageName)
	}
	if info.Summary.Dashboard != "" {
		a.note("dashboard: %s", info.Summary.Dashboard)
	}
}
