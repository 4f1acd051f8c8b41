package config

import (
	"regexp"
	"strings"

	"github.com/mattn/go-shellwords"

	"github.com/sandpit/sandpit/internal/build/buildspec"
)

// composeVariable matches a value such as ${NAME} or ${NAME:-default}, which Compose would replace and sandpit does not.
var composeVariable = regexp.MustCompile(`^\$\{(\w+)(:?[-?].*)?\}$`)

// readBuild reads a sandbox's "command" and "build", in Compose's syntax. The setting must be strict, because ignoring a bad
// value would build or run something else.
//
// https://docs.docker.com/reference/compose-file/build/
func readBuild(sandbox setting, serviceDir string, building bool) buildspec.Spec {
	var spec buildspec.Spec
	spec.Command, spec.NoApp = readCommand(sandbox.get("command"))
	s := sandbox.get("build")
	if s.value.isScalar() { // the directory
		return spec
	}
	s.allow("args", "secrets", "target", "dockerfile", "context")
	spec.Args = readBuildArgs(s.get("args"))
	spec.Secrets = secretReader{serviceDir, building}.readAll(s.get("secrets"))
	target := s.get("target")
	spec.Target = target.optionalText()
	if spec.Target != "" {
		target.check(buildspec.CheckTarget(spec.Target))
	}
	return spec
}

func readCommand(s setting) (command []string, none bool) {
	switch {
	case s.value.kind == listKind:
		command = []string{}
		for _, item := range s.list() {
			if item.absent() {
				item.refuse("the item is empty or null; put it in quotes, or remove it")
			}
			command = append(command, item.optionalText())
			item.check(buildspec.CheckText(item.value.text))
		}
		return command, false
	case s.value.kind != stringKind:
		s.expected(`a list of arguments, such as [python, app.py], or "none"`)
		return nil, false
	case strings.EqualFold(strings.TrimSpace(s.value.text), "none"):
		return nil, true
	}

	s.check(buildspec.CheckText(s.value.text))
	splitter := shellwords.Parser{}
	words, err := splitter.Parse(s.value.text)
	if err != nil || splitter.Position >= 0 {
		s.refuse(`%s has an open quote or needs a shell, and none is run; write a list of arguments, such as [sh, -c, "a && b"]`, s.value)
	}
	return append([]string{}, words...), false
}

// readBuildArgs reads a mapping, or a list of NAME=value. A name with no value takes the environment variable of that name.
// If that is not set either, the Dockerfile's default applies.
func readBuildArgs(s setting) map[string]string {
	args := map[string]string{}
	add := func(entry setting, name, value string, hasValue bool) {
		if match := composeVariable.FindStringSubmatch(value); match != nil {
			entry.warn("%q is passed as it is written; for the environment variable, write ${env:%s}", truncate(value), match[1])
		}
		if !hasValue {
			value, hasValue = s.loader.variables.env(name)
		}
		entry.check(buildspec.CheckArg(name, value))
		if _, repeated := args[name]; repeated {
			entry.refuse("%s is given twice; remove one of the two", truncate(name))
		}
		if hasValue {
			args[name] = value
		}
	}

	if s.value.kind == mappingKind {
		for _, name := range s.keys() {
			// A variable that gives null leaves the argument out, as it does any other key.
			if entry := s.get(name); entry.absent() && entry.variable == "" {
				add(entry, name, "", false)
			} else if value, ok := entry.text(); ok {
				add(entry, name, value, true)
			}
		}
	} else {
		for _, item := range s.list() {
			if item.value.isScalar() {
				name, value, hasValue := strings.Cut(item.value.text, "=")
				add(item, name, value, hasValue)
			} else {
				item.required().expected("NAME=value; for NAME: value, remove the dash before it")
			}
		}
	}
	if len(args) == 0 {
		return nil
	}
	return args
}
