package deploy

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"

	"github.com/sandpit/sandpit/internal/deploy/bucket"
	"github.com/sandpit/sandpit/internal/deploy/bundle"
	"github.com/sandpit/sandpit/internal/deploy/stack"
)

// plan holds the wanted state and the deployed state. Making a plan changes nothing on AWS.
type plan struct {
	bundle *bundle.Bundle
	wanted outline
	record bucket.Record

	// bucket is empty if it is to be created with the stack.
	bucket string

	// At most one of these is set. An empty stack must be deleted before the stack is created again.
	stack, emptyStack *stack.Stack

	// These are zero without a stack.
	resources []stack.Resource
	deployed  outline
	history   []bucket.Record
}

// plan returns a plan whose bundle the caller must release.
func (d *Deployer) plan(ctx context.Context, options Options) (_ *plan, err error) {
	p := &plan{}
	defer func() {
		if err != nil {
			p.bundle.Release()
		}
	}()
	if options.Packaged { // a damaged one is refused before any wait
		if p.bundle, err = bundle.Read(ctx, options.Package.Dir, d.service, d.note); err != nil {
			return nil, err
		}
	}
	if err := d.readDeployed(ctx, p); err != nil {
		return nil, err
	}
	if !options.Packaged {
		if p.bundle, err = d.writeBundle(ctx, options.Package); err != nil {
			return nil, err
		}
	}
	if err := d.chooseBucket(ctx, p); err != nil {
		return nil, err
	}
	settings, err := d.settingsDigest()
	p.wanted = parseOutline(p.bundle.Template)
	p.record = bucket.Record{Stack: d.service.StackName, Settings: settings, Resources: p.wanted.logicalIDs()}
	return p, err
}

// readDeployed fills in what is deployed.
func (d *Deployer) readDeployed(ctx context.Context, p *plan) error {
	s, err := d.stack.DescribeWhenIdle(ctx)
	if err != nil || s == nil {
		return err
	}
	if err := d.stack.CheckDeployable(ctx, s); err != nil {
		return err
	}
	if s.IsEmpty() {
		p.emptyStack = s
		return nil
	}
	p.stack = s
	body, err := d.stack.Template(ctx, s)
	if err != nil {
		return err
	}
	p.deployed = parseOutline(body)
	if p.resources, err = d.stack.Resources(ctx, s); err != nil {
		return err
	}
	// Without a history, the deployment is not skipped and every guard applies.
	store, err := d.deployedBucket(ctx, s, p.resources)
	if store != nil {
		p.history, err = store.History(ctx)
	}
	d.warn("the earlier deployments could not be read", err)
	return nil
}

func (d *Deployer) chooseBucket(ctx context.Context, p *plan) error {
	p.bucket = p.bundle.Target.Bucket
	if p.bundle.Target.SharedBucket {
		name, err := bucket.FindShared(ctx, d.settings)
		if name != "" {
			p.renameBucket(name)
		}
		return err
	}
	if p.bucket != "" {
		return nil
	}
	p.bucket = bucketInStack(p.resources)
	if p.bucket == "" && p.stack != nil {
		return d.errNoOwnBucket()
	}
	return nil
}

func (d *Deployer) errNoOwnBucket() error {
	return fmt.Errorf("the stack %s has no deployment bucket of its own, and only a new stack can be given one\n"+
		"Turn enableLegacyDeploymentBucket off, or run `sandpit remove` first", d.service.StackName)
}

// settingsDigest covers what can change a stack while its template stays the same.
func (d *Deployer) settingsDigest() (string, error) {
	s := d.service.Deployment
	text, err := json.Marshal([]any{s.RoleARN, s.StackTags, s.Parameters, s.NotificationARNs, s.StackPolicy, s.Rollback})
	return fmt.Sprintf("%x", sha256.Sum256(text)), err
}

// unchanged reports whether there is nothing to deploy. It compares the stack's own template, so it notices changes by other
// tools.
func (p *plan) unchanged() bool {
	return p.stack != nil && p.stack.Healthy() && p.deployed.equal(p.wanted) &&
		len(p.history) > 0 && p.history[0].Settings == p.record.Settings
}

// renameBucket replaces the packaged name of the shared bucket with its real name. The packaged name is random, so it cannot
// occur in the template by chance.
func (p *plan) renameBucket(name string) {
	p.bundle.Template = bytes.ReplaceAll(p.bundle.Template, []byte(p.bucket), []byte(name))
	p.bucket = name
}
