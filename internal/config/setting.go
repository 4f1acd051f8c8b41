package config

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
)

// setting is a resolved value together with its place in the configuration.
//
// Its methods report a mistake and carry on as if the key were absent, so the
// code that reads the schema needs no error handling, and one run finds everything.
type setting struct {
	loader *loader
	value  *node
	path   string
	at     position // of its key, or of the nearest enclosing one if it is absent

	variable  string   // as written, if the value came from one
	severity  severity // of mistakes in it and below it
	notNeeded bool     // this run does not use it, so its AWS variables are not looked up
}

// child resolves the variables of n, which is found under key.
func (s setting) child(key string, at position, n *node) setting {
	s.path, s.at, s.variable = childPath(s.path, key), at, ""
	if n.isTemplate {
		s.variable = truncate(n.text)
	}
	var err *variableError
	s.loader.variables.offline = s.notNeeded
	s.value, err = s.loader.variables.resolve(n)
	if err != nil && (!s.notNeeded || !errors.Is(err, errNeedsAWS)) {
		s.loader.report.add(fatal, err.at, s.path, "%v", err)
	}
	return s
}

// get returns the value under key. Everything below an unknown value is unknown.
func (s setting) get(key string) setting {
	if f, ok := s.value.fields[key]; ok {
		return s.child(key, f.at, f.value)
	}
	if s.value.kind != nullKind && s.value.kind != mappingKind {
		return s.child(key, s.at, unknownNode)
	}
	return s.child(key, s.at, nullNode)
}

// key returns a setting for messages about key, without resolving its value.
func (s setting) key(key string) setting {
	return s.child(key, s.value.fields[key].at, unknownNode)
}

// has reports whether key is set, without resolving its value.
func (s setting) has(key string) bool {
	return s.value.child(key).kind != nullKind
}

// absent is true for a missing key and for one set to null.
func (s setting) absent() bool { return s.value.kind == nullKind }

// given is true if there is a value to look at.
func (s setting) given() bool { return !s.absent() && s.value.kind != unknownKind }

// isPlainMapping is true for a mapping that is not a CloudFormation function.
func (s setting) isPlainMapping() bool {
	return s.value.kind == mappingKind && s.value.intrinsicName() == ""
}

func (s setting) withSeverity(level severity) setting {
	s.severity = level
	return s
}

// strict makes mistakes fatal, whatever configValidationMode says.
func (s setting) strict() setting { return s.withSeverity(fatal) }

// required refuses a setting that is absent, and returns s.
func (s setting) required() setting {
	if s.absent() {
		s.refuse("missing; give it a value")
	}
	return s
}

func (s setting) withoutAWS() setting {
	s.notNeeded = true
	return s
}

// onlyForAWS marks a setting that has no effect on a local run.
func (s setting) onlyForAWS() setting {
	s.notNeeded = s.notNeeded || s.loader.options.Local
	return s
}

func (s setting) refuse(format string, args ...any) {
	s.loader.report.add(s.severity, s.at, s.path, format, args...)
}

// check refuses the value with err's message, unless err is nil.
func (s setting) check(err error) {
	if err != nil {
		s.refuse("%v", err)
	}
}

func (s setting) warn(format string, args ...any) {
	s.loader.report.add(warning, s.at, s.path, format, args...)
}

// expected refuses the value, if there is one, and says what is expected instead.
func (s setting) expected(format string, args ...any) {
	if !s.given() {
		return
	}
	found := s.value.String()
	if s.variable != "" {
		found += " (from " + s.variable + ")"
	}
	s.refuse("expected %s, found %s", fmt.Sprintf(format, args...), found)
}

// keys returns a mapping's keys in the file's order.
func (s setting) keys() []string {
	if s.value.kind != mappingKind {
		s.expected(`a mapping of "key: value" lines`)
		return nil
	}
	cost := len(s.value.keys)
	for _, key := range s.value.keys {
		cost += len(key) / bytesPerValue
	}
	if !s.loader.variables.spend(s.at, cost) {
		return nil
	}
	return s.value.keys
}

// allow refuses anything but a mapping of the valid keys, and returns s.
func (s setting) allow(valid ...string) setting {
	if s.value.kind != mappingKind {
		s.expected("a mapping with %s", quotedList(valid, "or"))
		return s
	}
	for _, key := range s.keys() {
		if !slices.Contains(valid, key) && !s.loader.report.full(s.severity) {
			s.key(key).refuse("unknown key; %s", suggest(key, valid))
		}
	}
	return s
}

// list returns a list's items. A lone scalar is a list of one.
func (s setting) list() []setting {
	if s.value.isScalar() {
		return []setting{s}
	}
	if s.value.kind != listKind {
		s.expected("a list")
		return nil
	}
	if !s.loader.variables.spend(s.at, len(s.value.items)) {
		return nil
	}
	items := make([]setting, len(s.value.items))
	for i, item := range s.value.items {
		items[i] = s.child(strconv.Itoa(i), item.at, item)
	}
	return items
}
