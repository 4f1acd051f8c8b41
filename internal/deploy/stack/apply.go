package stack

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/cloudformation"
	"github.com/aws/aws-sdk-go-v2/service/cloudformation/types"
	"github.com/google/uuid"

	"github.com/sandpit/sandpit/internal/aws/account"
)

// ErrNoChanges is an update that CloudFormation finds empty.
var ErrNoChanges = errors.New("there is nothing to update")

// Template is what a stack is to become. It has either a Body or a URL.
type Template struct {
	Body, URL    string
	HasTransform bool
}

// MaxBodyBytes is the size of the largest template that needs no URL.
const MaxBodyBytes = 51_200

// Operation is a creation or update that CloudFormation has accepted.
type Operation struct {
	watch *watch
	// id is nil for a change set, which was validated as it was made.
	id *string
}

// Start begins to update s or, if that is nil, to create the stack. It may fail with [ErrNoChanges].
func (c *Client) Start(ctx context.Context, s *Stack, template Template, observer Observer) (*Operation, error) {
	w, err := c.newWatch(ctx, s, observer)
	if err != nil {
		return nil, err
	}
	operation := &Operation{watch: w}
	switch {
	case c.deployment.ChangeSets:
		w.stackID, err = c.executeChangeSet(ctx, s, template)
	case s == nil:
		w.stackID, operation.id, err = c.create(ctx, template)
	default:
		operation.id, err = c.update(ctx, s, template)
	}
	return operation, err
}

// Wait shows progress, and returns the stack as it has become. It may fail with a [*FailedError].
func (o *Operation) Wait(ctx context.Context) (*Stack, error) {
	s, err := o.watch.wait(ctx)
	if err != nil || (s != nil && s.Healthy()) {
		return s, err
	}
	failed := o.watch.failure(s)
	if o.id != nil {
		failed.validation = o.watch.validationErrors(ctx, cloudformation.DescribeEventsInput{OperationId: o.id}, failed.Cause.Reason)
	}
	return nil, failed
}

// Bootstrap creates the stack from a small first template, without the settings that are meant for the real one.
func (c *Client) Bootstrap(ctx context.Context, body []byte) (*Stack, error) {
	plain := *c
	plain.deployment.ChangeSets, plain.deployment.Parameters, plain.deployment.StackPolicy, plain.deployment.Rollback = false, nil, nil, nil
	operation, err := plain.Start(ctx, nil, Template{Body: string(body)}, nil)
	if err != nil {
		return nil, err
	}
	return operation.Wait(ctx)
}

// SetPolicy sets the configured stack policy, if there is one. Change sets and empty updates do not set it.
func (c *Client) SetPolicy(ctx context.Context) error {
	if c.deployment.StackPolicy == nil {
		return nil
	}
	_, err := c.api.SetStackPolicy(ctx, &cloudformation.SetStackPolicyInput{StackName: &c.name, StackPolicyBody: c.policy()})
	return err
}

func (c *Client) create(ctx context.Context, template Template) (stackID string, operationID *string, err error) {
	input := &cloudformation.CreateStackInput{
		StackName: &c.name, TemplateBody: account.Optional(template.Body), TemplateURL: account.Optional(template.URL),
		Capabilities: template.capabilities(), Parameters: c.parameters(nil), Tags: c.tags(),
		RoleARN: account.Optional(c.deployment.RoleARN), NotificationARNs: c.notifications(nil), ClientRequestToken: newToken(),
		RollbackConfiguration: c.rollback(nil), StackPolicyBody: c.policy(), DisableRollback: c.disableRollback(nil),
	}
	if input.DisableRollback == nil {
		input.OnFailure = types.OnFailureDelete
	}
	created, err := c.api.CreateStack(ctx, input)
	if err != nil {
		return "", nil, err
	}
	return aws.ToString(created.StackId), created.OperationId, nil
}

