package template

import (
	"errors"

	"github.com/sandpit/sandpit/internal/config"
	"github.com/sandpit/sandpit/internal/config/jsontree"
)

// The sections of a template that are generated.
const (
	resourcesKey = "Resources"
	outputsKey   = "Outputs"
)

type resource struct {
	Type           string
	Properties     any
	DependsOn      []string `json:",omitempty"`
	DeletionPolicy string   `json:",omitempty"`
}

type output struct {
	Value       expression
	Description string `json:",omitempty"`
	Export      export
}

type export struct {
	Name string
}

// stack collects what is generated for a service, in order.
type stack struct {
	service *config.Service
	inputs  Inputs

	resources, outputs jsontree.Map
	err                error
}

func (s *stack) addResource(id string, r resource) { s.add(&s.resources, id, r) }

func (s *stack) addOutput(key, description string, value expression) {
	name := fitName("sls-"+s.service.Name+"-"+s.service.Stage+"-"+key, "")
	s.add(&s.outputs, key, output{Value: value, Description: description, Export: export{name}})
}

func (s *stack) add(section *jsontree.Map, key string, entry any) {
	value, err := jsontree.From(entry)
	s.err = errors.Join(s.err, err)
	section.Set(key, value)
}

// document returns the template of all that was added.
func (s *stack) document() (*jsontree.Map, error) {
	root := &jsontree.Map{}
	root.Set("AWSTemplateFormatVersion", "2010-09-09")
	root.Set("Description", "Stage "+s.service.Stage+" of the service "+s.service.Name+", deployed by sandpit")
	root.Set(resourcesKey, &s.resources)
	root.Set(outputsKey, &s.outputs)
	return root, s.err
}
