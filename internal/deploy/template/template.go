// Package template turns a service into its CloudFormation template.
//
// Logical ids, physical names, outputs and exports are those of Serverless
// Framework, so that either tool can take over the other's stack. Nothing here
// reads a file or uses the network.
package template

import (
	"errors"
	"fmt"
	"slices"

	"github.com/sandpit/sandpit/internal/config"
	"github.com/sandpit/sandpit/internal/config/jsontree"
)

// Inputs holds what a template needs beyond the configuration.
type Inputs struct {
	// Bucket is the deployment bucket's name. It is ignored with BucketInStack.
	Bucket string
	// BucketInStack makes the bucket a resource of the stack, called [BucketID].
	BucketInStack bool
	// ArtifactHashes holds, by sandbox name, the SHA-256 in hex of each zip.
	// Sandboxes with an s3:// artifact need none.
	ArtifactHashes map[string]string
	// Images holds, by sandbox name, the images that the Dockerfile of each zip names.
	Images map[string][]string
	// FunctionZips holds each function's code, by its name.
	FunctionZips map[string]FunctionZip
	// BaseImageVersion is for the sandboxes that pin none. See [NeedsBaseImageVersion].
	BaseImageVersion string
}

func (in Inputs) check(service *config.Service) error {
	switch {
	case service.Deployment.Prefix == "":
		return errors.New("the configuration was loaded for a local run")
	case in.Bucket == "" && !in.BucketInStack:
		return errors.New("the deployment bucket is not known")
	case in.BaseImageVersion == "" && NeedsBaseImageVersion(service):
		return errors.New("the base image's version is not known")
	}
	for _, sandbox := range service.Sandboxes {
		if !sandbox.InS3() && in.ArtifactHashes[sandbox.Name] == "" {
			return fmt.Errorf("the sandbox %s has not been zipped", sandbox.Name)
		}
	}
	for _, function := range service.Functions {
		if in.FunctionZips[function.Name].Hash == "" {
			return fmt.Errorf("the function %s has not been zipped", function.Name)
		}
	}
	return nil
}

// NeedsBaseImageVersion reports whether any sandbox leaves its base image's version open.
func NeedsBaseImageVersion(service *config.Service) bool {
	return slices.ContainsFunc(service.Sandboxes, func(s config.Sandbox) bool { return s.BaseImageVersion == "" })
}

type Template struct {
	// Notices tell the user where it differs from what the configuration asks for.
	Notices []string

	root *jsontree.Map
}

// JSON returns the template, indented unless minify is set. The same
// configuration and inputs give the same bytes.
func (t *Template) JSON(minify bool) []byte {
	if minify {
		return jsontree.JSON(t.root)
	}
	return jsontree.IndentedJSON(t.root)
}

// Build returns the template of a service that was loaded without Local or Only.
func Build(service *config.Service, inputs Inputs) (*Template, error) {
	if err := inputs.check(service); err != nil {
		return nil, err
	}
	root, err := assemble(service, inputs)
	if err != nil {
		return nil, err
	}
	// A cycle can run through the user's resources, so it shows only in the whole.
	service, notices := withoutInherited(service, findCycles(root, service))
	if len(notices) > 0 {
		if root, err = assemble(service, inputs); err != nil {
			return nil, err
		}
	}
	if err := errors.Join(refuseCycles(findCycles(root, service)), refuseUndeclared(root)); err != nil {
		return nil, err
	}
	return &Template{Notices: notices, root: root}, nil
}

func assemble(service *config.Service, inputs Inputs) (*jsontree.Map, error) {
	s := &stack{service: service, inputs: inputs}
	s.addBucket()
	for i := range service.Sandboxes {
		sandbox := &service.Sandboxes[i]
		if sandbox.Observability.Logs.Enabled {
			s.addMonitoring(sandbox)
		}
		if sandbox.VPC != nil {
			s.addConnector(sandbox)
		}
		s.addImage(sandbox)
		s.addOutput(ExecutionRoleOutput(sandbox), "The execution role of the sandbox "+sandbox.ImageName, s.addExecutionRole(sandbox))
	}
	if HasDashboard(service) {
		s.addDashboard()
	}
	s.addFunctions()
	root, err := s.document()
	if err != nil {
		return nil, err
	}
	return root, customize(root, service)
}

// BuildBucketOnly returns a template with only the deployment bucket, its policy
// and [BucketOutput]. A new stack that holds its own bucket starts from it, since
// the zips must be uploaded before the images are made.
func BuildBucketOnly(service *config.Service) (*Template, error) {
	s := &stack{service: service, inputs: Inputs{BucketInStack: true}}
	s.addBucket()
	root, err := s.document()
	if err != nil {
		return nil, err
	}
	return &Template{root: root}, nil
}
