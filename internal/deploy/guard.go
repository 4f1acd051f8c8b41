package deploy

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/sandpit/sandpit/internal/deploy/bucket"
	"github.com/sandpit/sandpit/internal/deploy/stack"
	"github.com/sandpit/sandpit/internal/deploy/template"
)

// guard stops a deployment that would delete resources or variables that the user may not expect to lose.
func (d *Deployer) guard(p *plan, options Options) error {
	if err := d.checkOwner(p.stack); err != nil && !options.Force {
		return fmt.Errorf("%w, or replace what it holds with --force", err)
	}
	return errors.Join(d.guardResources(p, options.AllowDelete), d.guardVariables(p))
}

// checkOwner fails if s was deployed as another service or stage, which a fixed provider.stackName makes possible. s may be
// nil.
func (d *Deployer) checkOwner(s *stack.Stack) error {
	export := s.ExportName(template.BucketOutput)
	owner, hasPrefix := strings.CutPrefix(export, "sls-")
	owner, hasSuffix := strings.CutSuffix(owner, "-"+template.BucketOutput)
	// A custom export name does not identify the owner.
	if ours := d.service.Name + "-" + d.service.Stage; hasPrefix && hasSuffix && owner != ours {
		return fmt.Errorf("the stack %s belongs to the service and stage %s, not %s: it exports %s\n"+
			"Nothing was changed. Check --stage, or give each stage its own provider.stackName", d.service.StackName, owner, ours, export)
	}
	return nil
}

func (d *Deployer) guardResources(p *plan, allowDelete []string) error {
	var lines, ids []string
	for _, resource := range p.resources {
		if p.deletes(resource) && !p.owns(resource) && !p.republishes(resource) && !slices.Contains(allowDelete, resource.LogicalID) {
			lines = append(lines, fmt.Sprintf("  %s (%s)", resource.LogicalID, resource.Type))
			ids = append(ids, resource.LogicalID)
		}
	}
	if len(ids) == 0 {
		return nil
	}
	return fmt.Errorf("deploying would delete resources of the stack %s that sandpit does not generate:\n%s\n"+
		"Nothing was changed. Declare them under `resources`, or let them go with --allow-delete %s",
		d.service.StackName, strings.Join(lines, "\n"), strings.Join(ids, ","))
}

func (p *plan) deletes(resource stack.Resource) bool {
	if _, stays := p.wanted.Resources[resource.LogicalID]; stays {
		return false
	}
	declared, ok := p.deployed.Resources[resource.LogicalID]
	if !ok && p.deployed.hasTransform() && p.wanted.hasTransform() {
		return false // it was expanded from another, which is judged in its place
	}
	return declared.DeletionPolicy != "Retain" && declared.DeletionPolicy != "RetainExceptOnCreate"
}

// owns reports whether sandpit created the resource. If so, only the user can have removed it from the template.
func (p *plan) owns(resource stack.Resource) bool {
	return (slices.Contains(template.SandboxTypes(), resource.Type) && p.deployed.generated(resource.LogicalID)) ||
		slices.ContainsFunc(p.history, func(r bucket.Record) bool { return slices.Contains(r.Resources, resource.LogicalID) })
}

// republishes reports whether the resource is a REST API deployment that a new one replaces, as at each change of routes.
func (p *plan) republishes(resource stack.Resource) bool {
	isGenerated := func(id string) bool { return strings.HasPrefix(id, template.RESTDeploymentPrefix) }
	return resource.Type == template.TypeRESTDeployment && isGenerated(resource.LogicalID) && slices.ContainsFunc(p.wanted.logicalIDs(), isGenerated)
}

// guardVariables protects stacks from those releases of Serverless Framework that always pass provider.environment to
// sandboxes.
func (d *Deployer) guardVariables(p *plan) error {
	var failures []error
	for i := range d.service.Sandboxes {
		sandbox := &d.service.Sandboxes[i]
		image := template.ImageID(sandbox)
		lost := slices.DeleteFunc(slices.Clone(sandbox.Inheritance.Withheld), func(name string) bool {
			return !p.deployed.hasVariable(image, name) || p.wanted.hasVariable(image, name)
		})
		if len(lost) > 0 && !sandbox.Inheritance.Decided {
			failures = append(failures, fmt.Errorf("deploying would take from sandbox %[1]s these variables of provider.environment: %[2]s\n"+
				"Nothing was changed. Set sandboxes.%[1]s.inheritEnvironment to true to keep them, or to false to drop them",
				sandbox.Name, strings.Join(lost, ", ")))
		}
	}
	return errors.Join(failures...)
}
