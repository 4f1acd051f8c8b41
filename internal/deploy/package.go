package deploy

import (
	"cmp"
	"context"

	"github.com/sandpit/sandpit/internal/deploy/bucket"
	"github.com/sandpit/sandpit/internal/deploy/bundle"
	"github.com/sandpit/sandpit/internal/deploy/stack"
	"github.com/sandpit/sandpit/internal/deploy/template"
	"github.com/sandpit/sandpit/internal/node/helpers"
)

// PackageOptions says where a package goes, and supplies values that would otherwise be looked up on AWS.
type PackageOptions struct {
	Dir string // absolute
	// Bucket wins over the configuration's.
	Bucket string
	// BaseImageVersion is for the sandboxes that pin none; empty for the newest.
	BaseImageVersion string
	Minify           bool
}

// Offline reports whether packaging makes no AWS call, whatever the service.
func (o PackageOptions) Offline() bool { return o.Bucket != "" && o.BaseImageVersion != "" }

// Package writes the template and zips. It changes nothing on AWS.
func (d *Deployer) Package(ctx context.Context, options PackageOptions) error {
	b, err := d.writeBundle(ctx, options)
	b.Release()
	return err
}

func (d *Deployer) writeBundle(ctx context.Context, options PackageOptions) (b *bundle.Bundle, err error) {
	inputs := bundle.Options{
		Dir: options.Dir, Minify: options.Minify, Note: d.note, Helper: helpers.ForAWS,
		Bucket: cmp.Or(options.Bucket, d.service.Deployment.Bucket.Name), BaseImageVersion: options.BaseImageVersion,
	}
	if inputs.Bucket == "" {
		if inputs.Bucket, err = d.defaultBucket(ctx); err != nil {
			return nil, err
		}
		inputs.SharedBucket = inputs.Bucket != ""
	}
	if inputs.BaseImageVersion == "" && template.NeedsBaseImageVersion(d.service) {
		if inputs.BaseImageVersion, err = d.images.NewestBase(ctx); err != nil {
			return nil, err
		}
	}
	return bundle.Write(ctx, d.service, inputs)
}

// defaultBucket chooses the bucket when none is configured. It returns the shared bucket, which may not exist yet, or "" for
// a bucket in the stack.
func (d *Deployer) defaultBucket(ctx context.Context) (name string, err error) {
	if d.service.Deployment.Bucket.InStack {
		return "", nil
	}
	s, err := d.stack.Describe(ctx)
	if err != nil {
		return "", err
	}
	resources, err := d.stack.Resources(ctx, s)
	if err != nil || bucketInStack(resources) != "" {
		return "", err
	}
	if name, err = bucket.FindShared(ctx, d.settings); err == nil && name == "" {
		return bucket.PlanShared(d.service.Region), nil
	}
	return name, err
}

// bucketInStack returns the name of the stack's own deployment bucket, or "".
func bucketInStack(resources []stack.Resource) string {
	return physicalID(resources, template.BucketID)
}

// deployedBucket returns the bucket that holds the stage's objects, or nil if there is none. s may be nil.
func (d *Deployer) deployedBucket(ctx context.Context, s *stack.Stack, resources []stack.Resource) (store *bucket.Bucket, err error) {
	name := cmp.Or(bucketInStack(resources), s.Output(template.BucketOutput), d.service.Deployment.Bucket.Name)
	if name == "" && !d.service.Deployment.Bucket.InStack {
		name, err = bucket.FindShared(ctx, d.settings)
	}
	if name == "" {
		return nil, err
	}
	return d.bucket(name), nil
}
