package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"regexp"
	"sync"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/spf13/cobra"

	"github.com/sandpit/sandpit/internal/aws/account"
	"github.com/sandpit/sandpit/internal/config"
	"github.com/sandpit/sandpit/internal/deploy"
	"github.com/sandpit/sandpit/internal/deploy/bundle"
)

// packageFlags are shared by package and deploy.
type packageFlags struct {
	deploy.PackageOptions
	bucketInStack, acceptUnenforced bool
}

func (f *packageFlags) register(cmd *cobra.Command, dirUsage string) {
	flags := cmd.Flags()
	flags.StringVarP(&f.Dir, "package", "p", "", dirUsage)
	flags.StringVar(&f.Bucket, "bucket", "", "the deployment bucket's `name` (default provider.deploymentBucket, or the one found on AWS)")
	flags.StringVar(&f.BaseImageVersion, "base-image-version", "", "the base image's `version`, for sandboxes that pin none (default the newest)")
	flags.BoolVar(&f.Minify, "minify-template", false, "write the template without indentation")
	flags.BoolVar(&f.bucketInStack, "enable-legacy-deployment-bucket", false, "make the deployment bucket a resource of the stack")
	flags.BoolVar(&f.acceptUnenforced, "accept-unenforced-egress", false, "send sandboxes to AWS without their egress rules and secrets")
	cmd.MarkFlagsMutuallyExclusive("bucket", "enable-legacy-deployment-bucket")
}

var (
	bucketName  = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^[a-z0-9][a-z0-9.-]{1,61}[a-z0-9]$`) })
	baseVersion = regexp.MustCompile(`^\d+(\.\d+)*$`)
)

// load reads the configuration, applies the flags to it, and makes Dir absolute.
func (f *packageFlags) load(a *app, options config.Options) (*config.Service, error) {
	if f.Bucket != "" && !bucketName().MatchString(f.Bucket) {
		return nil, fmt.Errorf("--bucket %q is not a bucket's name, such as my-deployments", f.Bucket)
	}
	if f.BaseImageVersion != "" && !baseVersion.MatchString(f.BaseImageVersion) {
		return nil, fmt.Errorf("--base-image-version %q is not a version, such as 3", f.BaseImageVersion)
	}
	service, err := config.Load(options)
	if err != nil {
		return nil, err
	}
	a.noteWarnings(service.Warnings)
	if err := errors.Join(bundle.Check(service), a.checkUnenforcedEgress(service, f.acceptUnenforced)); err != nil {
		return nil, err
	}
	a.warnOfSetuid(service)
	a.warnOfLogGroups(service)
	if f.bucketInStack {
		service.Deployment.Bucket.InStack = true
	}
	f.Dir, err = filepath.Abs(cmp.Or(f.Dir, service.PackageDir, filepath.Join(service.Dir, bundle.DefaultDir)))
	return service, err
}

func (a *app) noteWarnings(warnings []config.Problem) {
	for _, warning := range warnings {
		a.note("Warning: %s", warning)
	}
}

func newPackage(a *app) *cobra.Command {
	var flags packageFlags
	cmd := &cobra.Command{
		Use:   "package",
		Short: "Write the CloudFormation template and the sandboxes' zips",
		Long: `Package writes what "sandpit deploy --package" deploys. It changes nothing on AWS,
and with both --bucket and --base-image-version it makes no AWS call.`,
		Example: `  sandpit package --stage prod --package build/prod
  sandpit package --bucket my-deployments --base-image-version 3`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return a.packageService(cmd.Context(), flags) },
	}
	flags.register(cmd, "the `directory` to write to (default package.path, or .serverless)")
	return cmd
}

func (a *app) packageService(ctx context.Context, flags packageFlags) error {
	started := time.Now()
	options := a.config
	if flags.Offline() {
		options.AWS = account.NoVariables(errors.New("with both --bucket and --base-image-version, AWS is not asked; leave out one of them"))
	}
	service, err := flags.load(a, options)
	if err != nil {
		return err
	}
	var settings aws.Config
	if !flags.Offline() {
		if settings, err = a.awsSettings(ctx, service); err != nil {
			return err
		}
	}
	a.note(`Packaging "%s" for stage "%s" (%s)`, service.Name, service.Stage, service.Region)
	if err := deploy.New(settings, service, a.note).Package(ctx, flags.PackageOptions); err != nil {
		return err
	}
	a.note("✔ Service packaged %s", elapsed(started))
	return nil
}

// elapsed formats the time that a command took, for its last line.
func elapsed(started time.Time) string { return fmt.Sprintf("(%ds)", time.Since(started)/time.Second) }
