package api

import (
	"os"
	"regexp"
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
	s := &server{}
	lists := map[string][]route{"awsRoutes": nil, "ownRoutes": s.ownRoutes(), "guestRoutes": s.guestRoutes(), "portRoutes": s.portRoutes()}
	source, err := os.ReadFile("api.go")
	testkit.Check(t, err)
	var served []string
	for _, used := range regexp.MustCompile(`s\.(\w+Routes)\(\)`).FindAllStringSubmatch(string(source), -1) {
		list, known := lists[used[1]]
		if !known {
			t.Errorf("add %s to this test's lists", used[1])
		}
		for _, rt := range list {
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
