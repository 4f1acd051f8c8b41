package stack

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/cloudformation"
	"github.com/aws/aws-sdk-go-v2/service/cloudformation/types"

	"github.com/sandpit/sandpit/internal/aws/account"
)

// validationErrors returns the lines to add to reason, for which a change set or an operation failed, each after a newline.
// CloudFormation checks a template before it changes anything, and only DescribeEvents says what it found.
//
// https://docs.aws.amazon.com/AWSCloudFormation/latest/UserGuide/validate-stack-deployments.html
func (c *Client) validationErrors(ctx context.Context, of cloudformation.DescribeEventsInput, reason string) string {
	var text strings.Builder
	of.Filters = &types.EventFilter{FailedEvents: aws.Bool(true)}
	for pages := cloudformation.NewDescribeEventsPaginator(c.api, &of); pages.HasMorePages(); {
		page, err := pages.NextPage(ctx)
		if err != nil {
			if strings.Contains(strings.ToLower(reason), "validation") { // otherwise there was probably nothing to read
				fmt.Fprintf(&text, "\nWhat the validation found could not be read: %s", account.Explain(err))
			}
			break
		}
		for _, event := range page.OperationEvents {
			if event.EventType == types.EventTypeValidationError && event.ValidationFailureMode != types.HookFailureModeWarn {
				text.WriteString("\n  " + describeValidation(event))
			}
		}
	}
	return text.String()
}

func describeValidation(event types.OperationEvent) string {
	text := cmp.Or(aws.ToString(event.ValidationStatusReason), aws.ToString(event.ResourceStatusReason), aws.ToString(event.ValidationName))
	if id := aws.ToString(event.LogicalResourceId); id != "" {
		text = fmt.Sprintf("%s (%s): %s", id, aws.ToString(event.ResourceType), text)
	}
	if path := aws.ToString(event.ValidationPath); path != "" {
		text += " (at " + path + ")"
	}
	return text
}
