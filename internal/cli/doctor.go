package cli

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/sandpit/sandpit/internal/cli/doctor"
	"github.com/sandpit/sandpit/internal/util/termtext"
)

func newDoctor(a *app) *cobra.Command {
	var asJSON, onAWS bool
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Check that this machine, or an AWS account, has what sandpit needs, and say how to fix problems",
		Long: `Doctor tries user namespaces, AppArmor's limit on them, id ranges, cgroups, disk
space, KVM and AWS credentials. With each runtime it also builds a tiny image,
launches a MicroVM and sends it a request. It prints the command that fixes each
problem, and runs none of them. It fails only if no runtime works.

With --aws it checks instead what a deploy needs: credentials, region, base image,
stack, bucket and permissions. It changes nothing, names each missing action, and
fails only if a deploy could not work.`,
		Example: `  sandpit doctor
  sandpit doctor --json | jq -r '.runtimes[]'
  sandpit doctor --aws --stage prod`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if onAWS {
				return a.doctorAWS(cmd.Context(), asJSON)
			}
			return a.doctor(cmd.Context(), asJSON)
		},
	}
	cmd.Flags().BoolVar(&onAWS, "aws", false, "check the AWS account instead of this machine")
	cmd.Flags().BoolVar(&asJSON, "json", false, "print a JSON object")
	return cmd
}

func (a *app) doctor(ctx context.Context, asJSON bool) error {
	options := doctor.Options{Region: a.config.Region, Profile: a.config.Profile, Found: a.printFinding}
	if asJSON {
		options.Found = func(doctor.Finding) {}
	}
	report, err := doctor.Run(ctx, options)
	if err == nil && asJSON {
		err = a.printJSON(report)
	}
	switch {
	case err != nil:
		return err
	case len(report.Runtimes) == 0:
		return errors.New("no runtime works, so this machine cannot run guests; `sandpit deploy` needs none")
	case !asJSON:
		a.note("\nThis machine can run guests: sandpit dev --runtime %s", report.Runtimes[0])
	}
	return nil
}

func (a *app) printFinding(finding doctor.Finding) {
	const indent = "\n                           "
	text := finding.Detail
	if finding.Fix != "" {
		text += "\n→ " + finding.Fix
	}
	fmt.Fprintf(a.Out, "%-9s%-18s%s\n", finding.Status, finding.Name, strings.ReplaceAll(termtext.Clean(text), "\n", indent))
}
