//go:build linux

package guides

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
	"testing"
)

type action int

const (
	writeFile action = iota
	runCommands
	startServer
	awaitServer
	stopServer
	pasteExports
)

// step is one thing that a guide tells its reader to do.
type step struct {
	action action
	line   int
	// text is a file's content, or commands.
	path, text string
	// output is what the guide shows that the commands print. If it is empty, they need only succeed.
	output string
}

const ellipsis = "…"

var (
	// element matches a code block with the line that introduces it, or a comment that stands for what the reader does by hand.
	element  = regexp.MustCompile("(?m)^(?:<!-- test: (?:ctrl-c|paste exports) -->$|(.*)\n+```(\\w+)\n((?s:.*?))^```$)")
	fileName = regexp.MustCompile("`([\\w./-]+)`:$")
)

// parse refuses a block that it cannot place, so that none goes untested by mistake.
func parse(page string) (steps []step, err error) {
	for _, at := range element.FindAllStringIndex(page, -1) {
		match := element.FindStringSubmatch(page[at[0]:at[1]])
		lead, language := match[1], match[2]
		s := step{line: strings.Count(page[:at[0]], "\n") + 1, text: match[3]}
		name := fileName.FindStringSubmatch(lead)
		switch {
		case match[0] == "<!-- test: paste exports -->":
			s.action = pasteExports
		case language == "":
			s.action = stopServer
		case strings.HasPrefix(lead, "<!-- test: skip, "):
			continue
		case lead == "<!-- test: server -->":
			s.action = startServer
		case lead == "<!-- test: server output -->":
			s.action, s.output = awaitServer, ellipsis+"\n"+s.text
		case language == "sh":
			s.action = runCommands
		case language == "text" && len(steps) > 0 && steps[len(steps)-1].lacksOutput():
			steps[len(steps)-1].output = s.text
			continue
		case name != nil:
			s.action, s.path = writeFile, name[1]
		default:
			return nil, fmt.Errorf("line %d: this block is not commands, their output or a named file", s.line)
		}
		steps = append(steps, s)
	}
	if len(steps) == 0 {
		return nil, errors.New("the guide has no steps")
	}
	return steps, nil
}

func (s step) lacksOutput() bool {
	return (s.action == runCommands || s.action == startServer) && s.output == ""
}

// matches compares all of the output. An ellipsis stands for any text in its line, or by itself for any lines.
func matches(shown, output string) bool {
	var pattern strings.Builder
	for line := range strings.Lines(shown) {
		if line == ellipsis+"\n" {
			pattern.WriteString(`(?:.*\n)*`)
		} else {
			pattern.WriteString(strings.ReplaceAll(regexp.QuoteMeta(line), ellipsis, ".*"))
		}
	}
	return regexp.MustCompile(`\A` + pattern.String() + `\z`).MatchString(output)
}

func TestOutputMustMatchWhole(t *testing.T) {
	for _, test := range []struct {
		shown, output string
		want          bool
	}{
		{"a.…z\n", "a.bcz\n", true},
		{"a.…z\n", "a!bcz\n", false},
		{"a…z\n", "a\nz\n", false},
		{"a\n", "a\nb\n", false},
		{"…\nb\n…\n", "a\na\nb\n", true},
		{"…\nb\n", "ab\n", false},
	} {
		if got := matches(test.shown, test.output); got != test.want {
			t.Errorf("matches(%q, %q) = %v", test.shown, test.output, got)
		}
	}
}

func TestABlockWithNoRoleIsRefused(t *testing.T) {
	const commands = "Run:\n\n```sh\ntrue\n```\n\n"
	for _, rest := range []string{"```yaml\na: b\n```\n", "```text\na\n```\n\n```text\nb\n```\n"} {
		if _, err := parse(commands + rest); err == nil {
			t.Errorf("accepted %q", rest)
		}
	}
}
