package template

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sandpit/sandpit/internal/testkit"
)

// validatorVariable names the directory in which testdata/validator's package is installed.
const validatorVariable = "SANDPIT_TEST_VALIDATOR"

type finding struct {
	Template, Severity, Rule, Message string
}

// fails counts W3030, a value outside an enum, which the validator only warns of.
func (f finding) fails() bool {
	return f.Severity == "FATAL" || f.Severity == "ERROR" || f.Rule == "W3030"
}

func TestTemplatesPassAWSValidator(t *testing.T) {
	installed := os.Getenv(validatorVariable)
	if installed == "" {
		testkit.Skip(t, validatorVariable+` is not set; run "npm ci" on a copy of testdata/validator, and set it to that directory`)
	}

	templates := map[string]*Template{
		"long-ids": build(t, header+"sandboxes:\n  "+strings.Repeat("a", 300)+": {artifact: ./app}"),
	}
	for _, name := range caseNames(t) {
		// One case has a made-up key, which the validator sees through.
		templates[name] = build(t, strings.Replace(caseConfig(t, name), "key/logs", "key/1234abcd-12ab-34cd-56ef-1234567890ab", 1))
	}
	extras, err := filepath.Glob("testdata/extra/*.yml")
	testkit.Check(t, err)
	for _, path := range extras {
		templates[filepath.Base(path)] = build(t, readFile(t, path))
	}
	templates["bucket-only"], err = BuildBucketOnly(load(t, extraConfig(t, "own-bucket")))
	testkit.Check(t, err)

	// This one shows that the validator knows the image's type and is being heard.
	const control = "control"
	templates[control] = build(t, oneSandbox+"resources: {extensions: {AppImage: {Properties: {AdditionalOsCapabilities: [SOME]}}}}")

	controlFailed := false
	for _, f := range validate(t, installed, templates) {
		if f.fails() && f.Template == control+".json" {
			controlFailed = true
		} else if f.fails() {
			t.Errorf("%s: %s: %s", f.Template, f.Rule, f.Message)
		}
	}
	if !controlFailed {
		t.Error("the validator accepted a capability that does not exist")
	}
}

// validate takes all templates at once, since the validator needs seconds to start.
func validate(t *testing.T, installed string, templates map[string]*Template) []finding {
	t.Helper()
	dir := t.TempDir()
	node := exec.CommandContext(t.Context(), "node", "testdata/validator/validate.cjs", installed)
	for name, built := range templates {
		path := filepath.Join(dir, name+".json")
		testkit.Check(t, os.WriteFile(path, built.JSON(false), 0o644))
		node.Args = append(node.Args, path)
	}
	node.Stderr = t.Output()
	report, err := node.Output()
	testkit.Check(t, err)
	var findings []finding
	testkit.Check(t, json.Unmarshal(report, &findings))
	return findings
}
