package deploy

import (
	"context"
	"strings"

	"github.com/sandpit/sandpit/internal/config"
	"github.com/sandpit/sandpit/internal/deploy/stack"
	"github.com/sandpit/sandpit/internal/deploy/template"
)

// DeployedFunction is a Lambda function of the stack.
type DeployedFunction struct {
	Name         string `json:"name"`
	DeployedName string `json:"deployedName"`
	URL          string `json:"url,omitempty"`
}

// describeFunctions takes the routes from the deployed template, since the configuration may be ahead of it.
func (d *Deployer) describeFunctions(ctx context.Context, summary *Summary, s *stack.Stack, resources []stack.Resource) error {
	summary.Functions, summary.Endpoints = []DeployedFunction{}, []string{}
	if rest, httpAPI := s.Output(template.RESTAPIOutput), s.Output(template.HTTPAPIOutput); rest != "" || httpAPI != "" {
		body, err := d.stack.Template(ctx, s)
		if err != nil {
			return err
		}
		summary.Endpoints = append(summary.Endpoints, parseOutline(body).endpoints(rest, httpAPI)...)
	}
	for i := range d.service.Functions {
		f := &d.service.Functions[i]
		deployed := DeployedFunction{f.Name, physicalID(resources, template.FunctionID(f)), s.Output(template.FunctionURLID(f))}
		if deployed.DeployedName != "" {
			summary.Functions = append(summary.Functions, deployed)
		}
		if deployed.URL != "" {
			summary.Endpoints = append(summary.Endpoints, f.Name+": "+deployed.URL)
		}
	}
	return nil
}

// endpoints returns a line such as "POST - https://..." for each route of the two APIs, whose URLs it is given.
func (o outline) endpoints(rest, httpAPI string) (lines []string) {
	for _, id := range o.logicalIDs() {
		switch r := o.Resources[id]; {
		case r.Type == template.TypeRESTMethod && r.Properties.RestAPIID.Ref == template.RESTAPIID:
			lines = append(lines, r.Properties.HTTPMethod+" - "+rest+o.restPath(r.Properties.ResourceID.Ref))
		case r.Type == template.TypeHTTPAPIRoute && r.Properties.APIID.Ref == template.HTTPAPIID:
			method, path, _ := strings.Cut(r.Properties.RouteKey, " ")
			if method == template.DefaultRoute {
				method = config.AnyMethod
			}
			lines = append(lines, method+" - "+httpAPI+path)
		}
	}
	return lines
}

func (o outline) restPath(id string) (path string) {
	for range o.Resources { // bounded, in case the parents form a cycle
		level, ok := o.Resources[id]
		if !ok {
			break
		}
		path, id = "/"+level.Properties.PathPart+path, level.Properties.ParentID.Ref
	}
	return path
}

// FunctionLines returns the text that describes the endpoints and functions, if there are any.
func (s Summary) FunctionLines() (lines []string) {
	if len(s.Endpoints) == 1 {
		lines = append(lines, "endpoint: "+s.Endpoints[0])
	} else if len(s.Endpoints) > 1 {
		lines = append(lines, "endpoints:")
		for _, endpoint := range s.Endpoints {
			lines = append(lines, "  "+endpoint)
		}
	}
	if len(s.Functions) > 0 {
		lines = append(lines, "functions:")
	}
	for _, f := range s.Functions {
		lines = append(lines, "  "+f.Name+": "+f.DeployedName)
	}
	return lines
}
