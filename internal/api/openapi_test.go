package api

import (
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"go.yaml.in/yaml/v3"

	"github.com/sandpit/sandpit/internal/api/wire"
	"github.com/sandpit/sandpit/internal/testkit"
)

// e2e/agents checks real replies against the same file.
func TestOpenAPIHasEveryRouteAndNoOther(t *testing.T) {
	s := &server{Options: Options{Control: newControl(true, t.Output())}}
	var served []string
	for _, rt := range s.routes() {
		if strings.HasPrefix(rt.Path, wire.Prefix) {
			served = append(served, rt.Method+" "+rt.Path+" "+rt.Name)
		}
	}

	text, err := os.ReadFile("../../docs/openapi.yaml")
	testkit.Check(t, err)
	var file struct {
		Paths map[string]map[string]yaml.Node
	}
	testkit.Check(t, yaml.Unmarshal(text, &file))
	var described []string
	for path, methods := range file.Paths {
		delete(methods, "parameters")
		for method, node := range methods {
			var operation struct {
				ID string `yaml:"operationId"`
			}
			testkit.Check(t, node.Decode(&operation))
			described = append(described, strings.ToUpper(method)+" "+wire.Prefix+path+" "+operation.ID)
		}
	}
	slices.Sort(served)
	slices.Sort(described)
	if diff := cmp.Diff(served, described); diff != "" {
		t.Errorf("docs/openapi.yaml is out of step (-served +described):\n%s", diff)
	}
}
