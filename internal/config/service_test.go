package config

import (
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/sandpit/sandpit/internal/testkit"
)

func TestFlagsWinOverTheFile(t *testing.T) {
	content := yml(app() + "provider: {stage: qa, region: eu-west-1, profile: team}")
	s := mustLoad(t, local, content)
	equal(t, []string{s.Name, s.Stage, s.Region, s.Profile}, []string{"demo", "qa", "eu-west-1", "team"})
	s = mustLoad(t, Options{Local: true, Stage: "prod", Region: "cn-north-1", Profile: "me"}, content)
	equal(t, []string{s.Stage, s.Region, s.Profile}, []string{"prod", "cn-north-1", "me"})
}

func TestRegionFromTheEnvironment(t *testing.T) {
	equal(t, mustLoad(t, local, files{"serverless.yml": app(), ".env": "AWS_REGION=eu-north-1"}).Region, "eu-north-1")

	s := mustLoad(t, local, files{"serverless.yml": app(), ".env": "AWS_REGION=auto"})
	equal(t, s.Region, "us-east-1")
	wantProblems(t, s.Warnings, `AWS_REGION: expected a region such as us-east-1, found "auto"`)
}

func TestServiceMistakes(t *testing.T) {
	for name, tc := range map[string]struct {
		options Options
		content files
		want    []string
	}{
		"no file":        {local, nil, []string{"there is no serverless.yml in …artifact: ./app…"}},
		"misnamed":       {local, files{"serverless.yml.txt": ""}, []string{`there is no serverless.yml in …, but there is "serverless.yml.txt"…`}},
		"no named file":  {Options{File: "other.yml"}, nil, []string{"--config: …other.yml does not exist…"}},
		"script":         {local, files{"serverless.ts": ""}, []string{"serverless.ts: sandpit reads only .yml, .yaml and .json files…"}},
		"directory":      {local, files{"serverless.yml/x": ""}, []string{"serverless.yml: cannot be read: it is not a regular file"}},
		"empty":          {local, yml("# later\n"), []string{"serverless.yml: the file is empty…"}},
		"list":           {local, yml("- a"), []string{"serverless.yml: expected a mapping, found a list…"}},
		"no sandboxes":   {local, yml(header), []string{"serverless.yml: sandboxes: there is nothing to run…"}},
		"needed for AWS": {Options{}, yml(app()), []string{`serverless.yml: service: missing; add "service: demo"`, "serverless.yml: provider.name: missing…"}},
		"service name":   {local, yml("service: my_app\n" + app()), []string{`serverless.yml:1: service: expected …, found "my_app"`}},
		"provider":       {local, yml("provider: {name: google}\n" + app()), []string{`serverless.yml:1: provider.name: expected "aws", found "google"`}},
		"version":        {local, yml("frameworkVersion: ^3.1\n" + app()), []string{`serverless.yml:1: frameworkVersion: expected …, found "^3.1"`}},
		"both params":    {local, yml("stages: {}\nparams: {}\n" + app()), []string{"serverless.yml:2: params: cannot be used together…"}},
		"layers": {Options{}, yml(header + "layers: {app: {}}\nfunctions: {}\n" + app()),
			[]string{"serverless.yml:3: layers: sandpit does not support layers, and to deploy without them would delete…"}},
		"web apps": {Options{}, yml(header + "webApps: {site: {}}\n" + app()),
			[]string{"serverless.yml:3: webApps: sandpit does not support webApps, and to deploy without them would delete…"}},
		"long stack name": {Options{Stage: strings.Repeat("a", 124)}, yml(header), []string{"serverless.yml:2: provider.stackName: missing, and …128 characters…"}},
		"shared log group": {Options{}, yml(header + app("observability: &o {logs: {logGroup: g}}") + "  b: {artifact: ./app, observability: *o}"),
			[]string{"serverless.yml:7: sandboxes.b: its log group g is also that of sandboxes.app…"}},
		"flags": {Options{Local: true, Stage: "../x", Region: "us-east1", Params: []string{"size"}}, yml(app()),
			[]string{`--param: expected key=value, found "size"`, `--stage: expected …, found "../x"`, `--region: expected …, found "us-east1"`}},
	} {
		t.Run(name, func(t *testing.T) {
			wantProblems(t, mustFail(t, tc.options, tc.content).Problems, tc.want...)
		})
	}
}

func TestWarnings(t *testing.T) {
	s := mustLoad(t, local, yml(app("observability: {alarms: {}}", "package: {patterns: ['!x']}")+`plugins: [one]
build: {esbuild: true}
provider: {regoin: x, runtime: nodejs22.x}
worker: {}
x-anchors: {}
org: acme
frameworkVersion: '>=3 <5'
`))
	wantProblems(t, s.Warnings,
		"serverless.yml:4: sandboxes.app.observability.alarms: nobody is told…",
		"serverless.yml:6: plugins: sandpit runs no plugins…",
		"serverless.yml:7: build: …no effect…",
		`serverless.yml:8: provider.regoin: unknown key; did you mean "region"?`,
		"serverless.yml:9: worker: unknown key; check its indentation…",
	)
}

func TestPathsStartAtTheFile(t *testing.T) {
	s := mustLoad(t, Options{Local: true, File: "deploy/other.yaml"}, files{"deploy/other.yaml": "sandboxes: {a: {artifact: ../app}}"})
	equal(t, s.Name, "deploy")
	equal(t, s.File, filepath.Join(s.Dir, "other.yaml"))
	equal(t, s.Sandboxes[0].ArtifactDir, filepath.Join(filepath.Dir(s.Dir), "app"))
}

func TestInputsIncludeMissingFiles(t *testing.T) {
	s := mustLoad(t, local, files{"serverless.yaml": app("description: ${file(a.txt), 'none'}")})
	var want []string
	for _, name := range []string{"serverless.yml", "serverless.yaml", ".env.dev", ".env", "a.txt"} {
		want = append(want, filepath.Join(s.Dir, name))
	}
	equal(t, s.Inputs, want)

	failure := mustFail(t, local, yml(app("description: ${file(a.txt)}")))
	equal(t, slices.ContainsFunc(failure.Inputs, func(path string) bool { return filepath.Base(path) == "a.txt" }), true)
}

func TestServiceNameFor(t *testing.T) {
	for dir, want := range map[string]string{
		"demo": "demo", "My App (2)": "My-App-2", "café_bot": "cafe-bot", "2048": "service-2048", "x": "service-x", "日本語": "service", "/": "service",
	} {
		equal(t, serviceNameFor(dir), want)
	}
}

func TestSandboxByName(t *testing.T) {
	s := &Service{Name: "demo", Sandboxes: []Sandbox{{Name: "agent"}, {Name: "worker"}}}
	sandbox, err := s.Sandbox("worker")
	testkit.Check(t, err)
	equal(t, sandbox.Name, "worker")

	if _, err = s.Sandbox("agnet"); err == nil {
		t.Fatal("an unknown name was accepted")
	}
	equal(t, err.Error(), `no sandbox named "agnet": service demo has "agent" and "worker"; did you mean "agent"?`)
}

func TestLocalRunsIgnoreWhatCannotBeDeployed(t *testing.T) {
	dir := writeService(t, yml(header+"layers: {a: {}}\nwebApps: {site: {}}\n"+app()))
	service, err := Load(Options{Dir: dir, Local: true})
	if err != nil || len(service.Warnings) > 0 {
		t.Errorf("got %v, %v", service, err)
	}
}
