// Package stack creates, updates, watches and deletes one CloudFormation stack.
package stack

import (
	"context"
	"fmt"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/cloudformation"
	"github.com/aws/aws-sdk-go-v2/service/cloudformation/types"

	"github.com/sandpit/sandpit/internal/aws/account"
	"github.com/sandpit/sandpit/internal/config"
)

type Client struct {
	api        *cloudformation.Client
	name       string
	deployment config.Deployment
	note       func(format string, args ...any)
}

// New returns a Client that prints progress with note. It does not call AWS.
func New(settings aws.Config, service *config.Service, note func(format string, args ...any)) *Client {
	return &Client{cloudformation.NewFromConfig(settings), service.StackName, service.Deployment, note}
}

// Stack is a stack as it was when described.
type Stack struct {
	types.Stack
}

// Output returns "" if there is no such output, or s is nil.
func (s *Stack) Output(key string) string { return aws.ToString(s.output(key).OutputValue) }

// ExportName returns "" if no such output is exported, or s is nil.
func (s *Stack) ExportName(key string) string { return aws.ToString(s.output(key).ExportName) }

func (s *Stack) output(key string) types.Output {
	if s != nil {
		for _, output := range s.Outputs {
			if aws.ToString(output.OutputKey) == key {
				return output
			}
		}
	}
	return types.Output{}
}

// Healthy reports whether the stack's last operation was applied in full.
func (s *Stack) Healthy() bool {
	return s.StackStatus == types.StackStatusCreateComplete || s.StackStatus == types.StackStatusUpdateComplete
}

// IsEmpty reports whether the stack's creation was rolled back or never executed. Such a stack has no resources, and cannot be
// updated.
func (s *Stack) IsEmpty() bool {
	return s.StackStatus == types.StackStatusRollbackComplete || s.StackStatus == types.StackStatusReviewInProgress
}

func inProgress[Status ~string](status Status) bool {
	return strings.HasSuffix(string(status), "_IN_PROGRESS")
}

// Describe returns nil if there is no stack.
func (c *Client) Describe(ctx context.Context) (*Stack, error) { return c.describe(ctx, c.name) }

// Exists reports whether the region has a stack of that name, with resources.
func (c *Client) Exists(ctx context.Context, name string) (bool, error) {
	s, err := c.describe(ctx, name)
	return s != nil && !s.IsEmpty(), err
}

func (c *Client) describe(ctx context.Context, nameOrID string) (*Stack, error) {
	found, err := c.api.DescribeStacks(ctx, &cloudformation.DescribeStacksInput{StackName: &nameOrID})
	switch {
	case account.IsNoStack(err):
		return nil, nil
	case err != nil:
		return nil, err
	case len(found.Stacks) == 0 || found.Stacks[0].StackStatus == types.StackStatusDeleteComplete:
		return nil, nil
	}
	return &Stack{found.Stacks[0]}, nil
}

// DescribeWhenIdle is Describe, but first waits for any operation in progress to end.
func (c *Client) DescribeWhenIdle(ctx context.Context) (*Stack, error) {
	s, err := c.Describe(ctx)
	if err != nil || s == nil || s.IsEmpty() || !inProgress(s.StackStatus) {
		return s, err
	}
	c.note("Waiting for the stack %s, which is in %s", c.name, s.StackStatus)
	w, err := c.newWatch(ctx, s, nil)
	if err != nil {
		return nil, err
	}
	w.begun = true
	return w.wait(ctx)
}

// CheckDeployable fails if an idle stack can be neither updated nor replaced.
func (c *Client) CheckDeployable(ctx context.Context, s *Stack) error {
	switch s.StackStatus {
	case types.StackStatusRollbackFailed, types.StackStatusDeleteFailed:
		return fmt.Errorf("the stack %s is in %s, and can only be deleted\nRun `sandpit remove`, and deploy again", c.name, s.StackStatus)
	case types.StackStatusUpdateRollbackFailed:
		return fmt.Errorf("the stack %[1]s is in %[2]s\n"+
			"Fix the cause that its events show, run `aws cloudformation continue-update-rollback --stack-name %[1]s`, and deploy again",
			c.name, s.StackStatus)
	case types.StackStatusReviewInProgress:
		return c.checkNoReview(ctx, s)
	}
	return nil
}

// Resource is one resource of a deployed stack.
type Resource struct {
	LogicalID, PhysicalID, Type string
}

// Resources returns none if s is nil.
func (c *Client) Resources(ctx context.Context, s *Stack) (resources []Resource, err error) {
	if s == nil || s.IsEmpty() {
		return nil, nil
	}
	input := &cloudformation.ListStackResourcesInput{StackName: s.StackId}
	for pages := cloudformation.NewListStackResourcesPaginator(c.api, input); pages.HasMorePages(); {
		page, err := pages.NextPage(ctx)
		if err != nil {
			return nil, err
		}
		for _, r := range page.StackResourceSummaries {
			if r.ResourceStatus != types.ResourceStatusDeleteComplete {
				resources = append(resources, Resource{aws.ToString(r.LogicalResourceId), aws.ToString(r.PhysicalResourceId), aws.ToString(r.ResourceType)})
			}
		}
	}
	return resources, nil
}

// Template returns the deployed template, as it was submitted.
func (c *Client) Template(ctx context.Context, s *Stack) ([]byte, error) {
	found, err := c.api.GetTemplate(ctx, &cloudformation.GetTemplateInput{StackName: s.StackId, TemplateStage: types.TemplateStageOriginal})
	if err != nil {
		return nil, err
	}
	return []byte(aws.ToString(found.TemplateBody)), nil
}

// Delete deletes an idle stack, and waits until it is gone.
func (c *Client) Delete(ctx context.Context, s *Stack) error {
	w, err := c.newWatch(ctx, s, nil)
	if err != nil {
		return err
	}
	input := &cloudformation.DeleteStackInput{StackName: s.StackId, RoleARN: account.Optional(c.deployment.RoleARN), ClientRequestToken: newToken()}
	if _, err := c.api.DeleteStack(ctx, input); ignoreDuplicateToken(err) != nil {
		return err
	}
	left, err := w.wait(ctx)
	if err == nil && left != nil {
		return w.failure(left)
	}
	return err
}
