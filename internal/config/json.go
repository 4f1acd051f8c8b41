package config

import (
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"strings"
)

// parseJSON returns the value in text, and reports its mistakes. The YAML parser is not used, because it refuses some valid
// JSON, such as "\ud83d\ude00".
func parseJSON(r *report, file, text string) *node {
	if strings.TrimSpace(text) == "" {
		return nullNode
	}
	p := &jsonParser{report: r, text: text, at: position{file: file, line: 1, column: 1}}
	// Only Unmarshal gives dependable offsets, and notices text after the value.
	if syntax, ok := errors.AsType[*json.SyntaxError](json.Unmarshal([]byte(text), new(json.RawMessage))); ok {
		r.add(fatal, p.advance(int(syntax.Offset)-1), "", "invalid JSON (%v); JSON needs double quotes and allows no comments or trailing commas", syntax)
		return unknownNode
	}
	p.decoder = json.NewDecoder(strings.NewReader(text))
	p.decoder.UseNumber()
	root, err := p.value("", 1)
	if err != nil {
		r.add(fatal, p.at, "", "%v", err)
		return unknownNode
	}
	return root
}

type jsonParser struct {
	report  *report
	text    string
	decoder *json.Decoder
	offset  int
	at      position // of offset
}

// advance moves forward to offset and returns its position.
func (p *jsonParser) advance(offset int) position {
	for ; p.offset < offset; p.offset++ {
		p.at.column++
		if p.text[p.offset] == '\n' {
			p.at.line, p.at.column = p.at.line+1, 1
		}
	}
	return p.at
}

func (p *jsonParser) token() (json.Token, position, error) {
	rest := strings.TrimLeft(p.text[p.decoder.InputOffset():], " \t\n,:")
	token, err := p.decoder.Token()
	return token, p.advance(len(p.text) - len(rest)), err
}

func (p *jsonParser) value(path string, depth int) (*node, error) {
	token, at, err := p.token()
	switch {
	case err != nil:
		return nil, err
	case depth > maxDepth:
		return nil, fmt.Errorf(tooDeep, maxDepth)
	case token == nil:
		return &node{kind: nullKind, at: at}, nil
	case token == json.Delim('{'):
		return p.object(at, path, depth)
	case token == json.Delim('['):
		return p.array(at, path, depth)
	}
	if text, ok := token.(string); ok {
		return stringNode(text, at), nil
	}
	return plainNode(fmt.Sprint(token), at), nil
}

func (p *jsonParser) object(at position, path string, depth int) (*node, error) {
	mapping := mappingNode(at)
	for p.decoder.More() {
		token, keyAt, err := p.token()
		if err != nil {
			return nil, err
		}
		key := fmt.Sprint(token)
		value, err := p.value(childPath(path, key), depth+1)
		if err != nil {
			return nil, err
		}
		mapping.addUnique(p.report, path, key, field{at: keyAt, value: value})
	}
	_, _, err := p.token()
	return mapping, err
}

func (p *jsonParser) array(at position, path string, depth int) (*node, error) {
	list := &node{kind: listKind, at: at}
	for p.decoder.More() {
		item, err := p.value(childPath(path, strconv.Itoa(len(list.items))), depth+1)
		if err != nil {
			return nil, err
		}
		list.items = append(list.items, item)
	}
	_, _, err := p.token()
	return list, err
}
