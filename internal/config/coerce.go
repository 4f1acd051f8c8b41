package config

import (
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// Values are converted before they are checked, because ${env:...} and --param
// give text even where a number or a boolean is wanted.

func (s setting) text() (text string, ok bool) {
	if !s.value.isScalar() {
		s.expected("text")
		return "", false
	}
	return s.value.text, true
}

// optionalText returns "" if there is no usable value.
func (s setting) optionalText() string {
	text, _ := s.text()
	return text
}

// matching returns the text if it matches pattern, or else "". The error message quotes description.
func (s setting) matching(pattern *regexp.Regexp, description string) string {
	if !s.value.isScalar() || !pattern.MatchString(s.value.text) {
		s.expected("%s", description)
		return ""
	}
	return s.value.text
}

// oneOf returns the choice that the value names, ignoring case, or "".
func (s setting) oneOf(choices ...string) string {
	for _, choice := range choices {
		if strings.EqualFold(s.value.text, choice) {
			return choice
		}
	}
	s.expected("%s", quotedList(choices, "or"))
	return ""
}

func (s setting) boolean(fallback bool) bool {
	value, ok := parseBool(s.value.text)
	if !ok {
		s.expected("true or false")
		return fallback
	}
	return value
}

// toggle reads a setting that is true, false or a mapping of the valid keys,
// which counts as true.
func (s setting) toggle(fallback bool, valid ...string) bool {
	if s.value.kind == mappingKind {
		s.allow(valid...)
		return true
	}
	value, ok := parseBool(s.value.text)
	if !ok {
		s.expected("true, false or a mapping with %s", quotedList(valid, "or"))
		return fallback
	}
	return value
}

func (s setting) number(fallback float64) float64 {
	value, ok := parseNumber(s.value.text)
	if !ok {
		s.expected("a number")
		return fallback
	}
	return value
}

// integer returns a whole number from 1 to limit. The error message calls it what.
func (s setting) integer(what string, limit, fallback int) int {
	return s.integerBetween(what, 1, limit, fallback)
}

func (s setting) integerBetween(what string, least, most, fallback int) int {
	value, ok := parseNumber(s.value.text)
	if !ok || value != math.Trunc(value) || value < float64(least) || value > float64(most) {
		s.expected("%s from %d to %d", what, least, most)
		return fallback
	}
	return int(value)
}

func (s setting) integerAmong(choices []int, unit string, fallback int) int {
	value, ok := parseNumber(s.value.text)
	if !ok || !slices.ContainsFunc(choices, func(choice int) bool { return float64(choice) == value }) {
		s.expected("%s (%s)", sentenceList(choices, "or"), unit)
		return fallback
	}
	return int(value)
}

// textOrIntrinsic returns nil if there is no usable value.
func (s setting) textOrIntrinsic() *Value {
	switch {
	case s.value.isScalar():
		return &Value{Text: s.value.text}
	case s.value.intrinsicName() != "":
		return &Value{Intrinsic: s.json()}
	}
	s.expected("text or a CloudFormation function such as !Ref")
	return nil
}

// listFunctions are the CloudFormation functions that can stand for a whole list.
var listFunctions = []string{"Fn::Split", "Fn::FindInMap", "Fn::If"}

func (s setting) valueList() ValueList {
	if name := s.value.intrinsicName(); slices.Contains(listFunctions, name) {
		return ValueList{Intrinsic: s.json()}
	} else if name != "" {
		s.refuse("%s cannot stand for the whole list; make it an item of the list, or use !Split", name)
		return ValueList{}
	}
	var list ValueList
	for _, item := range s.list() {
		if item.absent() {
			item.refuse("the item is empty; give it a value or remove it")
		} else if value := item.textOrIntrinsic(); value != nil {
			list.Items = append(list.Items, *value)
		}
	}
	return list
}

// pairs reads a mapping of text and intrinsics. It skips null values, and refuses each entry for which check returns a
// message.
func (s setting) pairs(check func(Pair) string) []Pair {
	var pairs []Pair
	for _, key := range s.keys() {
		entry := s.get(key)
		value := entry.textOrIntrinsic()
		if value == nil {
			continue
		}
		pair := Pair{Key: key, Value: *value}
		if message := check(pair); message != "" {
			entry.refuse("%s", message)
			continue
		}
		pairs = append(pairs, pair)
	}
	return pairs
}

func parseBool(text string) (value, ok bool) {
	switch strings.ToLower(strings.TrimSpace(text)) {
	case "true", "1":
		return true, true
	case "false", "0":
		return false, true
	}
	return false, false
}

// YAML 1.2's numbers. Go's own syntax differs: it has 1_000 and NaN, and reads 010 as 8.
var (
	decimalNumber  = regexp.MustCompile(`^[-+]?(\.\d+|\d+(\.\d*)?)([eE][-+]?\d+)?$`)
	prefixedNumber = regexp.MustCompile(`^0(x[\da-fA-F]+|o[0-7]+)$`)
)

func parseNumber(text string) (value float64, ok bool) {
	text = strings.TrimSpace(text)
	if prefixedNumber.MatchString(text) {
		whole, err := strconv.ParseInt(text, 0, 64)
		return float64(whole), err == nil
	}
	value, err := strconv.ParseFloat(text, 64)
	return value, err == nil && decimalNumber.MatchString(text)
}