func (c *Client) update(ctx context.Context, s *Stack, template Template) (operationID *string, err error) {
	updated, err := c.api.UpdateStack(ctx, &cloudformation.UpdateStackInput{
		StackName: &c.name, TemplateBody: account.Optional(template.Body), TemplateURL: account.Optional(template.URL),
		Capabilities: template.capabilities(), Parameters: c.parameters(s), Tags: c.tags(),
		RoleARN: account.Optional(c.deployment.RoleARN), NotificationARNs: c.notifications(s), ClientRequestToken: newToken(),
		RollbackConfiguration: c.rollback(s), StackPolicyBody: c.policy(), DisableRollback: c.disableRollback(s),
	})
	switch {
	case err == nil:
		return updated.OperationId, nil
	case saysNoChanges(err.Error()):
		return nil, ErrNoChanges
	}
	return nil, ignoreDuplicateToken(err)
}

// newToken lets CloudFormation tell the SDK's retry of a call from a second call.
func newToken() *string { return aws.String("sandpit-" + uuid.NewString()) }

// ignoreDuplicateToken ignores the error that a retry gets when its first attempt was accepted.
func ignoreDuplicateToken(err error) error {
	if account.HasCode(err, "TokenAlreadyExistsException") {
		return nil
	}
	return err
}

func saysNoChanges(message string) bool {
	return strings.Contains(message, "No updates are to be performed") || strings.Contains(message, "didn't contain changes")
}

func (t Template) capabilities() []types.Capability {
	capabilities := []types.Capability{types.CapabilityCapabilityIam, types.CapabilityCapabilityNamedIam}
	if t.HasTransform {
		return append(capabilities, types.CapabilityCapabilityAutoExpand)
	}
	return capabilities
}

// parameters returns the stack's parameters. It omits one with UsePreviousValue if s has no previous value, so that the
// default applies.
func (c *Client) parameters(s *Stack) (parameters []types.Parameter) {
	for _, p := range c.deployment.Parameters {
		switch {
		case !p.UsePreviousValue:
			parameters = append(parameters, types.Parameter{ParameterKey: &p.Key, ParameterValue: &p.Value})
		case s != nil && slices.ContainsFunc(s.Parameters, func(old types.Parameter) bool { return aws.ToString(old.ParameterKey) == p.Key }):
			parameters = append(parameters, types.Parameter{ParameterKey: &p.Key, UsePreviousValue: aws.Bool(true)})
		}
	}
	return parameters
}

func (c *Client) tags() (tags []types.Tag) {
	for _, tag := range c.deployment.StackTags {
		tags = append(tags, types.Tag{Key: &tag.Key, Value: &tag.Value})
	}
	return tags
}

func (c *Client) policy() *string { return account.Optional(string(c.deployment.StackPolicy)) }

// notifications returns an empty list, not nil, to clear those of s. CloudFormation keeps what a call omits.
func (c *Client) notifications(s *Stack) []string {
	if len(c.deployment.NotificationARNs) == 0 && s != nil && len(s.NotificationARNs) > 0 {
		return []string{}
	}
	return c.deployment.NotificationARNs
}

// rollback returns the rollback configuration. It returns an empty one to clear that of s.
func (c *Client) rollback(s *Stack) *types.RollbackConfiguration {
	configuration := &types.RollbackConfiguration{MonitoringTimeInMinutes: aws.Int32(0), RollbackTriggers: []types.RollbackTrigger{}}
	rollback := c.deployment.Rollback
	if rollback == nil {
		if s.hasRollbackConfiguration() {
			return configuration
		}
		return nil
	}
	configuration.MonitoringTimeInMinutes = aws.Int32(int32(rollback.MonitoringMinutes))
	for _, trigger := range rollback.Triggers {
		configuration.RollbackTriggers = append(configuration.RollbackTriggers, types.RollbackTrigger{Arn: &trigger.ARN, Type: &trigger.Type})
	}
	return configuration
}

func (s *Stack) hasRollbackConfiguration() bool {
	return s != nil && s.RollbackConfiguration != nil &&
		(len(s.RollbackConfiguration.RollbackTriggers) > 0 || aws.ToInt32(s.RollbackConfiguration.MonitoringTimeInMinutes) > 0)
}

// disableRollback returns true or nil. A stack that failed without a rollback accepts updates only with rollback disabled.
func (c *Client) disableRollback(s *Stack) *bool {
	if c.deployment.DisableRollback || (s != nil && (s.StackStatus == types.StackStatusCreateFailed || s.StackStatus == types.StackStatusUpdateFailed)) {
		return aws.Bool(true)
	}
	return nil
}
