package filter

import (
	"strconv"
	"strings"
)

// comparison reads an operator and a value, and returns a test of a property's or a field's text.
func (p *parser) comparison() func(string) bool {
	switch {
	case p.take("!="):
		equal := p.equality()
		return func(text string) bool { return !equal(text) }
	case p.take("="):
		return p.equality()
	case p.take("<="):
		return p.ordering(func(a, b float64) bool { return a <= b })
	case p.take(">="):
		return p.ordering(func(a, b float64) bool { return a >= b })
	case p.take("<"):
		return p.ordering(func(a, b float64) bool { return a < b })
	case p.take(">"):
		return p.ordering(func(a, b float64) bool { return a > b })
	}
	p.expected("one of = != < <= > >=")
	return nil
}

func (p *parser) bareValue() string {
	p.while(isSpace)
	return p.while(func(c rune) bool { return isWordRune(c) || strings.ContainsRune("*.+-/:", c) })
}

func (p *parser) ordering(holds func(value, limit float64) bool) func(string) bool {
	start := p.at
	limit, ok := number(p.bareValue())
	if !ok {
		p.at = start
		p.expected("a number")
	}
	return func(text string) bool {
		value, ok := number(text)
		return ok && holds(value, limit)
	}
}

func (p *parser) equality() func(string) bool {
	if p.take("%") {
		return p.regex()
	}
	if p.take(`"`) {
		return wildcard(p.quoted('"'))
	}
	bare := p.bareValue()
	if bare == "" {
		p.expected("a number, a word, a string in double quotes or a %regex%")
	}
	wanted, ok := number(bare)
	if !ok {
		return wildcard(bare)
	}
	return func(text string) bool {
		value, ok := number(text)
		return ok && value == wanted
	}
}

// wildcard returns a test in which a * at either end matches any text. Elsewhere a * is literal.
func wildcard(value string) func(string) bool {
	value, anyStart := strings.CutPrefix(value, "*")
	value, anyEnd := strings.CutSuffix(value, "*")
	switch {
	case anyStart && anyEnd:
		return func(text string) bool { return strings.Contains(text, value) }
	case anyStart:
		return func(text string) bool { return strings.HasSuffix(text, value) }
	case anyEnd:
		return func(text string) bool { return strings.HasPrefix(text, value) }
	default:
		return func(text string) bool { return text == value }
	}
}

// number takes decimal and scientific notation, but none of Go's other forms, such as Inf.
func number(text string) (float64, bool) {
	const longest = 100
	if len(text) > longest || strings.Trim(text, "0123456789+-.eE") != "" || strings.ContainsAny(text, "xX_") {
		return 0, false
	}
	value, err := strconv.ParseFloat(text, 64)
	return value, err == nil
}
