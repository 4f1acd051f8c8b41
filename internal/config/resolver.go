package config

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
)

// bytesPerValue is how much text counts as one value towards maxValues.
const bytesPerValue = 64

// resolver evaluates variables on demand. A value that nothing reads is never evaluated, so it cannot fail a load.
type resolver struct {
	options Options
	files   *fileReader
	dir     string
	root    *node
	started time.Time

	// These are filled in as loading goes on.
	stage, region string
	defaultName   string // of a service that states none
	params        map[string]string
	dotenv        map[string]string
	dotenvFiles   map[string][]string // by name, every file that defines it, even if overridden
	session       *Session            // nil until the stage, region and profile are known

	offline bool     // AWS is not asked for the setting being read
	at      position // of the text being evaluated
	depth   int
	spent   int

	documents map[string]*node
	results   map[evaluation]*result // nil while it is under way
	answers   map[string]answer      // of AWS and git, by question
}

// evaluation is the cache key of a result. Offline results are kept apart, because one may be a fallback, which must not
// reach a setting that needs the real value.
type evaluation struct {
	node    *node
	offline bool
}

type answer struct {
	value any
	err   error
}

// once calls find the first time that a question is asked, and caches its result.
func once[T any](r *resolver, question string, find func() (T, error)) (T, error) {
	known, ok := r.answers[question]
	if !ok {
		known.value, known.err = find()
		r.answers[question] = known
	}
	return known.value.(T), known.err
}

type result struct {
	value *node
	err   *variableError
}

// variableError is a failure to resolve the variable written at a position,
// which may be far from the setting that needed it.
type variableError struct {
	at position
	error
}

func (e *variableError) Unwrap() error { return e.error }

// noValueError is the one kind of failure after which a fallback is tried.
type noValueError struct {
	hint   string // how to give the variable a value
	awsErr error  // why AWS could not be asked; set instead of hint
}

func (e *noValueError) Error() string {
	if e.awsErr != nil {
		return e.awsErr.Error()
	}
	return e.hint
}

func noValue(format string, args ...any) error {
	return &noValueError{hint: fmt.Sprintf(format, args...)}
}

func (r *resolver) warn(format string, args ...any) {
	r.files.report.add(warning, r.at, "", format, args...)
}

// spend charges values against maxValues, which bounds the expansion of variables that repeat one another. It returns false
// once the budget is used up, and reports that once.
func (r *resolver) spend(at position, values int) bool {
	if r.spent > maxValues {
		return false
	}
	r.spent += values
	if r.spent > maxValues {
		r.files.report.add(fatal, at, "", "the configuration grows beyond %d values or %d MB of text once its variables are expanded; use fewer variables that repeat other variables",
			maxValues, maxValues*bytesPerValue/1_000_000)
		return false
	}
	return true
}

// resolve returns n with its variables replaced. What lies inside a list or a
// mapping is left for later calls.
func (r *resolver) resolve(n *node) (*node, *variableError) {
	if !r.spend(n.at, 1+len(n.text)/bytesPerValue) {
		return unknownNode, nil
	}
	if !n.isTemplate {
		return n, nil
	}
	key := evaluation{n, r.offline}
	res, seen := r.results[key]
	if seen && res == nil {
		return unknownNode, &variableError{n.at, fmt.Errorf("%s refers back to itself; break the cycle", truncate(n.text))}
	}
	if !seen {
		r.results[key] = nil
		res = r.evaluate(n)
		r.results[key] = res
	}
	if !r.spend(n.at, len(res.value.text)/bytesPerValue) {
		return unknownNode, nil
	}
	return res.value, res.err
}

func (r *resolver) evaluate(n *node) *result {
	outer := r.at
	r.at = n.at
	value, err := r.parseAndExpand(n.text)
	r.at = outer
	if err == nil {
		return &result{value: value}
	}
	// Keep the innermost position: that is where the fix belongs.
	located, ok := errors.AsType[*variableError](err)
	if !ok {
		located = &variableError{n.at, err}
	}
	return &result{value: unknownNode, err: located}
}

func (r *resolver) parseAndExpand(text string) (*node, error) {
	r.depth++
	defer func() { r.depth-- }()
	if r.depth > maxDepth {
		return nil, fmt.Errorf("more than %d variables refer to one another in a chain; shorten it", maxDepth)
	}
	parsed, err := parseTemplate(text)
	if err != nil {
		return nil, err
	}
	// A string that is one variable and nothing else takes that variable's type.
	if len(parsed) == 1 && parsed[0].variable != nil {
		return r.required(parsed[0].variable)
	}
	return r.interpolate(parsed)
}

// interpolate returns a string node, or the unknown node if any part is unknown.
func (r *resolver) interpolate(t template) (*node, error) {
	var text strings.Builder
	var origins []string
	for _, part := range t {
		if part.variable == nil {
			text.WriteString(part.text)
			origins = append(origins, r.at.file)
			continue
		}
		value, err := r.required(part.variable)
		switch {
		case err != nil:
			return nil, err
		case value.kind == unknownKind || !r.spend(r.root.at, len(value.text)/bytesPerValue):
			return unknownNode, nil
		case !value.isScalar():
			return nil, fmt.Errorf("%s is %s, which cannot be part of longer text", part.text, value)
		}
		text.WriteString(value.text)
		origins = append(origins, value.sourceFiles()...)
	}
	slices.Sort(origins)
	return literalNode(text.String(), slices.Compact(origins)...), nil
}

// required evaluates v, and fails if it has no value.
func (r *resolver) required(v *variable) (*node, error) {
	value, err := r.firstValue(v)
	missing, ok := errors.AsType[*noValueError](err)
	if !ok {
		return value, err
	}
	withFallback := strings.TrimSuffix(v.text, "}") + ", 'value'}"
	if missing.awsErr != nil {
		return nil, fmt.Errorf("%s has no value: %w; give it a fallback, as in %s", v.text, missing.awsErr, withFallback)
	}
	return nil, fmt.Errorf("%s has no value: %s, or give it a fallback, as in %s", v.text, missing.hint, withFallback)
}

func (r *resolver) firstValue(v *variable) (*node, error) {
	var first *noValueError
	for i, c := range v.choices {
		value, err := r.choose(c)
		missing, ok := errors.AsType[*noValueError](err)
		switch {
		case ok && (first == nil || missing.awsErr != nil):
			first = missing
		case ok:
		case err != nil || value.kind != nullKind || i == len(v.choices)-1:
			if err == nil && first != nil && r.shouldWarn(first.awsErr) {
				r.warn("%s takes its fallback: %v", v.text, first.awsErr)
			}
			return value, err
		}
	}
	return nil, first
}

// shouldWarn reports whether to warn that AWS gave no answer. A local run without AWS is expected to use fallbacks.
func (r *resolver) shouldWarn(awsErr error) bool {
	expected := r.offline || r.options.Local && r.options.AWS == nil
	return awsErr != nil && !expected
}

func (r *resolver) choose(c choice) (*node, error) {
	switch {
	case c.lookup != nil:
		return r.lookUp(c.lookup)
	case c.quoted != nil:
		return r.interpolate(*c.quoted)
	case c.nested != nil:
		return r.firstValue(c.nested)
	default:
		return c.literal, nil
	}
}

// walk follows keys down from n, resolving each step. It returns null if they lead nowhere.
func (r *resolver) walk(n *node, keys ...string) (*node, error) {
	for {
		value, err := r.resolve(n)
		if err != nil {
			return nil, err
		}
		if len(keys) == 0 || value.kind == unknownKind {
			return value, nil
		}
		n, keys = value.child(keys[0]), keys[1:]
	}
}
