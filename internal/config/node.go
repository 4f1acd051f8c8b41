package config

import (
	"regexp"
	"strconv"
	"strings"
)

// Limits on what one file may hold.
const (
	maxFileBytes = 4 << 20
	maxDepth     = 100       // of mappings and lists, and of variables
	maxValues    = 1_000_000 // once aliases or variables are expanded
)

type kind int

const (
	nullKind kind = iota
	stringKind
	numberKind
	boolKind
	listKind
	mappingKind
	// unknownKind marks a value that could not be resolved. The cause is already reported, so later checks ignore it.
	unknownKind
)

// node is a value from a YAML or JSON file. It does not change once it is
// built, because aliases and variables share it.
type node struct {
	kind kind
	at   position

	text       string // of a scalar, as written
	isTemplate bool   // text may hold variables that have yet to be resolved

	origins []string // the files that gave parts of text, if variables made it

	items []*node // of a list

	keys   []string // of a mapping, in the file's order
	fields map[string]field
}

// field is a value in a mapping, with the position of its key.
type field struct {
	at    position
	value *node
}

var (
	nullNode    = &node{kind: nullKind}
	unknownNode = &node{kind: unknownKind}
)

// jsonNumber does not match 007 or 0x1F. Those stay text, so that an account id keeps its leading zeros. They still convert
// where a number is expected.
var jsonNumber = regexp.MustCompile(`^-?(0|[1-9]\d*)(\.\d+)?([eE][-+]?\d+)?$`)

// plainNode types an unquoted scalar as YAML 1.2 does: "yes" and dates are text.
func plainNode(text string, at position) *node {
	switch text {
	case "", "~", "null", "Null", "NULL":
		return &node{kind: nullKind, at: at}
	case "true", "True", "TRUE", "false", "False", "FALSE":
		return &node{kind: boolKind, at: at, text: text}
	}
	if jsonNumber.MatchString(text) {
		return &node{kind: numberKind, at: at, text: text}
	}
	return stringNode(text, at)
}

// stringNode returns text from a file, which may hold variables.
func stringNode(text string, at position) *node {
	return &node{kind: stringKind, at: at, text: text, isTemplate: strings.Contains(text, "${")}
}

// literalNode returns text that is taken as it is, even if it holds "${".
func literalNode(text string, origins ...string) *node {
	return &node{kind: stringKind, text: text, origins: origins}
}

func mappingNode(at position) *node {
	return &node{kind: mappingKind, at: at, fields: map[string]field{}}
}

func (n *node) isScalar() bool {
	return n.kind == stringKind || n.kind == numberKind || n.kind == boolKind
}

// sourceFiles returns the short names of the files in which a scalar's text, or a part of it, is written.
func (n *node) sourceFiles() []string {
	if n.at.file != "" {
		return []string{n.at.file}
	}
	return n.origins
}

func (n *node) isEmptyCollection() bool {
	return (n.kind == listKind || n.kind == mappingKind) && len(n.items)+len(n.keys) == 0
}

// asWritten returns a copy of n in which "${" is only text.
func (n *node) asWritten() *node {
	copied := &node{kind: n.kind, at: n.at, text: n.text}
	for _, item := range n.items {
		copied.items = append(copied.items, item.asWritten())
	}
	if n.kind == mappingKind {
		copied = mappingNode(n.at)
	}
	for _, key := range n.keys {
		copied.add(key, field{at: n.fields[key].at, value: n.fields[key].value.asWritten()})
	}
	return copied
}

// add appends a field to a mapping, unless the key is taken.
func (n *node) add(key string, f field) (added bool) {
	if _, taken := n.fields[key]; taken {
		return false
	}
	n.keys = append(n.keys, key)
	n.fields[key] = f
	return true
}

// addUnique appends a field to the mapping at path, and reports a repeated key.
func (n *node) addUnique(r *report, path, key string, f field) {
	if !n.add(key, f) {
		r.add(fatal, f.at, childPath(path, key), "duplicate key, first set on line %d; remove or rename one of the two", n.fields[key].at.line)
	}
}

// child returns a mapping's value or a list's item, or null if there is none.
func (n *node) child(key string) *node {
	if f, ok := n.fields[key]; ok {
		return f.value
	}
	if i, err := strconv.Atoi(key); err == nil && i >= 0 && i < len(n.items) {
		return n.items[i]
	}
	return nullNode
}

// String describes the value for a message.
func (n *node) String() string {
	switch n.kind {
	case stringKind:
		return strconv.Quote(truncate(n.text))
	case numberKind, boolKind:
		return truncate(n.text)
	case listKind:
		return "a list"
	case mappingKind:
		if name := n.intrinsicName(); name != "" {
			return "the CloudFormation function " + name
		}
		return "a mapping"
	default:
		return "nothing"
	}
}
