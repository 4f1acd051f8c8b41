package deploy

import (
	"bytes"
	"encoding/json"
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/sandpit/sandpit/internal/deploy/template"
)

// outline holds the few parts of a template that a deployment reads. Any tool may have written the template, so a part with
// an unexpected shape counts as absent. A YAML template counts as empty.
type outline struct {
	Transform json.RawMessage
	Resources map[string]outlinedResource

	whole any
}

type outlinedResource struct {
	Type           string
	DeletionPolicy string
	Properties     struct {
		EnvironmentVariables []struct{ Key string }
		LogGroupName         struct{ Ref string }

		// These belong to API Gateway's routes. JSON keys match them in any case.
		RestAPIID, APIID, ResourceID, ParentID struct{ Ref string }
		HTTPMethod, PathPart, RouteKey         string
	}
}

func parseOutline(body []byte) (o outline) {
	_ = json.Unmarshal(body, &o) // it carries on past a value of the wrong type
	decoder := json.NewDecoder(bytes.NewReader(body))
	decoder.UseNumber()
	_ = decoder.Decode(&o.whole)
	return o
}

// equal ignores layout and the order of keys.
func (o outline) equal(other outline) bool { return reflect.DeepEqual(o.whole, other.whole) }

func (o outline) hasTransform() bool { return o.Transform != nil }

func (o outline) logicalIDs() []string { return slices.Sorted(maps.Keys(o.Resources)) }

func (o outline) hasVariable(imageID, name string) bool {
	return slices.Contains(o.Resources[imageID].Properties.EnvironmentVariables, struct{ Key string }{name})
}

// sandboxParts are the suffixes of the logical ids of a sandbox's resources.
var sandboxParts = []string{"Image", "ImageBuildRole", "ExecutionRole", "Connector", "ConnectorOperatorRole", "LogGroup"}

// generated reports whether sandpit would generate a resource of this id for one of the template's images.
func (o outline) generated(id string) bool {
	// The user chooses a filter's name, so a filter and its alarm are recognised by the filter's log group.
	filter := id
	if name, ok := strings.CutSuffix(id, "Alarm"); ok {
		filter = name + "MetricFilter"
	}
	for imageID, resource := range o.Resources {
		sandbox, isImage := strings.CutSuffix(imageID, "Image")
		part, isPart := strings.CutPrefix(id, sandbox)
		if resource.Type != template.TypeImage || !isImage || !isPart {
			continue
		}
		if slices.Contains(sandboxParts, part) ||
			(strings.HasSuffix(filter, "MetricFilter") && o.Resources[filter].Properties.LogGroupName.Ref == sandbox+"LogGroup") {
			return true
		}
	}
	return id == template.DashboardID
}
