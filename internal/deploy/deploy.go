// Package deploy packages a service, and deploys, describes, prunes and removes
// it on AWS. Stacks and buckets are laid out as Serverless Framework's are, so
// either tool can take over from the other.
//
// It has been tested against stand-ins for AWS only.
package deploy

import (
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"runtime"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/docker/go-units"

	"github.com/sandpit/sandpit/internal/aws/account"
	"github.com/sandpit/sandpit/internal/config"
	"github.com/sandpit/sandpit/internal/deploy/bucket"
	"github.com/sandpit/sandpit/internal/deploy/bundle"
	"github.com/sandpit/sandpit/internal/deploy/images"
	"github.com/sandpit/sandpit/internal/deploy/stack"
	"github.com/sandpit/sandpit/internal/deploy/template"
)

// Deployer acts on one stage of a service.
type Deployer struct {
	service  *config.Service
	settings aws.Config
	stack    *stack.Client
	images   *images.Client
	note     func(format string, args ...any)
}

// New returns a Deployer, and does not call AWS. Progress and warnings go to note, which must make AWS's text safe to show.
func New(settings aws.Config, service *config.Service, note func(format string, args ...any)) *Deployer {
	return &Deployer{service, settings, stack.New(settings, service, note), images.New(settings), note}
}

// Options says what to deploy, and which checks to waive.
type Options struct {
	Package PackageOptions
	// Packaged deploys what is in Package.Dir, instead of packaging again.
	Packaged bool
	// Force updates the stack even if nothing seems to have changed, or it is another stage's.
	Force bool
	// AllowDelete holds the logical ids of resources that a takeover may delete.
	AllowDelete []string
}

// Deploy creates or updates the stack, and reports whether there was anything to change.
func (d *Deployer) Deploy(ctx context.Context, options Options) (changed bool, err error) {
	p, err := d.plan(ctx, options)
	if err != nil {
		return false, err
	}
	defer p.bundle.Release()
	if err := d.guard(p, options); err != nil {
		return false, err
	}
	d.noteArchitectures()
	if p.unchanged() && !options.Force {
		return false, nil
	}

	if p.emptyStack != nil {
		d.note("Deleting the stack %s, which was left in %s with no resources", d.service.StackName, p.emptyStack.StackStatus)
		if err := d.stack.Delete(ctx, p.emptyStack); err != nil {
			return false, err
		}
	}
	store, err := d.prepareBucket(ctx, p)
	if err != nil {
		return false, err
	}
	if err := d.uploadZips(ctx, store, p.bundle); err != nil {
		return false, err
	}
	p.bundle.Release() // the rest is slow, and needs none of its files
	if changed, err = d.apply(ctx, store, p); err != nil {
		return false, err
	}
	if err := d.stack.SetPolicy(ctx); err != nil {
		return false, fmt.Errorf("the stack is deployed, but its policy was not set: %w\n`sandpit deploy --force` tries again", err)
	}
	d.cleanUp(ctx, store, p.bundle.Template)
	return changed, nil
}

// noteArchitectures warns of code that has only been tried on another processor.
func (d *Deployer) noteArchitectures() {
	local := config.X8664
	if runtime.GOARCH == "arm64" {
		local = config.ARM64
	}
	for _, sandbox := range d.service.Sandboxes {
		if !sandbox.InS3() && sandbox.Architecture != local {
			d.note("Note: sandbox %s is built for %s on AWS, but `sandpit dev` runs it as %s here. To match, set its `architecture: %[3]s`.",
				sandbox.Name, sandbox.Architecture, local)
		}
	}
}

// prepareBucket creates the plan's bucket if necessary, and updates the plan to match.
func (d *Deployer) prepareBucket(ctx context.Context, p *plan) (*bucket.Bucket, error) {
	if p.bucket == "" {
		d.note("Creating the stack with its deployment bucket")
		first, err := template.BuildBucketOnly(d.service)
		if err != nil {
			return nil, err
		}
		if p.stack, err = d.stack.Bootstrap(ctx, first.JSON(true)); err != nil {
			return nil, err
		}
		return d.bucket(p.stack.Output(template.BucketOutput)), nil
	}
	if !p.bundle.Target.SharedBucket {
		store := d.bucket(p.bucket)
		return store, store.Check(ctx)
	}
	name, err := bucket.EnsureShared(ctx, d.settings, p.bucket)
	if err != nil {
		return nil, err
	}
	p.renameBucket(name)
	return d.bucket(name), nil
}

