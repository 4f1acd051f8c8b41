package template

import (
	"encoding/json"
	"os"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/sandpit/sandpit/internal/config"
	"github.com/sandpit/sandpit/internal/testkit"
)

const header = "service: demo\nprovider: {name: aws}\n"

var zeroHash = strings.Repeat("0", 64)

func load(t *testing.T, yaml string) *config.Service {
	t.Helper()
	for _, name := range []string{"AWS_REGION", "CASE_UNSET", "ENABLE_LEGACY_DEPLOYMENT_BUCKET"} {
		t.Setenv(name, "")
		testkit.Check(t, os.Unsetenv(name))
	}
	dir := testkit.WriteTree(t, t.TempDir(), map[string]string{"serverless.yml": yaml, "app/Dockerfile": "FROM scratch\n"})
	service, err := config.Load(config.Options{Dir: dir})
	testkit.Check(t, err)
	return service
}

func standIns(service *config.Service) Inputs {
	bucket := service.Deployment.Bucket
	inputs := Inputs{Bucket: bucket.Name, BucketInStack: bucket.InStack, BaseImageVersion: "1", ArtifactHashes: map[string]string{}}
	if inputs.Bucket == "" {
		inputs.Bucket = "example-deployment-bucket"
	}
	for _, sandbox := range service.Sandboxes {
		inputs.ArtifactHashes[sandbox.Name] = zeroHash
	}
	inputs.FunctionZips = map[string]FunctionZip{}
	for _, function := range service.Functions {
		inputs.FunctionZips[function.Name] = FunctionZip{function.Name, zeroHash}
	}
	return inputs
}

func build(t *testing.T, yaml string) *Template {
	t.Helper()
	service := load(t, yaml)
	built, err := Build(service, standIns(service))
	testkit.Check(t, err)
	return built
}

func readFile(t *testing.T, name string) string {
	t.Helper()
	content, err := os.ReadFile(name)
	testkit.Check(t, err)
	return string(content)
}

type object = map[string]any

func parse(t *testing.T, text string) (value any) {
	t.Helper()
	testkit.Check(t, json.Unmarshal([]byte(text), &value))
	return value
}

// at follows a dotted path of keys, and returns nil if it leads nowhere.
func at(value any, path string) any {
	for key := range strings.SplitSeq(path, ".") {
		parent, _ := value.(object)
		value = parent[key]
	}
	return value
}

// wantAt checks the JSON that is found at each path.
func wantAt(t *testing.T, built *Template, want map[string]string) {
	t.Helper()
	root := parse(t, string(built.JSON(false)))
	for path, text := range want {
		if diff := cmp.Diff(parse(t, text), at(root, path)); diff != "" {
			t.Errorf("%s (-want +got):\n%s", path, diff)
		}
	}
}

func equal(t *testing.T, got, want any) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("mismatch (-want +got):\n%s", diff)
	}
}
