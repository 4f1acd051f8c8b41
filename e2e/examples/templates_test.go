//go:build linux

package examples

import (
	"archive/zip"
	"encoding/json"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/sandpit/sandpit/internal/cli/scaffold"
	"github.com/sandpit/sandpit/internal/testkit"
)

// zippedFiles returns the files of all the zips under dir.
func zippedFiles(t *testing.T, dir string) map[string][]byte {
	files := map[string][]byte{}
	testkit.Check(t, filepath.WalkDir(dir, func(path string, _ os.DirEntry, err error) error {
		if filepath.Ext(path) != ".zip" {
			return err
		}
		archive, err := zip.OpenReader(path)
		testkit.Check(t, err)
		for _, file := range archive.File {
			if !strings.HasSuffix(file.Name, "/") {
				files[file.Name], err = fs.ReadFile(archive, file.Name)
				testkit.Check(t, err)
			}
		}
		return archive.Close()
	}))
	return files
}

// sharingGoCache returns an environment whose go ignores -trimpath, which would compile
// the SDKs a second time. What that flag is for, e2e/deploy tests with a small program.
func sharingGoCache(t *testing.T) []string {
	const script = `#!/bin/sh
for arg; do shift; [ "$arg" = -trimpath ] || set -- "$@" "$arg"; done
exec "$GOROOT/bin/go" "$@"
`
	dir := t.TempDir()
	testkit.Check(t, os.WriteFile(filepath.Join(dir, "go"), []byte(script), 0o755))
	env := []string{"PATH=" + dir + ":" + os.Getenv("PATH")}
	for _, name := range []string{"GOROOT", "GOCACHE", "GOMODCACHE"} {
		env = append(env, name+"="+goEnv(t, name))
	}
	return env
}

func TestPackagesPassAWSValidator(t *testing.T) {
	installed := os.Getenv("SANDPIT_TEST_VALIDATOR")
	if installed == "" {
		testkit.Skip(t, "it needs SANDPIT_TEST_VALIDATOR to name AWS's validator, which .ci/run installs")
	}
	shipped := map[string][]string{
		"minimal":  {"Dockerfile", "server.mjs"},
		"complete": {"Dockerfile", "identity.mjs", "server.mjs"},
		"self-hosted-webhook": {
			".dockerignore", "Dockerfile", "bootstrap", "go.mod", "go.sum", "internal/assignment/assignment.go",
			"worker/hooks.go", "worker/key.go", "worker/main.go", "worker/session.go",
		},
	}
	// The control shows that the validator is being heard.
	const control = "control.json"
	templates := map[string]string{control: `{"Resources": {"Image": {"Type": "AWS::Lambda::MicrovmImage"}}}`}
	env := sharingGoCache(t)
	for _, example := range scaffold.All {
		if !example.OnAWS {
			continue
		}
		p := newProject(t, example.Name)
		p.Env = env
		testkit.WriteTree(t, p.Dir, map[string]string{".env": "ANTHROPIC_ENVIRONMENT_ID=env_1\n"})
		p.succeed("package", "--bucket", "deployments", "--base-image-version", "3")
		packaged := filepath.Join(p.Dir, ".serverless")
		files := zippedFiles(t, packaged)
		if diff := cmp.Diff(shipped[example.Name], slices.Sorted(maps.Keys(files))); diff != "" {
			t.Errorf("the zips of %s:\n%s", example.Name, diff)
		}
		template, err := os.ReadFile(filepath.Join(packaged, "cloudformation-template-update-stack.json"))
		testkit.Check(t, err)
		templates[example.Name+".json"] = string(template)
		if example.Name == "self-hosted-webhook" && runtime.GOARCH == "amd64" {
			checkLauncherAsAFunction(p, files["bootstrap"], template)
		}
	}

	paths, err := filepath.Glob(filepath.Join(testkit.WriteTree(t, t.TempDir(), templates), "*.json"))
	testkit.Check(t, err)
	node := exec.CommandContext(t.Context(), "node", append([]string{"../../internal/deploy/template/testdata/validator/validate.cjs", installed}, paths...)...)
	node.Stderr = t.Output()
	report, err := node.Output()
	testkit.Check(t, err)
	var findings []struct{ Template, Severity, Rule, Message string }
	testkit.Check(t, json.Unmarshal(report, &findings))
	controlFailed := false
	for _, f := range findings {
		// W3030 is a value outside an enum, which the validator only warns of.
		switch fails := f.Severity == "FATAL" || f.Severity == "ERROR" || f.Rule == "W3030"; {
		case f.Template == control:
			controlFailed = controlFailed || fails
		case fails:
			t.Errorf("%s: %s: %s", f.Template, f.Rule, f.Message)
		}
	}
	if !controlFailed {
		t.Error("the validator accepted an image with no properties")
	}
}
