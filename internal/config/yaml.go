package config

import (
	"errors"
	"io"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
)

// parseYAML returns the one document in text, and reports what is wrong with it.
func parseYAML(r *report, file, text string) *node {
	if line := findLine(text, indentedWithNoBreakSpace.MatchString); line > 0 {
		r.add(fatal, position{file: file, line: line}, "",
			"this line is indented with no-break spaces, which often come from a web page; retype them as plain spaces")
		return unknownNode
	}
	var root *yaml.Node
	for decoder := yaml.NewDecoder(strings.NewReader(text)); ; {
		var document yaml.Node
		err := decoder.Decode(&document)
		if errors.Is(err, io.EOF) {
			break
		}
		if err != nil {
			line, message := explainYAMLError(text, err)
			r.add(fatal, position{file: file, line: line}, "", "%s", message)
			return unknownNode
		}
		if document.Content[0].ShortTag() == "!!null" {
			continue // a stray "---"
		}
		if root != nil {
			r.add(fatal, position{file: file, line: document.Line}, "", `a second YAML document starts here; remove the "---" line`)
			return unknownNode
		}
		root = document.Content[0]
	}
	if root == nil {
		return nullNode
	}
	c := &yamlConverter{report: r, file: file, anchors: map[*yaml.Node]anchor{}}
	converted := c.convert(root, "")
	if c.gaveUp {
		return unknownNode
	}
	return converted
}

// yamlConverter turns the parser's tree into nodes, applying aliases, merge keys and tags.
type yamlConverter struct {
	report  *report
	file    string
	anchors map[*yaml.Node]anchor
	values  int // so far, counting each alias as a copy
	depth   int
	gaveUp  bool // a limit was passed
}

type anchor struct {
	value  *node // nil while it is being converted
	values int
}

func (c *yamlConverter) position(y *yaml.Node) position {
	return position{file: c.file, line: y.Line, column: y.Column}
}

func (c *yamlConverter) refuse(y *yaml.Node, path, format string, args ...any) *node {
	c.report.add(fatal, c.position(y), path, format, args...)
	return unknownNode
}

// withinLimits counts values, and reports the first time that a limit is passed.
func (c *yamlConverter) withinLimits(y *yaml.Node, values int) bool {
	c.values += values
	switch {
	case c.gaveUp:
	case c.values > maxValues:
		c.refuse(y, "", "the file holds more than %d values once its aliases are expanded; use fewer aliases of aliases", maxValues)
	case c.depth > maxDepth:
		c.refuse(y, "", tooDeep, maxDepth)
	default:
		return true
	}
	c.gaveUp = true
	return false
}

func (c *yamlConverter) convert(y *yaml.Node, path string) *node {
	if y.Kind == yaml.AliasNode {
		return c.alias(y, path)
	}
	c.depth++
	defer func() { c.depth-- }()
	before := c.values
	if !c.withinLimits(y, 1) {
		return unknownNode
	}
	if y.Anchor != "" {
		c.anchors[y] = anchor{}
	}
	n := c.tagged(y, path, c.untagged(y, path))
	if y.Anchor != "" {
		c.anchors[y] = anchor{value: n, values: c.values - before}
	}
	return n
}

func (c *yamlConverter) alias(y *yaml.Node, path string) *node {
	target, seen := c.anchors[y.Alias]
	switch {
	case !seen:
		return c.convert(y.Alias, path)
	case target.value == nil:
		return c.refuse(y, path, "*%s is used inside the value that it names; move it outside", y.Value)
	case !c.withinLimits(y, target.values):
		return unknownNode
	}
	return target.value
}

func (c *yamlConverter) untagged(y *yaml.Node, path string) *node {
	switch {
	case y.Kind == yaml.MappingNode:
		return c.mapping(y, path)
	case y.Kind == yaml.SequenceNode:
		list := &node{kind: listKind, at: c.position(y)}
		for i, item := range y.Content {
			list.items = append(list.items, c.convert(item, childPath(path, strconv.Itoa(i))))
		}
		return list
	case y.Style == 0:
		return plainNode(y.Value, c.position(y))
	default:
		return stringNode(y.Value, c.position(y))
	}
}

func (c *yamlConverter) tagged(y *yaml.Node, path string, n *node) *node {
	if y.Style&yaml.TaggedStyle == 0 {
		return n
	}
	switch y.Tag {
	case "!!str", "!!map", "!!seq":
		return n
	case "!!int", "!!float", "!!bool", "!!null":
		return plainNode(y.Value, n.at)
	}
	if !slices.Contains(shortTags, y.Tag) {
		if near := nearest(y.Tag, shortTags); near != "" {
			return c.refuse(y, path, "unknown tag %s; did you mean %s?", truncate(y.Tag), near)
		}
		return c.refuse(y, path, `unknown tag %s; put quotes around text that starts with "!"`, truncate(y.Tag))
	}
	return expandShortTag(y.Tag, n)
}

// mapping inserts merged keys at the position of their "<<". The mapping's own keys win over merged ones, and an earlier
// alias wins over a later one.
func (c *yamlConverter) mapping(y *yaml.Node, path string) *node {
	own := mappingNode(c.position(y))
	var parts []*node // whose keys make up the result, in order
	for pair := range slices.Chunk(y.Content, 2) {
		key, value := pair[0], pair[1]
		at := c.position(key)
		if key.Kind == yaml.AliasNode {
			key = key.Alias
		}
		switch {
		case key.Kind != yaml.ScalarNode:
			c.refuse(key, path, `a key must be text; put quotes around a value that starts with "{{"`)
		case key.Tag == "!!merge":
			parts = append(parts, c.mergeSources(value, childPath(path, "<<"))...)
		default:
			own.addUnique(c.report, path, key.Value, field{at: at, value: c.convert(value, childPath(path, key.Value))})
			parts = append(parts, &node{keys: []string{key.Value}})
		}
	}

	merged := mappingNode(own.at)
	for _, part := range parts {
		for _, key := range part.keys {
			f, isOwn := own.fields[key]
			if !isOwn {
				f = part.fields[key]
			}
			merged.add(key, f)
		}
	}
	return merged
}

func (c *yamlConverter) mergeSources(y *yaml.Node, path string) []*node {
	value := c.convert(y, path)
	sources := []*node{value}
	if value.kind == listKind {
		sources = value.items
	}
	for _, source := range sources {
		if source.kind != mappingKind && source.kind != unknownKind {
			c.refuse(y, path, "expected an alias of a mapping, such as *defaults, found %s", source)
			return nil
		}
	}
	return sources
}
