package template

import (
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

// caseNames returns the cases whose resources and outputs, as Serverless Framework
// 4.41 generates them, are in testdata/cases.
func caseNames(t *testing.T) []string {
	t.Helper()
	paths, err := filepath.Glob("testdata/cases/*.json")
	if len(paths) == 0 {
		t.Fatalf("found no cases: %v", err)
	}
	for i, path := range paths {
		paths[i] = strings.TrimSuffix(filepath.Base(path), ".json")
	}
	return paths
}

func caseConfig(t *testing.T, name string) string {
	t.Helper()
	return readFile(t, "../../config/testdata/valid/"+name+".yml")
}

func TestCasesMatchServerlessFramework(t *testing.T) {
	for _, name := range caseNames(t) {
		t.Run(name, func(t *testing.T) {
			yaml := caseConfig(t, name)
			want, got := parse(t, readFile(t, "testdata/cases/"+name+".json")), parse(t, string(build(t, yaml).JSON(true)))
			delete(at(got, outputsKey).(object), BucketOutput)

			written := load(t, yaml).Resources
			for _, section := range []string{resourcesKey, outputsKey} {
				wanted, generated := at(want, section).(object), at(got, section).(object)
				for id := range written.Map(section).All() {
					if generated[id] == nil {
						t.Errorf("the user's %s is missing", id)
					} else if wanted[id] == nil {
						delete(generated, id)
					}
				}
				widenTrust(t, wanted)
				equal(t, meaningOf(t, generated), meaningOf(t, wanted))
			}
		})
	}
}

// widenTrust makes the two changes by which our build and execution roles' trust differs from a case's.
func widenTrust(t *testing.T, entries object) {
	t.Helper()
	for id, entry := range entries {
		if at(entry, "Type") != TypeRole || !strings.HasSuffix(id, "ImageBuildRole") && !strings.HasSuffix(id, "ExecutionRole") {
			continue
		}
		trusted := at(entry, "Properties.AssumeRolePolicyDocument.Statement").([]any)[0].(object)
		trusted["Action"] = []any{trusted["Action"], "sts:TagSession"}
		trusted["Condition"] = object{"StringEqualsIfExists": at(trusted, "Condition.StringEquals")}
	}
}

var generatedDescription = regexp.MustCompile(` sandbox \((sandpit|Serverless Framework)\)$`)

// meaningOf replaces, in resources or outputs, what may be worded or laid out freely.
func meaningOf(t *testing.T, entries object) object {
	t.Helper()
	for _, value := range entries {
		entry := value.(object)
		properties, _ := entry["Properties"].(object)
		switch entry["Type"] {
		case nil:
			entry["Description"] = entry["Description"] != nil
		case TypeAlarm:
			properties["AlarmDescription"] = properties["AlarmDescription"] != nil
		case TypeDashboard:
			properties["DashboardBody"] = dashboardMeaning(t, properties["DashboardBody"])
		case TypeImage:
			properties["Description"] = generatedDescription.ReplaceAllString(properties["Description"].(string), "")
			if arguments, ok := at(properties, "CodeArtifact.Uri.Fn::Sub").([]any); ok {
				properties["CodeArtifact"] = object{"Uri": strings.Replace(arguments[0].(string), "${B}", at(arguments[1], "B").(string), 1)}
			}
		}
	}
	return entries
}

// dashboardMeaning returns what each widget shows.
func dashboardMeaning(t *testing.T, body any) []any {
	t.Helper()
	text, plain := body.(string)
	if !plain {
		text = at(body, "Fn::Sub").(string)
	}
	meaning := []any{plain}
	for _, w := range at(parse(t, text), "widgets").([]any) {
		for _, key := range []string{"markdown", "region", "alarms", "metrics", "stat", "query"} {
			meaning = append(meaning, at(w, "properties."+key))
		}
		lines, _ := at(w, "properties.annotations.horizontal").([]any)
		for _, line := range lines {
			meaning = append(meaning, at(line, "value"))
		}
	}
	return slices.DeleteFunc(meaning, func(value any) bool { return value == nil })
}
