package filter

import (
	"slices"
	"strings"
)

// layout is a space-delimited pattern.
type layout struct {
	// names has one for each field, in order. An unnamed field's is empty.
	names []string
	// gap is the number of fields before the ellipsis, or -1 if there is none.
	gap int
}

// fieldsPattern reads what follows the opening bracket.
func (p *parser) fieldsPattern() func(*Line) bool {
	l := &layout{gap: -1}
	var conditions []func([]string) bool
	var unplaced []func() // a condition may name a field that comes later
	condition := func() func([]string) bool {
		p.while(isSpace)
		at, name, place := p.at, p.while(isNameRune), 0
		if name == "" {
			p.expected("a field's name")
		}
		holds := p.comparison()
		unplaced = append(unplaced, func() {
			place = slices.Index(l.names, name)
			if place < 0 {
				p.at = at
				p.fail("no field is named %s; name one so, between two commas", name)
			}
		})
		return func(values []string) bool { return holds(values[place]) }
	}

	for more := true; more; more = p.take(",") {
		if p.take("...") {
			if l.gap >= 0 {
				p.fail("a pattern can have only one ...; name the other fields")
			}
			l.gap = len(l.names)
			continue
		}
		start := p.at
		p.while(func(c rune) bool { return c == '(' || isSpace(c) })
		name := p.while(isNameRune)
		if name != "" && slices.Contains(l.names, name) {
			p.fail("two fields are named %s; rename one", name)
		}
		l.names = append(l.names, name)
		if !p.atEnd() && (p.text[start] == '(' || !strings.ContainsRune(",]", rune(p.text[p.at]))) {
			p.at = start
			conditions = append(conditions, compound(p, condition))
		}
	}
	p.need("]")
	for _, place := range unplaced {
		place()
	}

	holds := allOf(conditions)
	return func(line *Line) bool {
		values := l.assign(line)
		return values != nil && holds(values)
	}
}

// assign returns a value for each name, or nil if the line has too few fields.
func (l *layout) assign(line *Line) []string {
	if line.fields == nil {
		line.fields = split(line.Text)
	}
	fields, count := line.fields, len(l.names)
	switch {
	case len(fields) < count:
		return nil
	case l.gap >= 0:
		return append(append([]string{}, fields[:l.gap]...), fields[len(fields)-count+l.gap:]...)
	case len(fields) > count: // the last takes the rest, which is why [w1=ERROR, w2] matches a whole sentence
		return append(slices.Clone(fields[:count-1]), strings.Join(fields[count-1:], " "))
	default:
		return fields
	}
}

// split splits a line at spaces. Text in brackets or double quotes is one field.
func split(text string) []string {
	fields := []string{}
	mayClose := true // false once a search has failed, or a line of "[ [ [" would take quadratic time
	for {
		text = strings.TrimLeftFunc(text, isSpace)
		if text == "" {
			return fields
		}
		var field, rest string
		var closed bool
		if text[0] == '"' {
			field, rest, closed = strings.Cut(text[1:], `"`)
		} else if text[0] == '[' && mayClose {
			field, rest, closed = strings.Cut(text[1:], "]")
			mayClose = closed
		}
		if !closed {
			rest = strings.TrimLeftFunc(text, func(c rune) bool { return !isSpace(c) })
			field = text[:len(text)-len(rest)]
		}
		fields, text = append(fields, field), rest
	}
}
