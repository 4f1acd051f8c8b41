package config

import (
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
)

var sourceNames = []string{"self", "env", "opt", "sls", "param", "file", "strToBool", "aws", "ssm", "cf", "s3", "git"}

// lookUp asks a source for a value. It returns a noValueError in place of null.
func (r *resolver) lookUp(l *lookup) (*node, error) {
	var texts []string
	for _, t := range append([]template{l.address}, l.arguments...) {
		value, err := r.interpolate(t)
		if err != nil || value.kind == unknownKind {
			return value, err
		}
		texts = append(texts, strings.Trim(value.text, spaces))
	}
	address, arguments := texts[0], texts[1:]

	switch l.source {
	case "self":
		if address == "service" && r.defaultName != "" {
			return literalNode(r.defaultName), nil
		}
		return r.valueAt(r.root, address, "this file")
	case "env":
		if value, ok := r.env(address); ok {
			return literalNode(value, r.dotenvFiles[address]...), nil
		}
		return nil, noValue("set %s in the environment or in .env", truncate(address))
	case "opt":
		return r.option(address)
	case "sls":
		return r.sls(address)
	case "param":
		return r.param(address)
	case "file":
		return r.file(arguments, address)
	case "strToBool":
		return strToBool(arguments)
	case "aws":
		return r.aws(address)
	case "ssm":
		return r.ssm(arguments, address)
	case "cf":
		return r.stackOutput(arguments, address)
	case "s3":
		return r.object(arguments, address)
	case "git":
		return r.git(address)
	}
	return nil, fmt.Errorf("unknown variable source %q; %s", truncate(l.source), suggest(l.source, sourceNames))
}

func (r *resolver) env(name string) (value string, ok bool) {
	value, ok = os.LookupEnv(name)
	if !ok {
		value, ok = r.dotenv[name]
	}
	return value, ok
}

// valueAt returns what a dotted address names in a document. An empty address names all of it.
func (r *resolver) valueAt(document *node, address, where string) (*node, error) {
	value, err := r.walk(document, pathKeys(address)...)
	if err == nil && value.kind == nullKind {
		return nil, noValue("set %s in %s", truncate(address), where)
	}
	return value, err
}

func pathKeys(dotted string) []string {
	return strings.FieldsFunc(dotted, func(c rune) bool { return c == '.' })
}

func (r *resolver) option(name string) (*node, error) {
	value, known := map[string]string{
		"stage":       r.options.Stage,
		"region":      r.options.Region,
		"aws-profile": r.options.Profile,
		"config":      r.options.File,
	}[name]
	switch {
	case !known:
		return nil, noValue("use ${param:%s} with --param %[1]s=value", truncate(name))
	case value == "":
		return nil, noValue("pass --%s", name)
	}
	return literalNode(value), nil
}

func (r *resolver) sls(address string) (*node, error) {
	switch {
	case address == "instanceId":
		return literalNode(strconv.FormatInt(r.started.UnixMilli(), 10)), nil
	case address != "stage":
		return nil, fmt.Errorf("${sls:%s} is unknown; %s", truncate(address), suggest(address, []string{"stage", "instanceId"}))
	case r.stage == "":
		return nil, errors.New("${sls:stage} cannot help to decide the stage; use ${opt:stage, 'dev'}")
	}
	return literalNode(r.stage), nil
}

func (r *resolver) param(name string) (*node, error) {
	if value, ok := r.params[name]; ok {
		return literalNode(value), nil
	}
	stages := []string{r.stage, "default"}
	if r.stage == "" {
		stages = stages[1:]
	}
	for _, stage := range stages {
		for _, keys := range [][]string{{"stages", stage, "params", name}, {"params", stage, name}} {
			if value, err := r.walk(r.root, keys...); err != nil || value.kind != nullKind {
				return value, err
			}
		}
	}
	return nil, noValue("pass --param %s=value, set stages.%s.params.%[1]s", truncate(name), stages[0])
}

func (r *resolver) file(arguments []string, address string) (*node, error) {
	if len(arguments) != 1 || arguments[0] == "" {
		return nil, errors.New("the file source takes one path, as in ${file(./settings.yml):key}")
	}
	name := truncate(arguments[0])
	path := absolute(r.dir, arguments[0])
	if hasExtension(path, scriptExtensions) {
		return nil, fmt.Errorf("sandpit does not run %s; put the value in a YAML or JSON file", name)
	}
	document, ok := r.documents[path]
	if !ok {
		document = r.files.document(path)
		r.documents[path] = document
	}
	if document.kind == nullKind {
		return nil, noValue("%s is missing or empty; create it", name)
	}
	return r.valueAt(document, address, name)
}

func strToBool(arguments []string) (*node, error) {
	text := strings.Join(arguments, ",")
	value, ok := parseBool(text)
	if !ok {
		return nil, fmt.Errorf("strToBool expected true, false, 1 or 0, found %q", truncate(text))
	}
	return &node{kind: boolKind, text: strconv.FormatBool(value)}, nil
}
