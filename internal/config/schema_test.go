package config

import (
	"bytes"
	"encoding/json"
	"maps"
	"math/big"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"go.yaml.in/yaml/v3"

	"github.com/sandpit/sandpit/internal/config/jsontree"
	"github.com/sandpit/sandpit/internal/testkit"
)

func compileSchema(t *testing.T) *jsonschema.Schema {
	t.Helper()
	schema, err := jsonschema.NewCompiler().Compile(filepath.Join("..", "..", "schema", "serverless.schema.json"))
	testkit.Check(t, err)
	return schema
}

// validateYAML gives the schema what an editor would: the file with its variables unresolved.
func validateYAML(t *testing.T, schema *jsonschema.Schema, content string) error {
	t.Helper()
	l := newLoader(Options{})
	l.variables = &resolver{}
	written := setting{loader: l, value: parseYAML(l.report, "", content).asWritten()}.json()
	document, err := jsonschema.UnmarshalJSON(bytes.NewReader(written))
	testkit.Check(t, err)
	return schema.Validate(document)
}

func TestSchemaJudgesTheCases(t *testing.T) {
	schema := compileSchema(t)
	for name, content := range readCases(t, "valid") {
		if err := validateYAML(t, schema, content); err != nil {
			t.Errorf("%s: %v", name, err)
		}
	}
	// These take resolving variables, or comparing keys.
	beyondSchema := []string{"variable-cycle", "variable-unresolved", "alarms-without-metrics"}
	for name, content := range readCases(t, "invalid") {
		if accepted := validateYAML(t, schema, content) == nil; accepted != slices.Contains(beyondSchema, name) {
			t.Errorf("%s: accepted is %v", name, accepted)
		}
	}
}

// A place is a key path that the schema describes, with what it allows there.
type place struct {
	path   []string
	keys   []string // of a closed mapping
	probes []any    // each enum value and each bound with its neighbours
}

// placesOf walks a schema. Lists get the key "0", and open mappings "errors",
// which is also the name of the default filter.
func placesOf(schema *jsonschema.Schema, path []string) []place {
	here := place{path: path}
	var below []place
	descend := func(key string, child any) {
		if child, ok := child.(*jsonschema.Schema); ok && child != nil {
			below = append(below, placesOf(child, append(slices.Clone(path), key))...)
		}
	}
	for todo := []*jsonschema.Schema{schema}; len(todo) > 0; todo = todo[1:] {
		s := todo[0]
		if todo = append(todo, s.AnyOf...); s.Ref != nil {
			todo = append(todo, s.Ref)
		}
		if s.Enum != nil {
			here.probes = append(here.probes, s.Enum.Values...)
		}
		for _, bound := range []*big.Rat{s.Minimum, s.Maximum} {
			if bound != nil {
				n := bound.Num().Int64()
				here.probes = append(here.probes, n-1, n, n+1)
			}
		}
		if s.AdditionalProperties == false {
			here.keys = slices.Sorted(maps.Keys(s.Properties))
		}
		for key, child := range s.Properties {
			descend(key, child)
		}
		descend("errors", s.AdditionalProperties)
		descend("0", s.Items2020)
	}
	return append(below, here)
}

// probeBase has the keys that others depend on, so that one value at a time can be wrong.
const probeBase = `
service: demo
configValidationMode: error
provider:
  name: aws
  stackParameters: [{ParameterKey: A, ParameterValue: a}]
  rollbackConfiguration: {RollbackTriggers: [{Arn: 'arn:a', Type: 'AWS::CloudWatch::Alarm'}]}
sandboxes:
  errors:
    artifact: ./app
    vpc: {subnetIds: [a], securityGroupIds: [a]}
    egress: {secrets: [{host: a.example, header: A, value: a}]}
`

// probeFunction joins probeBase only for probes of a function, since it makes many of the provider's keys a mistake.
const probeFunction = `
handler: a.b
package: {individually: true}
vpc: {subnetIds: [a], securityGroupIds: [a]}
`

// with returns base with value at path.
func with(base any, path []string, value any) any {
	if len(path) == 0 {
		return value
	}
	if path[0] == "0" {
		items, _ := base.([]any)
		return []any{with(append(items, nil)[0], path[1:], value)}
	}
	mapping := map[string]any{}
	written, _ := base.(map[string]any)
	maps.Copy(mapping, written)
	mapping[path[0]] = with(written[path[0]], path[1:], value)
	return mapping
}

// prober asks the schema and Load about a configuration with one value changed.
type prober struct {
	t      *testing.T
	schema *jsonschema.Schema
	dir    string
	base   any
}

func (p prober) try(path []string, value any) (schemaErr, loadErr error) {
	if len(path) > 2 && path[0] == "functions" {
		var function any
		testkit.Check(p.t, yaml.Unmarshal([]byte(probeFunction), &function))
		p.base = with(with(p.base, []string{"sandboxes"}, nil), path[:2], function)
	}
	if len(path) > 5 && path[2] == "events" {
		p.base = with(p.base, path[:5], map[string]any{"method": "get", "path": "/"})
	}
	content, err := json.Marshal(with(p.base, path, value))
	testkit.Check(p.t, err)
	testkit.Check(p.t, os.WriteFile(filepath.Join(p.dir, "serverless.json"), content, 0o644))
	_, loadErr = Load(Options{Dir: p.dir, SkipArtifactCheck: true})
	return validateYAML(p.t, p.schema, string(content)), loadErr
}

var (
	// crossChecks matches the refusals that depend on another key, which the schema does not attempt.
	crossChecks = regexp.MustCompile(`at most evaluationPeriods|make evaluationPeriods at most|cannot be used together|has no filter of this name|` +
		`allows version 4|does not support (layers|webApps)|provider.name: missing`)
	offeredKeys = regexp.MustCompile(`unknown key; use .*|this key, only [^;]*`)
)

func TestSchemaAndValidatorAgree(t *testing.T) {
	p := prober{t: t, schema: compileSchema(t), dir: writeService(t, nil)}
	testkit.Check(t, yaml.Unmarshal([]byte(probeBase), &p.base))
	shapes := []any{"some text", []any{[]any{}}, map[string]any{"zzzzzz": []any{}}}

	for _, place := range placesOf(p.schema, nil) {
		for _, value := range slices.Concat(place.probes, shapes) {
			schemaErr, loadErr := p.try(place.path, value)
			if (schemaErr == nil) != (loadErr == nil) && (loadErr == nil || !crossChecks.MatchString(loadErr.Error())) {
				t.Errorf("%s: %s\nthe schema says: %v\nLoad says: %v", strings.Join(place.path, "."), jsontree.JSON(value), schemaErr, loadErr)
			}
		}
		if place.keys != nil {
			equal(t, place.keys, slices.Sorted(slices.Values(p.keysThatLoadKnows(place.path))))
		}
	}
}

// keysThatLoadKnows reads them from the message about an unknown key, where that lists them.
func (p prober) keysThatLoadKnows(path []string) []string {
	switch strings.Join(path, ".") {
	case "":
		return serviceKeys
	case "provider":
		return providerKeys
	}
	_, err := p.try(append(slices.Clone(path), "zzzzzz"), true)
	if err == nil {
		return nil
	}
	var keys []string
	for _, quoted := range regexp.MustCompile(`"(\w+)"`).FindAllStringSubmatch(offeredKeys.FindString(err.Error()), -1) {
		keys = append(keys, quoted[1])
	}
	return keys
}
