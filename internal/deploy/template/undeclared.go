package template

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/sandpit/sandpit/internal/config/jsontree"
)

// refuseUndeclared reports each Ref and Fn::GetAtt that CloudFormation is certain to refuse. It skips conditional parts.
func refuseUndeclared(root *jsontree.Map) error {
	if mayDeclareMore(root) {
		return nil
	}
	var errs []error
	for _, section := range []string{resourcesKey, outputsKey} {
		for id := range root.Map(section).All() {
			entry := root.Map(section).Map(id)
			if entry.Get("Condition") != nil {
				continue
			}
			for _, key := range []string{"Properties", "Value", "Export"} {
				errs = append(errs, undeclaredIn(root, entry.Get(key), section+"."+id+"."+key)...)
			}
		}
	}
	return errors.Join(errs...)
}

func undeclaredIn(root *jsontree.Map, value jsontree.Value, path string) (errs []error) {
	switch value := value.(type) {
	case []jsontree.Value:
		for i, item := range value {
			errs = append(errs, undeclaredIn(root, item, fmt.Sprint(path, ".", i))...)
		}
	case *jsontree.Map:
		for key, argument := range value.All() {
			if value.Len() == 1 && (key == "Ref" || key == "Fn::GetAtt") {
				for _, id := range namedBy(key, asList(argument)) {
					if id != "" && !isDeclared(root, id) {
						errs = append(errs, fmt.Errorf("the template's %s has a %s to %q, which is neither a resource nor a parameter; %s", path, key, id, adviceOn(id)))
					}
				}
			}
			if key != "Fn::If" {
				errs = append(errs, undeclaredIn(root, argument, path+"."+key)...)
			}
		}
	}
	return errs
}

func adviceOn(undeclaredID string) string {
	if undeclaredID == BucketID {
		return "a new stack has it only with provider.enableLegacyDeploymentBucket and no other bucket, so give the bucket's name instead"
	}
	return "correct the id, or declare it under resources"
}

func isDeclared(root *jsontree.Map, id string) bool {
	return strings.HasPrefix(id, "AWS::") || root.Map(resourcesKey).Get(id) != nil || root.Map("Parameters").Get(id) != nil
}

// mayDeclareMore reports whether value has a macro or a module, which CloudFormation expands first.
func mayDeclareMore(value jsontree.Value) bool {
	switch value := value.(type) {
	case []jsontree.Value:
		return slices.ContainsFunc(value, mayDeclareMore)
	case *jsontree.Map:
		if kind, _ := value.Get("Type").(string); strings.HasSuffix(kind, "::MODULE") {
			return true
		}
		for key, item := range value.All() {
			if key == "Transform" || key == "Fn::Transform" || strings.HasPrefix(key, "Fn::ForEach") || mayDeclareMore(item) {
				return true
			}
		}
	}
	return false
}
