package config

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// template is a string, split into plain text and ${...} variables.
type template []piece

type piece struct {
	text     string    // as written, also for a variable
	variable *variable // nil for plain text
}

// variable takes the first of its choices that has a value.
type variable struct {
	text    string
	choices []choice
}

// choice is one comma-separated part of a variable. Exactly one field is set.
type choice struct {
	lookup  *lookup
	literal *node
	quoted  *template
	nested  *variable
}

// lookup is "source(arguments):address". Either part after the source may be absent.
type lookup struct {
	source    string
	arguments []template
	address   template
}

var (
	sourceStart = regexp.MustCompile(`^([A-Za-z][\w-]*)[:(]`)
	// longSpelling matches the start of "aws:ssm:/name", which means "ssm:/name".
	longSpelling = regexp.MustCompile(`^aws:(ssm|cf|s3)[:(]`)
	// foreignSources belong to CloudFormation, IoT policies and CloudWatch dashboards.
	foreignSources = []string{"AWS", "iot", "PROP"}
	// shellExpansion matches the start of ${NAME:-default}, ${NAME:0:7} and the like.
	shellExpansion = regexp.MustCompile(`^\w+: ?[-=?+:\d]`)
)

const spaces = " \t\n"

// startsVariable reports whether text begins with a variable of ours, as
// opposed to ${...} that is meant for CloudFormation or a shell.
func startsVariable(text string) bool {
	inner, ok := strings.CutPrefix(text, "${")
	if !ok {
		return false
	}
	inner = strings.TrimLeft(inner, spaces)
	match := sourceStart.FindStringSubmatch(inner)
	if match == nil || slices.Contains(foreignSources, match[1]) {
		return false
	}
	return slices.Contains(sourceNames, match[1]) || !shellExpansion.MatchString(inner)
}

func parseTemplate(text string) (template, error) {
	p := &templateParser{rest: text}
	return p.until("")
}

type templateParser struct {
	rest  string
	depth int
}

func (p *templateParser) skip(prefix string) (found bool) {
	p.rest, found = strings.CutPrefix(p.rest, prefix)
	return found
}

func (p *templateParser) skipSpaces() {
	p.rest = strings.TrimLeft(p.rest, spaces)
}

// until reads up to the first of the stop characters that is outside any ${...}.
func (p *templateParser) until(stop string) (template, error) {
	var parsed template
	for {
		if text := p.plainText(stop); text != "" {
			parsed = append(parsed, piece{text: text})
		}
		if !startsVariable(p.rest) {
			return parsed, nil
		}
		v, err := p.variable()
		if err != nil {
			return nil, err
		}
		parsed = append(parsed, piece{text: v.text, variable: v})
	}
}

func (p *templateParser) plainText(stop string) string {
	end := 0
	for end < len(p.rest) && strings.IndexByte(stop, p.rest[end]) < 0 && !startsVariable(p.rest[end:]) {
		end++
	}
	text := p.rest[:end]
	p.rest = p.rest[end:]
	return text
}

func (p *templateParser) variable() (*variable, error) {
	p.depth++
	defer func() { p.depth-- }()
	if p.depth > maxDepth {
		return nil, fmt.Errorf("variables are nested more than %d levels deep", maxDepth)
	}
	start := p.rest
	p.skip("${")
	v := &variable{}
	for more := true; more; more = p.skip(",") {
		p.skipSpaces()
		c, err := p.choice()
		if err != nil {
			return nil, err
		}
		v.choices = append(v.choices, c)
		p.skipSpaces()
	}
	if p.rest == "" {
		return nil, errors.New(`a variable is not closed; add the missing "}"`)
	}
	if !p.skip("}") {
		return nil, fmt.Errorf(`a variable has %q where "," or "}" should be`, truncate(p.rest))
	}
	v.text = truncate(start[:len(start)-len(p.rest)])
	return v, nil
}

func (p *templateParser) choice() (c choice, err error) {
	switch {
	case p.atQuote():
		var quoted template
		quoted, err = p.quoted()
		c.quoted = &quoted
	case startsVariable(p.rest):
		c.nested, err = p.variable()
	case sourceStart.MatchString(p.rest):
		c.lookup, err = p.lookup()
	default:
		c.literal, err = p.literal()
	}
	return c, err
}

func (p *templateParser) atQuote() bool {
	return strings.HasPrefix(p.rest, `'`) || strings.HasPrefix(p.rest, `"`)
}

func (p *templateParser) quoted() (template, error) {
	quote := p.rest[:1]
	p.skip(quote)
	text, err := p.until(quote)
	if err == nil && !p.skip(quote) {
		err = fmt.Errorf("a quote inside a variable is not closed; add the missing %s", quote)
	}
	return text, err
}

func (p *templateParser) literal() (*node, error) {
	word := strings.TrimRight(p.plainText(",}"), spaces)
	switch value := plainNode(word, position{}); {
	case word == "":
		return nil, errors.New("a variable has an empty fallback; write '' for empty text, or remove the comma")
	case word == "[]":
		return &node{kind: listKind}, nil
	case value.kind == stringKind:
		return nil, fmt.Errorf("the fallback %s needs quotes; write '%[1]s'", truncate(word))
	default:
		return value, nil
	}
}

func (p *templateParser) lookup() (*lookup, error) {
	if longSpelling.MatchString(p.rest) {
		p.skip("aws:")
	}
	l := &lookup{source: sourceStart.FindStringSubmatch(p.rest)[1]}
	p.skip(l.source)
	var err error
	if p.skip("(") {
		if l.arguments, err = p.arguments(); err != nil {
			return nil, err
		}
	}
	if p.skip(":") {
		l.address, err = p.until(",}")
	}
	return l, err
}

func (p *templateParser) arguments() ([]template, error) {
	var arguments []template
	for more := true; more; more = p.skip(",") {
		p.skipSpaces()
		var argument template
		var err error
		if p.atQuote() {
			argument, err = p.quoted()
		} else {
			argument, err = p.until(",)}")
		}
		if err != nil {
			return nil, err
		}
		arguments = append(arguments, argument)
		p.skipSpaces()
	}
	if !p.skip(")") {
		return nil, errors.New(`a variable's arguments are not closed; add the missing ")"`)
	}
	return arguments, nil
}
