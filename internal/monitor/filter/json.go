package filter

import (
	"encoding/json"
	"slices"
	"strconv"
	"strings"
)

// step is one part of a selector: a key, an index, or with wildcard every key or index.
type step struct {
	key               string
	index             int
	inArray, wildcard bool
}

// jsonPattern reads what follows the opening brace.
func (p *parser) jsonPattern() func(*Line) bool {
	holds := compound(p, p.jsonCondition)
	p.need("}")
	return func(line *Line) bool {
		if !line.decoded {
			line.decoded, line.json = true, decode(line.Text)
		}
		return line.json != nil && holds(line.json)
	}
}

// decode returns nil unless the text has a JSON object. As in CloudWatch, other text may come before it.
func decode(text string) (object any) {
	start := strings.IndexByte(text, '{')
	if start < 0 {
		return nil
	}
	decoder := json.NewDecoder(strings.NewReader(text[start:]))
	decoder.UseNumber()
	if decoder.Decode(&object) != nil {
		return nil
	}
	return object
}

func (p *parser) jsonCondition() func(any) bool {
	path := p.selector()
	var test func(any) bool
	switch {
	case p.takeWord("NOT"):
		if !p.takeWord("EXISTS") {
			p.expected("EXISTS")
		}
		return func(root any) bool { return !reaches(root, path, func(any) bool { return true }) }
	case p.takeWord("EXISTS"):
		p.fail("CloudWatch has NOT EXISTS, but not EXISTS; write = * instead")
	case p.takeWord("IS"):
		wanted := p.constant()
		test = func(value any) bool { return value == wanted }
	default:
		holds := p.comparison()
		test = func(value any) bool {
			switch value := value.(type) {
			case string:
				return holds(value)
			case json.Number:
				return holds(string(value))
			default:
				return false
			}
		}
	}
	return func(root any) bool { return reaches(root, path, test) }
}

func (p *parser) takeWord(word string) bool {
	p.while(isSpace)
	start := p.at
	if strings.EqualFold(p.while(isWordRune), word) {
		return true
	}
	p.at = start
	return false
}

func (p *parser) constant() any {
	switch {
	case p.takeWord("TRUE"):
		return true
	case p.takeWord("FALSE"):
		return false
	case !p.takeWord("NULL"):
		p.expected("NULL, TRUE or FALSE")
	}
	return nil
}

func (p *parser) selector() (path []step) {
	if !p.take("$.") {
		p.expected("a selector, such as $.level")
	}
	wildcardsBefore := p.wildcards
	for path = []step{p.property()}; ; {
		switch {
		case p.wildcards > wildcardsBefore+1:
			p.fail("a selector can have only one *")
			return nil
		case p.wildcards > maxWildcards:
			p.fail("a pattern can have only %d selectors with a *", maxWildcards)
			return nil
		case p.takeHere("."):
			path = append(path, p.property())
		case p.takeHere("["):
			path = append(path, p.bracketed())
		default:
			return path
		}
	}
}

func (p *parser) property() step {
	if p.takeHere("*") {
		p.wildcards++
		return step{wildcard: true}
	}
	if p.takeHere("[") {
		return p.bracketed()
	}
	key := p.while(isNameRune)
	if key == "" {
		p.expected("a property's name, or ['any name']")
	}
	return step{key: key}
}

func (p *parser) bracketed() step {
	defer p.need("]")
	switch {
	case p.take("*"):
		p.wildcards++
		return step{inArray: true, wildcard: true}
	case p.take("'"):
		return step{key: p.quoted('\'')}
	}
	index, err := strconv.Atoi(p.while(isDigit))
	if err != nil {
		p.expected("an index, * or a name in single quotes")
	}
	return step{inArray: true, index: index}
}

// reaches reports whether the path leads to any value that passes the test.
func reaches(value any, path []step, test func(any) bool) bool {
	if len(path) == 0 {
		return test(value)
	}
	next, rest := path[0], path[1:]
	if next.inArray {
		items, _ := value.([]any)
		if !next.wildcard {
			return next.index < len(items) && reaches(items[next.index], rest, test)
		}
		return slices.ContainsFunc(items, func(item any) bool { return reaches(item, rest, test) })
	}
	object, _ := value.(map[string]any)
	if !next.wildcard {
		member, exists := object[next.key]
		return exists && reaches(member, rest, test)
	}
	for _, member := range object {
		if reaches(member, rest, test) {
			return true
		}
	}
	return false
}
