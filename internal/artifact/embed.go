package artifact

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/moby/buildkit/frontend/dockerfile/parser"

	"github.com/sandpit/sandpit/internal/build/buildspec"
)

// predefinedArg matches the arguments that take effect in `docker build` with no ARG line.
//
// https://docs.docker.com/build/building/variables/#pre-defined-build-arguments
var predefinedArg = regexp.MustCompile(`^((?i:(http|https|ftp|no|all)_proxy)|(BUILD|TARGET)(PLATFORM|OS|OSVERSION|ARCH|VARIANT)|SOURCE_DATE_EPOCH)$`)

// Embed writes the spec's target, arguments and command into the Dockerfile, for a
// builder that takes no options. Every instruction keeps its line number. It returns the
// arguments that nothing declares, which have no effect. A zero spec changes nothing.
func (f *Files) Embed(spec buildspec.Spec) (unused []string, err error) {
	if spec.IsZero() {
		return nil, nil
	}
	text, err := ReadDockerfile(f.Open(Dockerfile))
	if err != nil {
		return nil, err
	}
	parsed, err := parser.Parse(bytes.NewReader(text))
	if err != nil {
		return nil, fmt.Errorf("the Dockerfile cannot be parsed: %w\nCorrect it", err)
	}
	d := &draft{lines: strings.Split(strings.TrimSuffix(string(text), "\n"), "\n"), instructions: parsed.AST.Children, escape: string(parsed.EscapeToken)}
	if spec.Target != "" {
		if err := d.endWithStage(spec.Target); err != nil {
			return nil, err
		}
	}
	if unused, err = d.setArgs(spec.Args); err != nil {
		return nil, err
	}
	if spec.Command != nil {
		d.appendCommand(spec.Command)
	}
	if text, err = d.finish(); err != nil {
		return nil, err
	}
	f.SetDockerfile(text)
	return unused, nil
}

// A draft is a Dockerfile that is being edited.
type draft struct {
	lines        []string
	instructions []*parser.Node
	escape       string
}

// endWithStage drops the stages after target, which then is the one that is built.
func (d *draft) endWithStage(target string) error {
	found, names := -1, []string{}
	for i, instruction := range d.instructions {
		if words := wordsOf(instruction); is(instruction, "from") && len(words) == 3 {
			names = append(names, words[2])
			if strings.EqualFold(words[2], target) {
				found = i
			}
		}
	}
	if found < 0 {
		return fmt.Errorf("build.target: the Dockerfile has no stage %q, only %q\nGive a name that follows AS in a FROM line", target, names)
	}
	for i := found + 1; i < len(d.instructions); i++ {
		if is(d.instructions[i], "from") {
			d.lines, d.instructions = d.lines[:d.instructions[i-1].EndLine], d.instructions[:i]
		}
	}
	return nil
}

// setArgs makes each value the default of every ARG that declares its name.
func (d *draft) setArgs(args map[string]string) (unused []string, err error) {
	declared := map[string]bool{}
	for _, instruction := range d.instructions {
		keyword, declaration := "ARG ", instruction
		if is(instruction, "onbuild") && instruction.Next != nil && len(instruction.Next.Children) == 1 {
			keyword, declaration = "ONBUILD ARG ", instruction.Next.Children[0]
		}
		if !is(declaration, "arg") {
			continue
		}
		words, changed := wordsOf(declaration), false
		for i, word := range words {
			name, _, _ := strings.Cut(word, "=")
			if value, given := args[name]; given {
				words[i], declared[name], changed = name+"="+quote(value), true, true
			}
		}
		if changed {
			clear(d.lines[instruction.StartLine-1 : instruction.EndLine])
			d.lines[instruction.StartLine-1] = keyword + strings.Join(words, " ")
		}
	}

	for _, name := range slices.Sorted(maps.Keys(args)) {
		switch {
		case declared[name] && strings.ContainsAny(args[name], "\r\n"):
			err = errors.Join(err, fmt.Errorf("build.args.%s: on AWS the value goes into an ARG line, which cannot hold a line break\n"+
				"Remove the line break, or encode the value, for example as base64", name))
		case declared[name]:
		case predefinedArg.MatchString(name):
			err = errors.Join(err, fmt.Errorf("build.args.%s: on AWS an argument works only where the Dockerfile declares it\n"+
				"Add the line ARG %[1]s to each stage that needs it, or remove the argument", name))
		default:
			unused = append(unused, name)
		}
	}
	return unused, err
}

var needsNoQuotes = regexp.MustCompile(`^[\w.,:/@+-]+$`)

// quote keeps a value from being split or expanded. It uses no escape character,
// since BuildKit splits an ONBUILD line without regard to the escape directive.
func quote(value string) string {
	if needsNoQuotes.MatchString(value) {
		return value
	}
	return "'" + strings.ReplaceAll(value, "'", `'"'"'`) + "'"
}

// appendCommand uses the JSON form, which no shell sees and in which nothing is expanded.
func (d *draft) appendCommand(command []string) {
	var line strings.Builder
	encoder := json.NewEncoder(&line)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(command) // strings always encode
	d.lines = append(d.lines, "CMD "+strings.TrimSpace(line.String()))
	d.instructions = append(d.instructions, &parser.Node{Value: "CMD"})
}

// finish returns the text, after checking that no edit has merged two instructions.
func (d *draft) finish() ([]byte, error) {
	text := []byte(strings.Join(d.lines, "\n") + "\n")
	parsed, err := parser.Parse(bytes.NewReader(text))
	if err != nil {
		return nil, fmt.Errorf("command and build.args do not fit into the Dockerfile: %w\nMove a long value to a file in the artifact", err)
	}
	if len(parsed.AST.Children) != len(d.instructions) {
		return nil, fmt.Errorf("command cannot be added to the Dockerfile, whose last instruction ends with %s\nRemove that character", d.escape)
	}
	return text, nil
}

func is(instruction *parser.Node, keyword string) bool {
	return strings.EqualFold(instruction.Value, keyword)
}

// wordsOf returns an instruction's arguments as they were written, without its flags.
func wordsOf(instruction *parser.Node) (words []string) {
	for word := instruction.Next; word != nil; word = word.Next {
		words = append(words, word.Value)
	}
	return words
}
