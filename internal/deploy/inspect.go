package deploy

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/sandpit/sandpit/internal/deploy/bucket"
	"github.com/sandpit/sandpit/internal/deploy/stack"
)

// InspectStack returns the stack, or nil, and whatever in it would stop a deploy. It changes nothing.
func (d *Deployer) InspectStack(ctx context.Context) (*stack.Stack, error) {
	s, err := d.stack.Describe(ctx)
	if s == nil {
		return nil, err
	}
	if err := d.stack.CheckDeployable(ctx, s); err != nil {
		return s, err
	}
	return s, d.checkOwner(s)
}

// HasOldTrust reports whether s has roles without sts:TagSession, whose trust policies a deploy would update.
func (d *Deployer) HasOldTrust(ctx context.Context, s *stack.Stack) (bool, error) {
	if s == nil || s.IsEmpty() {
		return false, nil
	}
	body, err := d.stack.Template(ctx, s)
	return err == nil && !bytes.Contains(body, []byte("sts:TagSession")), err
}

// InspectBucket returns the bucket that a deploy to s would use, as far as is known, and whatever would stop that. It changes nothing.
func (d *Deployer) InspectBucket(ctx context.Context, s *stack.Stack) (bucket.Choice, error) {
	configured := d.service.Deployment.Bucket
	if configured.Name != "" {
		return bucket.Choice{Name: configured.Name}, d.bucket(configured.Name).Check(ctx)
	}
	resources, err := d.stack.Resources(ctx, s)
	if name := bucketInStack(resources); name != "" {
		return bucket.Choice{Name: name, InStack: true}, d.bucket(name).Check(ctx)
	}
	if configured.InStack {
		if err == nil && s != nil && !s.IsEmpty() {
			err = d.errNoOwnBucket()
		}
		// CloudFormation starts the name with as much of the stack's as fits.
		return bucket.Choice{Name: fmt.Sprintf("%.24s*", strings.ToLower(d.service.StackName)+"-"), InStack: true, New: true}, err
	}

	choice := bucket.Choice{Name: bucket.SharedPattern(d.service.Region), Shared: true}
	if err != nil {
		return choice, err
	}
	name, err := bucket.FindShared(ctx, d.settings)
	if name == "" {
		choice.New = err == nil
		return choice, err
	}
	choice.Name = name
	if err = d.bucket(name).Check(ctx); errors.Is(err, bucket.ErrMissing) {
		choice.New, err = true, nil
	}
	return choice, err
}
