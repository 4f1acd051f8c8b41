package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"regexp"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/cloudformation"

	"github.com/sandpit/sandpit/internal/api/wire"
)

// findSandbox looks up a sandbox's image on the server, or in the stack on AWS.
func (c *Client) findSandbox(ctx context.Context, launch *Launch) (err error) {
	stage := cmp.Or(launch.Stage, "dev")
	switch {
	case launch.Service == "" && (launch.Stack == "" || !c.onAWS(ctx)):
		return errors.New("except under dev, a launch needs the Service that its Sandbox belongs to")
	case c.onAWS(ctx):
		err = c.findInStack(ctx, launch, cmp.Or(launch.Stack, launch.Service+"-"+stage))
	default:
		var deployed wire.Stage
		err = c.call(ctx, http.MethodGet, "/services/"+url.PathEscape(launch.Service)+"/stages/"+url.PathEscape(stage), nil, &deployed)
		for _, image := range deployed.Images {
			if image.Sandbox == launch.Sandbox {
				launch.Image = image.ARN
			}
		}
	}
	if err == nil && launch.Image == "" {
		err = fmt.Errorf("sandbox %q is not deployed in stage %q of %q (%s); run `sandpit deploy` first", launch.Sandbox, stage, launch.Service, c.settings.Region)
	}
	return err
}

func (c *Client) findInStack(ctx context.Context, launch *Launch, stack string) error {
	described, err := cloudformation.NewFromConfig(c.settings).DescribeStacks(ctx, &cloudformation.DescribeStacksInput{StackName: &stack})
	if err != nil {
		return fmt.Errorf("reading the stack %s: %w", stack, err)
	}
	prefix := outputPrefix(launch.Sandbox)
	for _, found := range described.Stacks {
		for _, output := range found.Outputs {
			switch value := aws.ToString(output.OutputValue); aws.ToString(output.OutputKey) {
			case prefix + "ImageIdentifier":
				launch.Image = value
			case prefix + "ExecutionRoleArn":
				if !launch.withoutRole {
					launch.Role = cmp.Or(launch.Role, value)
				}
			case prefix + "ConnectorArn":
				if launch.EgressConnectors == nil {
					launch.EgressConnectors = []string{value}
				}
			}
		}
	}
	return nil
}

var notAlphanumeric = regexp.MustCompile(`[^A-Za-z0-9]+`)

// outputPrefix is the sandbox's logical id. A test keeps it in step with the template's.
func outputPrefix(sandbox string) string {
	id := notAlphanumeric.ReplaceAllString(strings.NewReplacer("-", "Dash", "_", "Underscore").Replace(sandbox), "")
	if id == "" || id[0] <= '9' {
		return "S" + id
	}
	return strings.ToUpper(id[:1]) + id[1:]
}
