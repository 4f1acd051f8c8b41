package config

import (
	"encoding/json"
	"slices"
	"strings"

	"github.com/sandpit/sandpit/internal/config/jsontree"
)

// shortTags are YAML's spellings of CloudFormation's functions.
//
// https://docs.aws.amazon.com/AWSCloudFormation/latest/TemplateReference/intrinsic-function-reference.html
var shortTags = []string{
	"!Ref", "!Condition", "!And", "!Base64", "!Cidr", "!Equals", "!FindInMap", "!GetAtt", "!GetAZs",
	"!If", "!ImportValue", "!Join", "!Not", "!Or", "!Select", "!Split", "!Sub",
}

// expandShortTag returns the long form: {"Ref": x} for "!Ref x".
func expandShortTag(tag string, argument *node) *node {
	name := strings.TrimPrefix(tag, "!")
	if name != "Ref" && name != "Condition" {
		name = "Fn::" + name
	}
	at := argument.at
	if name == "Fn::GetAtt" && argument.kind == stringKind {
		if resource, attribute, ok := cutOutsideVariables(argument.text, '.'); ok {
			argument = &node{kind: listKind, at: at, items: []*node{stringNode(resource, at), stringNode(attribute, at)}}
		}
	}
	function := mappingNode(at)
	function.add(name, field{at: at, value: argument})
	return function
}

// cutOutsideVariables cuts text at the first separator that is not inside ${...}.
func cutOutsideVariables(text string, separator byte) (before, after string, found bool) {
	open := 0
	for i := range len(text) {
		switch {
		case text[i] == '{':
			open++
		case text[i] == '}':
			open--
		case text[i] == separator && open == 0:
			return text[:i], text[i+1:], true
		}
	}
	return text, "", false
}

// intrinsicName returns the CloudFormation function that n calls, or "".
func (n *node) intrinsicName() string {
	if len(n.keys) == 1 && jsontree.IsFunction(n.keys[0]) {
		return truncate(n.keys[0])
	}
	return ""
}

func (s setting) json() json.RawMessage { return jsontree.JSON(s.tree()) }

// tree returns the setting and all that is in it, with variables resolved.
func (s setting) tree() jsontree.Value { return s.treeInside(nil) }

func (s setting) treeInside(enclosing []*node) jsontree.Value {
	switch {
	case slices.Contains(enclosing, s.value):
		s.strict().refuse("%s contains itself; break the cycle", s.variable)
		return nil
	case len(enclosing) > maxDepth:
		s.strict().refuse(tooDeep, maxDepth)
		return nil
	}
	enclosing = append(enclosing, s.value)

	switch s.value.kind {
	case stringKind:
		return s.value.text
	case numberKind:
		return json.Number(s.value.text)
	case boolKind:
		return strings.EqualFold(s.value.text, "true")
	case listKind:
		items := []jsontree.Value{}
		for _, item := range s.list() {
			items = append(items, item.treeInside(enclosing))
		}
		return items
	case mappingKind:
		mapping := &jsontree.Map{}
		for _, key := range s.keys() {
			mapping.Set(key, s.get(key).treeInside(enclosing))
		}
		return mapping
	default:
		return nil
	}
}
