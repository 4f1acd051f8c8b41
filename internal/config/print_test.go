package config

import (
	"strings"
	"testing"

	"github.com/sandpit/sandpit/internal/testkit"
)

const printed = header + `functions: {f: {handler: !Ref H}}
stages:
  dev: {params: {size: '${opt:size, 512}'}}
  prod: {params: {size: '${env:CASE_UNSET}'}}
custom: {id: 007, date: 2012-10-17, ratio: 1.10, text: 'true', list: [a, 1, ~], empty: {}}
sandboxes: {app: {artifact: ./missing, minimumMemory: '${param:size}'}}
`

func TestPrint(t *testing.T) {
	options := Options{Dir: writeService(t, yml(printed))}
	for flags, want := range map[PrintOptions]string{
		{Path: "custom"}:    "id: \"007\"\ndate: \"2012-10-17\"\nratio: 1.10\ntext: \"true\"\nlist:\n  - a\n  - 1\n  - null\nempty: {}\n",
		{Path: "stages"}:    "dev:\n  params:\n    size: 512\nprod:\n  params:\n    size: ${env:CASE_UNSET}\n",
		{Path: "functions"}: "f:\n  handler:\n    Ref: H\n",

		{Format: "json", Path: "sandboxes.app"}:                  "{\n  \"artifact\": \"./missing\",\n  \"minimumMemory\": 512\n}\n",
		{Format: "text", Path: "custom.list"}:                    "a\n1\nnull\n",
		{Format: "text", Path: "custom.list.0"}:                  "a\n",
		{Format: "text", Transform: "keys"}:                      "service\nprovider\nfunctions\nstages\ncustom\nsandboxes\n",
		{Format: "text", Path: "custom.list", Transform: "keys"}: "0\n1\n2\n",
	} {
		got, _, err := Print(options, flags)
		testkit.Check(t, err)
		equal(t, string(got), want)
	}
}

func TestPrintTakesTheSmallestFileThatDevDoes(t *testing.T) {
	const smallest = "sandboxes:\n  work:\n    image: debian\n"
	got, warnings, err := Print(Options{Dir: writeService(t, yml(smallest))}, PrintOptions{})
	testkit.Check(t, err)
	equal(t, string(got), smallest)
	wantProblems(t, warnings)
}

func TestPrintedYAMLReadsBackTheSame(t *testing.T) {
	printAs := func(format, content string) string {
		got, _, err := Print(Options{Dir: writeService(t, yml(content))}, PrintOptions{Format: format})
		testkit.Check(t, err)
		return string(got)
	}
	for name, content := range readCases(t, "valid") {
		t.Run(name, func(t *testing.T) { equal(t, printAs("json", printAs("yaml", content)), printAs("json", content)) })
	}
}

func TestPrintMistakes(t *testing.T) {
	options := Options{Dir: writeService(t, yml(printed+"x-broken: ${env:CASE_UNSET}"))}
	for flags, want := range map[PrintOptions]string{
		{}:                                   "serverless.yml:9: x-broken: ${env:CASE_UNSET} has no value",
		{Format: "toml"}:                     "--format: expected",
		{Transform: "values"}:                "--transform: expected",
		{Path: "custom.dat.a"}:               `--path: there is no custom.dat; did you mean "date"?`,
		{Path: "custom", Format: "text"}:     "--format: text can show only",
		{Path: "service", Transform: "keys"}: `--transform: service is "demo", which has no keys`,
	} {
		if _, _, err := Print(options, flags); err == nil || !strings.HasPrefix(err.Error(), want) {
			t.Errorf("Print(%+v) returned %v, want %q", flags, err, want)
		}
	}
}
