package template

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/sandpit/sandpit/internal/config"
	"github.com/sandpit/sandpit/internal/config/jsontree"
)

// subVariable matches ${Id} and ${Id.Attribute}, but not ${!Text} or ${AWS::Region}.
var subVariable = regexp.MustCompile(`\$\{\s*([A-Za-z0-9]+)(?:\.[^}]*)?\s*\}`)

// references returns the logical ids that the functions in value name.
func references(value jsontree.Value) []string {
	var ids []string
	switch value := value.(type) {
	case []jsontree.Value:
		for _, item := range value {
			ids = append(ids, references(item)...)
		}
	case *jsontree.Map:
		for key, argument := range value.All() {
			ids = append(append(ids, namedBy(key, asList(argument))...), references(argument)...)
		}
	}
	return ids
}

// namedBy returns the logical ids that one function refers to, without those of nested functions.
func namedBy(function string, arguments []jsontree.Value) []string {
	if len(arguments) == 0 {
		return nil
	}
	text, _ := arguments[0].(string)
	switch function {
	case "Ref", "Fn::GetAtt":
		id, _, _ := strings.Cut(text, ".")
		return []string{id}
	case "Fn::Sub":
		own, _ := arguments[len(arguments)-1].(*jsontree.Map)
		var ids []string
		for _, match := range subVariable.FindAllStringSubmatch(text, -1) {
			if own.Get(match[1]) == nil {
				ids = append(ids, match[1])
			}
		}
		return ids
	}
	return nil
}

// dependencies holds, by logical id, the ids that a resource must wait for.
type dependencies map[string][]string

func dependenciesOf(resources *jsontree.Map) dependencies {
	graph := dependencies{}
	for id, r := range resources.All() {
		graph[id] = references(r)
		for _, other := range asList(resources.Map(id).Get("DependsOn")) {
			if other, ok := other.(string); ok {
				graph[id] = append(graph[id], other)
			}
		}
	}
	return graph
}

// path returns the ids that lead from one of starts to goal, both included, or nil.
func (d dependencies) path(starts []string, goal string, seen map[string]bool) []string {
	for _, id := range starts {
		if id == goal {
			return []string{id}
		}
		if seen[id] {
			continue
		}
		seen[id] = true
		if rest := d.path(d[id], goal, seen); rest != nil {
			return append([]string{id}, rest...)
		}
	}
	return nil
}

// cycle is an environment variable whose value depends on the image that holds it.
type cycle struct {
	sandbox  *config.Sandbox
	variable string
	path     string
}

func findCycles(root *jsontree.Map, service *config.Service) []cycle {
	resources := root.Map(resourcesKey)
	graph := dependenciesOf(resources)
	var cycles []cycle
	for i := range service.Sandboxes {
		sandbox := &service.Sandboxes[i]
		image := ImageID(sandbox)
		for _, entry := range asList(resources.Map(image).Map("Properties").Get("EnvironmentVariables")) {
			if path := graph.path(references(entry), image, map[string]bool{}); path != nil {
				variable, _ := entry.(*jsontree.Map)
				name, _ := variable.Get("Key").(string)
				cycles = append(cycles, cycle{sandbox, name, image + " → " + strings.Join(path, " → ")})
			}
		}
	}
	return cycles
}

// withoutInherited returns a copy of service whose sandboxes do not inherit the
// variables that lie on cycles, and a notice for each.
func withoutInherited(service *config.Service, cycles []cycle) (*config.Service, []string) {
	reduced := *service
	reduced.Sandboxes = slices.Clone(service.Sandboxes)
	var notices []string
	for i := range reduced.Sandboxes {
		sandbox := &reduced.Sandboxes[i]
		for _, c := range cycles {
			if c.sandbox.Name != sandbox.Name || !slices.Contains(sandbox.Inheritance.Inherited, c.variable) {
				continue
			}
			sandbox.Environment = slices.DeleteFunc(slices.Clone(sandbox.Environment), func(p config.Pair) bool { return p.Key == c.variable })
			notices = append(notices, fmt.Sprintf("sandbox %s does not inherit %s from provider.environment, since its image would then depend on itself (%s)",
				sandbox.Name, c.variable, c.path))
		}
	}
	return &reduced, notices
}

func refuseCycles(cycles []cycle) error {
	var errs []error
	for _, c := range cycles {
		errs = append(errs, fmt.Errorf("sandboxes.%s.environment.%s: makes the image depend on itself (%s); remove it, or pass the value at launch",
			c.sandbox.Name, c.variable, c.path))
	}
	return errors.Join(errs...)
}
