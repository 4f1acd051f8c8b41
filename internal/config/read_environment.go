package config

import (
	"fmt"
	"strings"
	"unicode"
	"unicode/utf8"
)

// Lambda MicroVMs' limits on an image's environment. Lengths are in characters.
const (
	maxVariables     = 100
	maxVariableName  = 256
	maxVariableValue = 4096
)

// readEnvironment gives a sandbox the provider's variables only if it asks for
// them: they are meant for functions, and a sandbox runs untrusted code.
func readEnvironment(sandbox, provider setting) ([]Pair, Inheritance) {
	own := sandbox.get("environment")
	pairs := own.pairs(checkVariable)

	provider.severity, provider.notNeeded = sandbox.severity, sandbox.notNeeded
	inherit := sandbox.get("inheritEnvironment")
	_, decided := parseBool(inherit.value.text)
	inheritance := Inheritance{Decided: decided}
	if inherit.boolean(false) {
		shared := provider.get("environment").pairs(checkVariable)
		inheritance.Inherited = namesNotIn(pairs, pairKeys(shared))
		pairs = overlay(shared, pairs)
	} else if shared := provider.onlyForAWS().get("environment"); shared.value.kind == mappingKind {
		inheritance.Withheld = namesNotIn(pairs, shared.keys())
	}
	if inherit.absent() && len(inheritance.Withheld) > 0 {
		inherit.warn("not set, so the sandbox does not get %s from provider.environment; set it to true to pass them on, or to false to silence this",
			quotedList(inheritance.Withheld, "or"))
	}

	if len(pairs) > maxVariables {
		own.refuse("has %d variables, and the limit is %d; move some to a file in the artifact", len(pairs), maxVariables)
	}
	return pairs, inheritance
}

func pairKeys(pairs []Pair) []string {
	keys := make([]string, len(pairs))
	for i, pair := range pairs {
		keys[i] = pair.Key
	}
	return keys
}

func namesNotIn(pairs []Pair, names []string) []string {
	taken := make(map[string]bool, len(pairs))
	for _, pair := range pairs {
		taken[pair.Key] = true
	}
	var others []string
	for _, name := range names {
		if !taken[name] {
			others = append(others, name)
		}
	}
	return others
}

// overlay merges top into base. A name that both have keeps its position in base, and takes its value from top.
func overlay(base, top []Pair) []Pair {
	places := make(map[string]int, len(base))
	for i, pair := range base {
		places[pair.Key] = i
	}
	for _, pair := range top {
		if i, ok := places[pair.Key]; ok {
			base[i] = pair
		} else {
			base = append(base, pair)
		}
	}
	return base
}

// checkVariable never shows the value, which may be a secret.
func checkVariable(pair Pair) string {
	name, value := pair.Key, pair.Value.Text
	switch {
	case name == "AWS_REGION" || strings.HasPrefix(name, "AWS_LAMBDA_MICROVM_"):
		return "this name is reserved for the platform's own variables; remove it or use another"
	case name == "" || strings.ContainsAny(name, "=\x00") || strings.ContainsFunc(name, unicode.IsSpace):
		return `a variable's name cannot be empty or hold spaces or "="; write NAME: value`
	case utf8.RuneCountInString(name) > maxVariableName:
		return fmt.Sprintf("the name has %d characters, and the limit is %d; shorten it", utf8.RuneCountInString(name), maxVariableName)
	case utf8.RuneCountInString(value) > maxVariableValue:
		return fmt.Sprintf("the value has %d characters, and the limit is %d; move it to a file in the artifact", utf8.RuneCountInString(value), maxVariableValue)
	case strings.Contains(value, "\x00"):
		return "the value holds a NUL character, which no environment can; encode it, for example as base64"
	}
	return ""
}
