package deploy

import (
	"cmp"
	"context"
	"fmt"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/lambdamicrovms/types"

	"github.com/sandpit/sandpit/client"
	"github.com/sandpit/sandpit/internal/aws/account"
	"github.com/sandpit/sandpit/internal/deploy/bucket"
	"github.com/sandpit/sandpit/internal/deploy/images"
	"github.com/sandpit/sandpit/internal/deploy/stack"
	"github.com/sandpit/sandpit/internal/deploy/template"
)

// Remove deletes the stack and the stage's objects. Live MicroVMs stop it, unless
// terminate is set. A stack that does not exist counts as removed.
func (d *Deployer) Remove(ctx context.Context, terminate bool) error {
	s, err := d.stack.DescribeWhenIdle(ctx)
	if err != nil {
		return err
	}
	if err := d.checkOwner(s); err != nil {
		return err
	}
	if s != nil && aws.ToBool(s.EnableTerminationProtection) {
		return fmt.Errorf("the stack %s has termination protection\nNothing was changed. Turn it off in CloudFormation first", d.service.StackName)
	}
	resources, err := d.stack.Resources(ctx, s)
	if err != nil {
		return err
	}
	store, err := d.deployedBucket(ctx, s, resources)
	if err != nil {
		return err
	}
	if err := d.terminateMicroVMs(ctx, resources, terminate); err != nil {
		return err
	}

	// The objects are deleted last if possible, so that a stack whose deletion fails keeps its zips.
	if bucketInStack(resources) != "" {
		if err := store.Empty(ctx, d.note); err != nil {
			return err
		}
		return d.stack.Delete(ctx, s)
	}
	if s == nil {
		d.note("There is no stack %s in %s", d.service.StackName, d.service.Region)
	} else if err := d.stack.Delete(ctx, s); err != nil {
		return err
	}
	if store == nil {
		return nil
	}
	if s == nil || s.IsEmpty() { // the objects may belong to another stack
		user, err := d.otherUser(ctx, store)
		if err != nil {
			return fmt.Errorf("the stage's objects were kept, since another stack may use them: %w", err)
		}
		if user != "" {
			d.note("Keeping s3://%s/%s, which the stack %s uses. To remove that stack, set provider.stackName to its name.",
				store.Name, template.StagePrefix(d.service), user)
			return nil
		}
	}
	return store.Empty(ctx, d.note)
}

// otherUser returns the name of another stack that was deployed from the stage's objects and still exists, or "".
func (d *Deployer) otherUser(ctx context.Context, store *bucket.Bucket) (string, error) {
	history, err := store.History(ctx)
	if err != nil {
		return "", err
	}
	seen := map[string]bool{d.service.StackName: true}
	for _, record := range history {
		name := cmp.Or(record.Stack, d.service.Name+"-"+d.service.Stage) // another tool's record has none
		if seen[name] {
			continue
		}
		seen[name] = true
		if exists, err := d.stack.Exists(ctx, name); exists || err != nil {
			return name, err
		}
	}
	return "", nil
}

// terminateMicroVMs returns once no MicroVM holds one of the stack's images.
func (d *Deployer) terminateMicroVMs(ctx context.Context, resources []stack.Resource, terminate bool) error {
	api, err := client.New(d.settings, "")
	if err != nil {
		return err
	}
	live, err := liveMicroVMs(ctx, api, resources)
	if account.IsDenied(err) && !terminate { // the right to delete the stack is enough
		d.warn("MicroVMs that would block the removal were not looked for", err)
		return nil
	}
	if err != nil {
		return fmt.Errorf("looking for MicroVMs that would block the removal: %w", err)
	}
	if !terminate {
		if err := blockedBy(live); err != nil {
			return err
		}
	}
	return Terminate(ctx, api, live, d.note)
}

// liveMicroVMs lists the MicroVMs of the stack's images. The stack may have sandboxes that the configuration no longer has.
func liveMicroVMs(ctx context.Context, api *client.Client, resources []stack.Resource) (live []types.MicrovmItem, err error) {
	for _, resource := range resources {
		if resource.Type != template.TypeImage || resource.PhysicalID == "" {
			continue
		}
		items, err := api.List(ctx, resource.PhysicalID)
		if err != nil && !images.IsMissing(err) {
			return nil, err
		}
		for _, item := range items {
			if item.State != types.MicrovmStateTerminated {
				live = append(live, item)
			}
		}
	}
	return live, nil
}

// blockedBy returns an error that lists the MicroVMs that are not already terminating, or nil.
func blockedBy(live []types.MicrovmItem) error {
	lines := listExcept(live, types.MicrovmStateTerminating)
	if lines == "" {
		return nil
	}
	return fmt.Errorf("these MicroVMs keep the stack's images from being deleted:\n%s\nNothing was changed. `sandpit remove --terminate` ends them first", lines)
}
