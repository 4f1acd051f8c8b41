package stack

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/cloudformation"
	"github.com/aws/aws-sdk-go-v2/service/cloudformation/types"

	"github.com/sandpit/sandpit/internal/aws/account"
)

// Change is what an update would do to one resource.
type Change struct {
	Action      string // such as "Add", "Modify" or "Remove"
	LogicalID   string
	Type        string
	Replacement string // for "Modify": "True", "False" or "Conditional"
}

// Preview returns what updating s would change, and leaves no change set behind.
func (c *Client) Preview(ctx context.Context, s *Stack, template Template) ([]Change, error) {
	// The name is unique, so that a change set left by a killed process blocks nothing.
	created, err := c.createChangeSet(ctx, s, fmt.Sprintf("sandpit-dry-run-%d", time.Now().UnixMilli()), template)
	if err != nil {
		return nil, err
	}
	defer c.discardChangeSet(ctx, created.Id)
	changes, err := c.awaitChangeSet(ctx, created.Id)
	if errors.Is(err, ErrNoChanges) {
		return nil, nil
	}
	return changes, err
}

// changeSetName is Serverless Framework's, cut to the longest that is allowed.
func (c *Client) changeSetName() string { return fmt.Sprintf("%.117s-change-set", c.name) }

func (c *Client) executeChangeSet(ctx context.Context, s *Stack, template Template) (stackID string, err error) {
	if err := c.deleteLeftover(ctx, s); err != nil {
		return "", err
	}
	created, err := c.createChangeSet(ctx, s, c.changeSetName(), template)
	if err != nil {
		return "", err
	}
	if _, err = c.awaitChangeSet(ctx, created.Id); err == nil {
		_, err = c.api.ExecuteChangeSet(ctx, &cloudformation.ExecuteChangeSetInput{
			ChangeSetName: created.Id, DisableRollback: c.disableRollback(s), ClientRequestToken: newToken(),
		})
		err = ignoreDuplicateToken(err)
	}
	if err != nil {
		c.discardChangeSet(ctx, created.Id)
	}
	return aws.ToString(created.StackId), err
}

func (c *Client) createChangeSet(ctx context.Context, s *Stack, name string, template Template) (*cloudformation.CreateChangeSetOutput, error) {
	input := &cloudformation.CreateChangeSetInput{
		StackName: &c.name, ChangeSetName: &name, ChangeSetType: types.ChangeSetTypeUpdate,
		TemplateBody: account.Optional(template.Body), TemplateURL: account.Optional(template.URL),
		Capabilities: template.capabilities(), Parameters: c.parameters(s), Tags: c.tags(),
		RoleARN: account.Optional(c.deployment.RoleARN), NotificationARNs: c.notifications(s),
		RollbackConfiguration: c.rollback(s), ClientToken: newToken(),
	}
	if s == nil {
		input.ChangeSetType = types.ChangeSetTypeCreate
		if !c.deployment.DisableRollback {
			input.OnStackFailure = types.OnStackFailureDelete
		}
	}
	return c.api.CreateChangeSet(ctx, input)
}

// awaitChangeSet fails with [ErrNoChanges] if the change set is empty.
func (c *Client) awaitChangeSet(ctx context.Context, id *string) (changes []Change, err error) {
	input := &cloudformation.DescribeChangeSetInput{ChangeSetName: id}
	for poller := newPoller(); ; {
		page, err := c.api.DescribeChangeSet(ctx, input)
		if err != nil {
			return nil, err
		}
		switch reason := aws.ToString(page.StatusReason); {
		case page.Status == types.ChangeSetStatusCreatePending || page.Status == types.ChangeSetStatusCreateInProgress:
			if err := poller.Wait(ctx); err != nil {
				return nil, err
			}
			continue
		case saysNoChanges(reason):
			return nil, ErrNoChanges
		case page.Status != types.ChangeSetStatusCreateComplete:
			found := c.validationErrors(ctx, cloudformation.DescribeEventsInput{ChangeSetName: id}, reason)
			return nil, fmt.Errorf("CloudFormation refused the change set: %s (%s)%s", reason, page.Status, found)
		}
		for _, change := range page.Changes {
			if r := change.ResourceChange; r != nil {
				changes = append(changes, Change{string(r.Action), aws.ToString(r.LogicalResourceId), aws.ToString(r.ResourceType), string(r.Replacement)})
			}
		}
		input.NextToken = page.NextToken
		if aws.ToString(page.NextToken) == "" {
			return changes, nil
		}
	}
}

// discardChangeSet works even after Ctrl-C, and only warns.
func (c *Client) discardChangeSet(ctx context.Context, id *string) {
	ctx, cancel := account.CleanupContext(ctx)
	defer cancel()
	if _, err := c.api.DeleteChangeSet(ctx, &cloudformation.DeleteChangeSetInput{ChangeSetName: id}); err != nil {
		c.note("Warning: the change set %s was not deleted: %s", aws.ToString(id), account.Explain(err))
	}
}

// deleteLeftover deletes the change set of an earlier deployment, whose name is needed again.
func (c *Client) deleteLeftover(ctx context.Context, s *Stack) error {
	if s == nil {
		return nil
	}
	pending, err := c.changeSets(ctx, s)
	if id, ok := pending[c.changeSetName()]; ok {
		_, err = c.api.DeleteChangeSet(ctx, &cloudformation.DeleteChangeSetInput{ChangeSetName: id})
	}
	return err
}

// checkNoReview fails if someone else's change set is waiting to create the stack.
func (c *Client) checkNoReview(ctx context.Context, s *Stack) error {
	pending, err := c.changeSets(ctx, s)
	for name := range pending {
		if name != c.changeSetName() {
			return fmt.Errorf("the stack %s is in %s, with the change set %s\nExecute or delete that change set, and deploy again", c.name, s.StackStatus, name)
		}
	}
	return err
}

// changeSets returns their ids by name.
func (c *Client) changeSets(ctx context.Context, s *Stack) (map[string]*string, error) {
	ids := map[string]*string{}
	input := &cloudformation.ListChangeSetsInput{StackName: s.StackId}
	for pages := cloudformation.NewListChangeSetsPaginator(c.api, input); pages.HasMorePages(); {
		page, err := pages.NextPage(ctx)
		if err != nil {
			return nil, err
		}
		for _, summary := range page.Summaries {
			ids[aws.ToString(summary.ChangeSetName)] = summary.ChangeSetId
		}
	}
	return ids, nil
}
