package artifact

import (
	"bytes"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/moby/buildkit/frontend/dockerfile/parser"
)

// contextSources returns what the Dockerfile's COPY and ADD take from the build
// context, as clean relative paths that may hold wildcards and variables. A
// Dockerfile that cannot be read has none: the build will say what is wrong.
func contextSources(dockerfile string) []string {
	text, err := os.ReadFile(dockerfile)
	if err != nil {
		return nil
	}
	parsed, err := parser.Parse(bytes.NewReader(text))
	if err != nil {
		return nil
	}
	var sources []string
	for _, instruction := range parsed.AST.Children {
		copies := is(instruction, "copy") || is(instruction, "add")
		if !copies || slices.ContainsFunc(instruction.Flags, func(flag string) bool { return strings.HasPrefix(flag, "--from=") }) {
			continue
		}
		// The last argument is the destination.
		for argument := instruction.Next; argument != nil && argument.Next != nil; argument = argument.Next {
			source := strings.Trim(argument.Value, `"'`)
			if !strings.HasPrefix(source, "<<") && !strings.HasPrefix(source, "git@") && !strings.Contains(source, "://") {
				sources = append(sources, path.Join(".", path.Join("/", source)))
			}
		}
	}
	return sources
}

// namesOnePath reports whether source names one path inside the context, with no wildcard or variable.
func namesOnePath(source string) bool {
	return source != "." && !strings.ContainsAny(source, "*?[$")
}
