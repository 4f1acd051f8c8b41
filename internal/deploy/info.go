package deploy

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/aws/aws-sdk-go-v2/aws"

	"github.com/sandpit/sandpit/internal/config"
	"github.com/sandpit/sandpit/internal/deploy/stack"
	"github.com/sandpit/sandpit/internal/deploy/template"
)

// Info describes a deployed stage. Its JSON is Serverless Framework's, with the sandboxes and dashboard added.
type Info struct {
	Summary Summary  `json:"info"`
	Outputs []Output `json:"outputs"`
}

// Summary says what is deployed, and where.
type Summary struct {
	Service       string             `json:"service"`
	Stage         string             `json:"stage"`
	Region        string             `json:"region"`
	Stack         string             `json:"stack"`
	Status        string             `json:"stackStatus"`
	ResourceCount int                `json:"resourceCount"`
	Sandboxes     []DeployedSandbox  `json:"sandboxes"`
	Dashboard     string             `json:"dashboard,omitempty"`
	Functions     []DeployedFunction `json:"functions"`
	// Endpoints holds "METHOD - URL" for each route, and "function: URL" for each function's own.
	Endpoints []string `json:"endpoints"`

	// These are always empty, for scripts that read them.
	Layers  [0]struct{} `json:"layers"`
	APIKeys [0]struct{} `json:"apiKeys"`
}

// DeployedSandbox holds what it takes to launch a sandbox.
type DeployedSandbox struct {
	Name             string `json:"name"`
	ImageName        string `json:"imageName"`
	ImageARN         string `json:"imageArn"`
	ExecutionRoleARN string `json:"executionRoleArn"`
	ConnectorARN     string `json:"connectorArn,omitempty"`
}

// Output is one of the stack's outputs.
type Output struct {
	OutputKey   string
	OutputValue string
	Description string `json:",omitempty"`
	ExportName  string `json:",omitempty"`
}

// Info leaves out the configured sandboxes and functions that are not deployed.
func (d *Deployer) Info(ctx context.Context) (*Info, error) {
	s, resources, err := d.deployedStack(ctx)
	if err != nil {
		return nil, err
	}
	info := &Info{Outputs: []Output{}, Summary: Summary{
		Service: d.service.Name, Stage: d.service.Stage, Region: d.service.Region,
		Stack: d.service.StackName, Status: string(s.StackStatus), ResourceCount: len(resources), Sandboxes: []DeployedSandbox{},
	}}
	for i := range d.service.Sandboxes {
		sandbox := &d.service.Sandboxes[i]
		if image := imageARN(s, resources, sandbox); image != "" {
			info.Summary.Sandboxes = append(info.Summary.Sandboxes, DeployedSandbox{
				sandbox.Name, sandbox.ImageName, image, s.Output(template.ExecutionRoleOutput(sandbox)), s.Output(template.ConnectorOutput(sandbox)),
			})
		}
	}
	if slices.ContainsFunc(resources, func(r stack.Resource) bool { return r.LogicalID == template.DashboardID }) {
		info.Summary.Dashboard = template.DashboardURL(d.service)
	}
	for _, o := range s.Outputs {
		info.Outputs = append(info.Outputs, Output{aws.ToString(o.OutputKey), aws.ToString(o.OutputValue), aws.ToString(o.Description), aws.ToString(o.ExportName)})
	}
	if err := d.describeFunctions(ctx, &info.Summary, s, resources); err != nil {
		return nil, err
	}
	return info, nil
}

// deployedStack returns the stack and its resources. It fails if the stack is not deployed.
func (d *Deployer) deployedStack(ctx context.Context) (*stack.Stack, []stack.Resource, error) {
	s, err := d.stack.Describe(ctx)
	if err != nil {
		return nil, nil, err
	}
	if s == nil || s.IsEmpty() {
		return nil, nil, fmt.Errorf("the stack %s is not deployed in %s\nCheck --stage and --region, or run `sandpit deploy`", d.service.StackName, d.service.Region)
	}
	resources, err := d.stack.Resources(ctx, s)
	return s, resources, err
}

// imageARN returns "" for a sandbox that is not deployed. A stack that failed without a rollback has no outputs.
func imageARN(s *stack.Stack, resources []stack.Resource, sandbox *config.Sandbox) string {
	return cmp.Or(s.Output(template.ImageOutput(sandbox)), physicalID(resources, template.ImageID(sandbox)))
}

// physicalID returns "" if there is no such resource.
func physicalID(resources []stack.Resource, logicalID string) string {
	for _, resource := range resources {
		if resource.LogicalID == logicalID {
			return resource.PhysicalID
		}
	}
	return ""
}
