package config

import (
	"slices"

	"github.com/sandpit/sandpit/internal/config/jsontree"
)

const extensionsKey = "extensions"

var (
	// The sections of a template: those that map names to entries, and the rest.
	//
	// https://docs.aws.amazon.com/AWSCloudFormation/latest/UserGuide/template-anatomy.html
	mappingSections = []string{"Resources", "Outputs", "Parameters", "Conditions", "Mappings", "Metadata", "Rules", "Hooks", "Globals"}
	otherSections   = []string{"AWSTemplateFormatVersion", "Description", "Transform"}

	extensionKeys = []string{
		"Properties", "Metadata", "DependsOn", "Condition", "CreationPolicy", "DeletionPolicy", "UpdatePolicy", "UpdateReplacePolicy",
	}
)

// readResources merges the one or several blocks of "resources". It checks only
// what merging relies on, and leaves the rest to CloudFormation.
func readResources(s setting) (sections, extensions *jsontree.Map) {
	blocks := []setting{s}
	if s.value.kind == listKind {
		blocks = s.list()
	}
	sections = &jsontree.Map{}
	for _, block := range blocks {
		checkResourceBlock(block)
		written, _ := block.tree().(*jsontree.Map)
		// An empty "Resources:" must not wipe out what is generated.
		written.DeleteNulls()
		sections.Merge(written)
	}
	extensions = sections.Map(extensionsKey)
	sections.Delete(extensionsKey)
	return sections, extensions
}

func checkResourceBlock(block setting) {
	block.allow(slices.Concat(mappingSections, otherSections, []string{extensionsKey})...)
	for _, section := range mappingSections {
		block.get(section).keys()
	}
	extensions := block.get(extensionsKey)
	for _, id := range extensions.keys() {
		extension := extensions.get(id).allow(extensionKeys...)
		extension.get("Properties").keys()
		extension.get("Metadata").keys()
		for _, dependency := range extension.get("DependsOn").list() {
			dependency.required().text()
		}
	}
}
