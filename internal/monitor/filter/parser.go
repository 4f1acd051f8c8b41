package filter

import (
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"
)

// parser keeps its first mistake and then skips to the end, so its callers need no error handling.
type parser struct {
	text string
	at   int
	err  error

	regexes, wildcards int
}

func (p *parser) fail(format string, args ...any) {
	if p.err == nil {
		p.err = fmt.Errorf("at character %d, %s", utf8.RuneCountInString(p.text[:p.at])+1, fmt.Sprintf(format, args...))
	}
	p.at = len(p.text)
}

func (p *parser) expected(what string) {
	if p.atEnd() {
		p.fail("the pattern ends too soon; add %s", what)
	} else {
		p.fail("expected %s, found %.20q", what, p.text[p.at:])
	}
}

func (p *parser) while(wanted func(rune) bool) string {
	start := p.at
	p.at = len(p.text) - len(strings.TrimLeftFunc(p.text[start:], wanted))
	return p.text[start:p.at]
}

func (p *parser) atEnd() bool {
	p.while(isSpace)
	return p.at == len(p.text)
}

// take skips any space, and then the token if that is next.
func (p *parser) take(token string) bool {
	p.while(isSpace)
	return p.takeHere(token)
}

func (p *parser) takeHere(token string) bool {
	found := strings.HasPrefix(p.text[p.at:], token)
	if found {
		p.at += len(token)
	}
	return found
}

func (p *parser) need(token string) {
	if !p.take(token) {
		p.expected(fmt.Sprintf("%q", token))
	}
}

// quoted reads what follows an opening quote. A backslash escapes the quote and itself.
func (p *parser) quoted(quote byte) string {
	var text []byte
	for p.at < len(p.text) {
		c := p.text[p.at]
		p.at++
		if c == quote {
			return string(text)
		}
		if c == '\\' && !p.takeHere(`\`) && p.takeHere(string(quote)) {
			c = quote
		}
		text = append(text, c)
	}
	p.expected("the closing " + string(quote))
	return ""
}

// compound reads conditions joined by &&, || and parentheses. The pattern's length bounds its depth.
func compound[T any](p *parser, condition func() func(T) bool) func(T) bool {
	var alternatives, parts []func(T) bool
	for {
		if p.take("(") {
			parts = append(parts, compound(p, condition))
			p.need(")")
		} else {
			parts = append(parts, condition())
		}
		if p.take("&&") {
			continue
		}
		alternatives, parts = append(alternatives, allOf(parts)), nil
		if !p.take("||") {
			return anyOf(alternatives)
		}
	}
}

func allOf[T any](tests []func(T) bool) func(T) bool {
	return func(subject T) bool {
		return !slices.ContainsFunc(tests, func(test func(T) bool) bool { return !test(subject) })
	}
}

func anyOf[T any](tests []func(T) bool) func(T) bool {
	return func(subject T) bool {
		return slices.ContainsFunc(tests, func(test func(T) bool) bool { return test(subject) })
	}
}

func isSpace(c rune) bool { return c == ' ' || c == '\t' || c == '\n' || c == '\r' }
func isDigit(c rune) bool { return '0' <= c && c <= '9' }

func isWordRune(c rune) bool {
	return isDigit(c) || 'a' <= c && c <= 'z' || 'A' <= c && c <= 'Z' || c == '_'
}

func isNameRune(c rune) bool { return isWordRune(c) || c == '-' }