func (d *Deployer) bucket(name string) *bucket.Bucket { return bucket.New(d.settings, d.service, name) }

func (d *Deployer) uploadZips(ctx context.Context, store *bucket.Bucket, b *bundle.Bundle) error {
	present, err := store.List(ctx)
	if err != nil {
		return err
	}
	for _, zip := range b.Zips {
		if _, ok := present[zip.Key]; ok {
			d.note("Sandbox %s is already uploaded", zip.Name)
		} else if err := d.uploadZip(ctx, store, b, zip, "sandbox "+zip.Name); err != nil {
			return err
		}
	}
	for _, zip := range b.FunctionZips {
		if _, ok := present[zip.Key]; ok {
			d.note("Function code %s is already uploaded", zip.Name)
		} else if err := d.uploadZip(ctx, store, b, zip, "function code "+zip.Name); err != nil {
			return err
		}
	}
	return nil
}

func (d *Deployer) uploadZip(ctx context.Context, store *bucket.Bucket, b *bundle.Bundle, zip bundle.Zip, what string) error {
	sum, err := hex.DecodeString(zip.Hash)
	if err != nil {
		return err
	}
	file, err := b.Open(zip.File)
	if err != nil {
		return err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return err
	}
	d.note("Uploading %s (%s)", what, units.HumanSizeWithPrecision(float64(info.Size()), 3))
	return store.Put(ctx, zip.Key, "application/zip", file, sum)
}

func (d *Deployer) apply(ctx context.Context, store *bucket.Bucket, p *plan) (changed bool, err error) {
	folder, err := store.AddFolder(ctx, p.bundle.Template, p.record)
	if err != nil {
		return false, err
	}
	builds := d.newBuildWatch()
	operation, err := d.stack.Start(ctx, p.stack, stack.Template{URL: folder.TemplateURL, HasTransform: p.wanted.hasTransform()}, builds.observe)
	if err != nil {
		// If the folder stayed, the next deploy would take its settings as applied.
		d.discardFolder(ctx, store, folder)
		if errors.Is(err, stack.ErrNoChanges) {
			return false, nil
		}
		return false, err
	}
	_, err = operation.Wait(ctx)
	if failed, ok := errors.AsType[*stack.FailedError](err); ok {
		return false, fmt.Errorf("%w%s%s", err, builds.explain(failed), explainConnector(failed.Cause))
	}
	return true, err
}

// explainConnector returns a line of advice, after a newline, if a connector's role was refused by EC2.
func explainConnector(cause stack.Event) string {
	if cause.Type != template.TypeConnector || !strings.Contains(cause.Reason, "ConnectorOperatorRole permissions") {
		return ""
	}
	return "\nIf another account shares a subnet or security group with yours, write its ARN in `vpc` in place of its id"
}

func (d *Deployer) discardFolder(ctx context.Context, store *bucket.Bucket, folder bucket.Folder) {
	ctx, cancel := account.CleanupContext(ctx)
	defer cancel()
	d.warn("an unused template was not deleted", store.DeleteFolder(ctx, folder))
}

// cleanUp deletes old folders, zips and versions. Its failures are only warnings, since the deployment has succeeded.
func (d *Deployer) cleanUp(ctx context.Context, store *bucket.Bucket, deployed []byte) {
	d.warn("old deployment folders were not deleted", store.SweepFolders(ctx))
	d.warn("old zips were not deleted", d.sweepZips(ctx, store, deployed, false))
	if prune := d.service.Prune; prune.Automatic {
		d.warn("old image versions were not pruned", d.Prune(ctx, PruneOptions{Keep: prune.Number}))
	}
}

func (d *Deployer) warn(what string, err error) {
	if err != nil {
		d.note("Warning: %s: %s", what, account.Explain(err))
	}
}
