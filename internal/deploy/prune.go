package deploy

import (
	"context"
	"fmt"

	"github.com/sandpit/sandpit/client"
	"github.com/sandpit/sandpit/internal/deploy/bucket"
	"github.com/sandpit/sandpit/internal/deploy/images"
)

type PruneOptions struct {
	// Keep is how many successful versions stay beside the live one.
	Keep int
	// Sandbox is empty for all.
	Sandbox string
	// IncludeArtifacts also deletes the zips that no deployment refers to.
	IncludeArtifacts bool
	DryRun           bool
}

// Prune deletes old image versions, and waits until they are gone.
func (d *Deployer) Prune(ctx context.Context, options PruneOptions) error {
	if options.Sandbox != "" {
		if _, err := d.service.Sandbox(options.Sandbox); err != nil {
			return err
		}
	}
	s, resources, err := d.deployedStack(ctx)
	if err != nil {
		return err
	}
	if err := d.checkOwner(s); err != nil {
		return err
	}
	api, err := client.New(d.settings, "")
	if err != nil {
		return err
	}
	for i := range d.service.Sandboxes {
		sandbox := &d.service.Sandboxes[i]
		switch image := imageARN(s, resources, sandbox); {
		case options.Sandbox != "" && options.Sandbox != sandbox.Name:
		case image == "":
			d.note("Skipping sandbox %s, which is not deployed", sandbox.Name)
		default:
			if err := PruneImage(ctx, api, d.images, sandbox.Name, image, options, d.note); err != nil {
				return fmt.Errorf("pruning sandbox %s: %w", sandbox.Name, err)
			}
		}
	}
	if !options.IncludeArtifacts {
		return nil
	}
	store, err := d.deployedBucket(ctx, s, resources)
	if store == nil {
		return err
	}
	deployed, err := d.stack.Template(ctx, s)
	if err != nil {
		return err
	}
	return d.sweepZips(ctx, store, deployed, options.DryRun)
}

// PruneImage deletes the old versions of one sandbox's image, on AWS or on a sandpit server.
func PruneImage(ctx context.Context, api *client.Client, imageAPI *images.Client, sandbox, image string,
	options PruneOptions, note func(string, ...any)) error {
	microVMs, err := api.List(ctx, image)
	if err != nil {
		return err
	}
	versions, err := imageAPI.PrunableVersions(ctx, image, options.Keep, microVMs)
	if err != nil {
		return err
	}
	if len(versions) == 0 {
		note("Sandbox %s has no versions to prune", sandbox)
	}
	for _, version := range versions {
		note("%s version %s of sandbox %s", deleting(options.DryRun), version, sandbox)
		if options.DryRun {
			continue
		}
		if err := imageAPI.DeleteVersion(ctx, image, version); err != nil {
			return fmt.Errorf("version %s: %w", version, err)
		}
	}
	return nil
}

func (d *Deployer) sweepZips(ctx context.Context, store *bucket.Bucket, deployed []byte, dryRun bool) error {
	keys, err := store.UnusedZips(ctx, deployed)
	for _, key := range keys {
		d.note("%s s3://%s/%s", deleting(dryRun), store.Name, key)
	}
	if err != nil || dryRun {
		return err
	}
	return store.Delete(ctx, keys)
}

func deleting(dryRun bool) string {
	if dryRun {
		return "Would delete"
	}
	return "Deleting"
}
