package artifact

import (
	"bytes"
	"slices"
	"strings"

	"github.com/moby/buildkit/frontend/dockerfile/parser"
	"github.com/moby/buildkit/frontend/dockerfile/shell"
)

// Images returns the images that the Dockerfile names, for a build on Linux with the
// processor arch, such as arm64, and no arguments. Call it after [Files.Embed].
// A Dockerfile that cannot be read has none: the build will say what is wrong.
func (f *Files) Images(arch string) []string {
	text, err := ReadDockerfile(f.Open(Dockerfile))
	if err != nil {
		return nil
	}
	parsed, err := parser.Parse(bytes.NewReader(text))
	if err != nil {
		return nil
	}
	var images []string
	if frontend, _, _, ok := parser.DetectSyntax(text); ok {
		images = append(images, frontend)
	}

	// Only the arguments before the first FROM count in an image's name.
	var args []string
	for _, side := range []string{"BUILD", "TARGET"} {
		args = append(args, side+"OS=linux", side+"ARCH="+arch, side+"PLATFORM=linux/"+arch)
	}
	lexer := shell.NewLex(parsed.EscapeToken)
	expand := func(word string) string {
		expanded, _, _ := lexer.ProcessWord(word, shell.EnvsFromSlice(args)) // empty if it is malformed
		return expanded
	}
	stages, inStage := []string{"scratch"}, false
	for _, instruction := range parsed.AST.Children {
		switch words := wordsOf(instruction); {
		case is(instruction, "arg") && !inStage:
			for _, word := range words {
				if name, value, hasDefault := strings.Cut(word, "="); hasDefault {
					args = append(args, name+"="+expand(value))
				}
			}
		case is(instruction, "from") && len(words) > 0:
			images, inStage = append(images, expand(words[0])), true
			if len(words) == 3 {
				stages = append(stages, strings.ToLower(words[2]))
			}
		default:
			images = append(images, sourcesInFlags(instruction)...)
		}
	}
	slices.Sort(images)
	return slices.DeleteFunc(slices.Compact(images), func(name string) bool {
		isStageNumber := strings.Trim(name, "0123456789") == ""
		return isStageNumber || slices.Contains(stages, strings.ToLower(name))
	})
}

// sourcesInFlags returns the stages and images of COPY --from and RUN --mount.
func sourcesInFlags(instruction *parser.Node) (sources []string) {
	for _, flag := range instruction.Flags {
		if source, ok := strings.CutPrefix(flag, "--from="); ok {
			sources = append(sources, source)
		} else if mount, ok := strings.CutPrefix(flag, "--mount="); ok {
			for field := range strings.SplitSeq(mount, ",") {
				if source, ok := strings.CutPrefix(field, "from="); ok {
					sources = append(sources, source)
				}
			}
		}
	}
	return sources
}
