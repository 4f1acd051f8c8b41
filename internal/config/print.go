package config

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"strconv"

	"github.com/sandpit/sandpit/internal/config/jsontree"
)

// PrintOptions holds the flags of "print", as they were given.
type PrintOptions struct {
	Format    string // "yaml" (if empty), "json" or "text"
	Path      string // such as "sandboxes.app.hooks"; empty for the whole file
	Transform string // "keys", or empty
}

var printFormats = map[string]func(jsontree.Value) ([]byte, error){
	"yaml": jsontree.YAML,
	"json": func(value jsontree.Value) ([]byte, error) { return jsontree.IndentedJSON(value), nil },
	"text": asLines,
}

// Print returns the configuration with its variables resolved, ending in a
// newline. Other stages' params stay as written, and egress and build secrets are hidden.
// It finds the mistakes that [Load] does, except that functions are not checked, and that artifacts, "service" and "provider"
// may be missing.
func Print(options Options, flags PrintOptions) (text []byte, warnings []Problem, err error) {
	encode, known := printFormats[cmp.Or(flags.Format, "yaml")]
	if !known {
		return nil, nil, fmt.Errorf(`--format: expected "yaml", "json" or "text", found %q`, truncate(flags.Format))
	}
	if flags.Transform != "" && flags.Transform != "keys" {
		return nil, nil, fmt.Errorf(`--transform: expected "keys", found %q`, truncate(flags.Transform))
	}

	options.SkipArtifactCheck = true
	l := newLoader(options)
	l.printing = true
	service, err := l.load()
	if err != nil {
		return nil, nil, err
	}
	l.variables.spent = 0 // the same values are read once more
	var value jsontree.Value
	if chosen := descend(withoutOtherStages(l.top, service.Stage), flags.Path); flags.Transform == "keys" {
		value = keysOf(chosen)
	} else {
		value = hideSecrets(chosen.tree(), secretValues(service))
	}
	if err := l.failure(); err != nil {
		return nil, nil, err
	}
	text, err = encode(value)
	return text, sorted(l.report.warnings), err
}

// withoutOtherStages returns top with the variables of other stages turned into
// text. They may need things that only those stages have.
func withoutOtherStages(top setting, stage string) setting {
	shown := *top.value
	shown.fields = maps.Clone(shown.fields)
	for _, key := range []string{"stages", "params"} {
		written := top.get(key)
		if written.value.kind != mappingKind {
			continue
		}
		stages := mappingNode(written.value.at)
		for _, name := range written.value.keys {
			f := written.value.fields[name]
			if name != stage && name != "default" {
				f.value = f.value.asWritten()
			}
			stages.add(name, f)
		}
		shown.fields[key] = field{at: written.at, value: stages}
	}
	top.value = &shown
	return top
}

// descend follows a dotted path, and reports a key that does not exist.
func descend(s setting, path string) setting {
	for _, key := range pathKeys(path) {
		_, isKey := s.value.fields[key]
		if child := s.value.child(key); isKey || child != nullNode {
			s = s.child(key, child.at, child)
			continue
		}
		if s.value.kind != unknownKind {
			hint := "correct the path"
			if len(s.value.keys) > 0 {
				hint = suggest(key, s.value.keys)
			}
			s.loader.report.add(fatal, position{}, "--path", "there is no %s; %s", childPath(s.path, key), hint)
		}
		return s.key(key)
	}
	return s
}

// keysOf returns a mapping's keys or a list's indexes.
func keysOf(s setting) []jsontree.Value {
	if s.absent() || s.value.isScalar() {
		s.loader.report.add(fatal, position{}, "--transform", "%s is %s, which has no keys", s.path, s.value)
	}
	keys := []jsontree.Value{}
	for _, key := range s.value.keys {
		keys = append(keys, key)
	}
	for i := range s.value.items {
		keys = append(keys, strconv.Itoa(i))
	}
	return keys
}

// asLines writes a scalar, or each scalar of a list, on a line.
func asLines(value jsontree.Value) ([]byte, error) {
	items, isList := value.([]jsontree.Value)
	if !isList {
		items = []jsontree.Value{value}
	}
	var text []byte
	for _, item := range items {
		switch item := item.(type) {
		case *jsontree.Map, []jsontree.Value:
			return nil, errors.New("--format: text can show only a single value or a list of them; choose one with --path, or use yaml or json")
		case string:
			text = append(text, item...)
		default:
			text = append(text, jsontree.JSON(item)...)
		}
		text = append(text, '\n')
	}
	return text, nil
}
