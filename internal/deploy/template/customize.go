package template

import (
	"errors"
	"fmt"
	"slices"

	"github.com/sandpit/sandpit/internal/config"
	"github.com/sandpit/sandpit/internal/config/jsontree"
)

// customize applies the user's "resources" to a generated template.
func customize(root *jsontree.Map, service *config.Service) error {
	root.Merge(service.Resources)
	resources := root.Map(resourcesKey)
	resources.DeleteNulls()
	root.Map(outputsKey).DeleteNulls()

	var errs []error
	for id := range service.Extensions.All() {
		if target := resources.Map(id); target != nil {
			extend(target, service.Extensions.Map(id))
		} else {
			errs = append(errs, fmt.Errorf(`resources.extensions.%s: the template has no resource of this id; "sandpit package" writes out those that it has`, id))
		}
	}
	for id := range resources.All() {
		// Such a key is a macro, which CloudFormation expands into resources.
		if jsontree.IsFunction(id) {
			continue
		}
		r := resources.Map(id)
		r.DeleteNulls()
		removeNulls(r.Get("Properties"))
		if r.Get("Type") == nil {
			errs = append(errs, fmt.Errorf("resources.Resources.%s: has no Type, and no generated resource has this id; add a Type, or correct the id", id))
		}
	}
	if resources.Len() == 0 {
		errs = append(errs, errors.New(`there is nothing to deploy; add a sandbox, or delete the stack with "sandpit remove"`))
	}
	return errors.Join(errs...)
}

func extend(target, extension *jsontree.Map) {
	for attribute, value := range extension.All() {
		value = jsontree.Clone(value)
		switch {
		case attribute == "DependsOn":
			dependencies := asList(target.Get(attribute))
			for _, id := range asList(value) {
				if !slices.Contains(dependencies, id) {
					dependencies = append(dependencies, id)
				}
			}
			if len(dependencies) > 0 {
				target.Set(attribute, dependencies)
			}
		case (attribute == "Properties" || attribute == "Metadata") && target.Map(attribute) != nil:
			replacements, _ := value.(*jsontree.Map)
			for key, replacement := range replacements.All() {
				target.Map(attribute).Set(key, replacement)
			}
		default:
			target.Set(attribute, value)
		}
	}
}

// asList reads a lone value as a list of one, as CloudFormation does for DependsOn.
func asList(value jsontree.Value) []jsontree.Value {
	if list, ok := value.([]jsontree.Value); ok || value == nil {
		return list
	}
	return []jsontree.Value{value}
}

// removeNulls deletes null values, which is how a user deletes a generated property. It changes mappings in place, and
// returns the value because a list may shrink.
func removeNulls(value jsontree.Value) jsontree.Value {
	switch value := value.(type) {
	case *jsontree.Map:
		value.DeleteNulls()
		for key, item := range value.All() {
			value.Set(key, removeNulls(item))
		}
	case []jsontree.Value:
		kept := value[:0]
		for _, item := range value {
			if item != nil {
				kept = append(kept, removeNulls(item))
			}
		}
		return kept
	}
	return value
}
