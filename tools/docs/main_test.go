package main

import (
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/sandpit/sandpit/internal/cli"
	"github.com/sandpit/sandpit/internal/testkit"
)

func TestTheReferenceIsCurrent(t *testing.T) {
	stored, err := os.ReadFile("../../docs/reference/commands.md")
	testkit.Check(t, err)
	if strings.ReplaceAll(string(stored), "\r\n", "\n") != page() {
		t.Error("docs/reference/commands.md is not what the help says; run `make docs`")
	}
}

func TestIndentedHelpKeepsItsLines(t *testing.T) {
	if got, want := description("One <a>:\n\n  a  *\n  b  c\n\nTwo"), "One \\<a>:\n\n```text\na  *\nb  c\n```\n\nTwo"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

var longFlag = regexp.MustCompile(` --(\w[\w-]*)`)

func TestEveryCommandHasHelpWithAnExample(t *testing.T) {
	root := cli.Commands()
	for _, cmd := range append(commands(root), root) {
		if cmd.Short == "" || !strings.Contains(cmd.Example, cmd.CommandPath()) {
			t.Errorf("%s needs a summary, and an example of itself", cmd.CommandPath())
		}
		for line := range strings.Lines(cmd.Example) {
			_, args, found := strings.Cut(line, cmd.CommandPath())
			if !found || cmd.HasSubCommands() {
				continue
			}
			if end := strings.IndexAny(args, "|$;&)"); end >= 0 {
				args = args[:end]
			}
			args, _, _ = strings.Cut(args, " -- ")
			for _, match := range longFlag.FindAllStringSubmatch(args, -1) {
				if cmd.Flag(match[1]) == nil {
					t.Errorf("the example of %s has --%s, which it does not take", cmd.CommandPath(), match[1])
				}
			}
		}
	}
}
