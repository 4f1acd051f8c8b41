// Package filter reads CloudWatch Logs filter patterns, and matches lines against them.
// Matching never backtracks, so it takes time in proportion to the line's length.
//
// https://docs.aws.amazon.com/AmazonCloudWatch/latest/logs/FilterAndPatternSyntax.html
package filter

import (
	"fmt"
	"strings"
	"unicode/utf8"
)

// CloudWatch's limits.
const (
	maxLength    = 1024
	maxRegexes   = 2
	maxWildcards = 3
	// MaxWithRegex is how many of a log group's filters may have a regular expression.
	MaxWithRegex = 5
)

// Pattern is safe for concurrent use.
type Pattern struct {
	matches  func(*Line) bool
	hasRegex bool
}

// Parse refuses a pattern that CloudWatch would refuse. The empty pattern matches every line.
func Parse(pattern string) (*Pattern, error) {
	if length := utf8.RuneCountInString(pattern); length > maxLength {
		return nil, fmt.Errorf("the pattern has %d characters, and the limit is %d; shorten it", length, maxLength)
	}
	p := &parser{text: pattern}
	var matches func(*Line) bool
	switch {
	case p.take("{"):
		matches = p.jsonPattern()
	case p.take("["):
		matches = p.fieldsPattern()
	default:
		matches = p.termsPattern()
	}
	if !p.atEnd() {
		p.expected("the end of the pattern")
	}
	if p.err != nil {
		return nil, p.err
	}
	return &Pattern{matches, p.regexes > 0}, nil
}

// HasRegex reports whether the pattern counts towards MaxWithRegex.
func (p *Pattern) HasRegex() bool { return p.hasRegex }

func (p *Pattern) Match(text string) bool { return p.matches(&Line{Text: text}) }

// MatchLine is Match for a line that several patterns look at.
func (p *Pattern) MatchLine(line *Line) bool { return p.matches(line) }

// Line caches its parsed forms, so that several patterns can share them. It is not safe for concurrent use.
type Line struct {
	Text string

	decoded bool
	json    any // nil unless Text is JSON
	fields  []string
}

func (p *parser) termsPattern() func(*Line) bool {
	var required, optional []func(string) bool
	for !p.atEnd() {
		switch {
		case p.take("?"):
			optional = append(optional, p.term())
		case p.take("-"):
			found := p.term()
			required = append(required, func(text string) bool { return !found(text) })
		default:
			required = append(required, p.term())
		}
	}
	matches := allOf(required)
	if len(required) == 0 && len(optional) > 0 { // beside any other term, CloudWatch ignores those with a "?"
		matches = anyOf(optional)
	}
	return func(line *Line) bool { return matches(line.Text) }
}

func (p *parser) term() func(string) bool {
	var term string
	switch {
	case p.take("%"):
		return p.regex()
	case p.take(`"`):
		term = p.quoted('"')
		if term == " " { // the documented way to match everything
			term = ""
		}
	default:
		start := p.at
		term = p.while(func(c rune) bool { return isWordRune(c) || c == '.' || c == '-' })
		if rest := p.while(func(c rune) bool { return !isSpace(c) }); rest != "" {
			p.at = start
			p.fail("a term with other characters than letters, digits and _ needs double quotes; write %q", term+rest)
		} else if term == "" {
			p.expected("a term")
		}
	}
	return func(text string) bool { return strings.Contains(text, term) }
}
