// Command docs writes the reference of sandpit's commands, from their help,
// to the file that it is given. `make docs` runs it.
package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/sandpit/sandpit/internal/cli"
)

const introduction = `# Commands

<!-- Generated from the commands' help by ` + "`make docs`" + `. -->

Results go to stdout and everything else to stderr. The exit code is 0 for success and 1 for a failure.
[Running sandboxes](running.md) says where a command acts, and [Deploying](deploying.md) what happens on AWS.
`

func main() {
	err := errors.New("usage: docs FILE")
	if len(os.Args) == 2 {
		err = os.WriteFile(os.Args[1], []byte(page()), 0o644)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "docs:", err)
		os.Exit(1)
	}
}

// commands returns those under parent that users are shown, each followed by its own.
func commands(parent *cobra.Command) (all []*cobra.Command) {
	for _, cmd := range parent.Commands() {
		if !cmd.Hidden {
			all = append(append(all, cmd), commands(cmd)...)
		}
	}
	return all
}

func page() string {
	os.Clearenv() // some flags take their defaults from it
	root := cli.Commands()
	listed := slices.DeleteFunc(commands(root), func(cmd *cobra.Command) bool {
		return cmd.Name() == "help" || cmd.Parent().Name() == "completion"
	})
	var b strings.Builder
	b.WriteString(introduction + "\n| Command | Job |\n| --- | --- |\n")
	for _, cmd := range listed {
		fmt.Fprintf(&b, "| [`%s`](#%s) | %s |\n", name(cmd), strings.ReplaceAll(name(cmd), " ", "-"), prose(cmd.Short))
	}
	b.WriteString("\nEvery command takes these flags:\n" + flagTable(root.PersistentFlags()))
	for _, cmd := range listed {
		fmt.Fprintf(&b, "\n## %s\n\n`%s`\n\n%s\n", name(cmd), strings.TrimSuffix(cmd.UseLine(), " [flags]"), description(cmp.Or(cmd.Long, cmd.Short+".")))
		fmt.Fprintf(&b, "\n%s\n%s", fenced("sh", cmd.Example), flagTable(cmd.LocalFlags()))
	}
	return b.String()
}

func name(cmd *cobra.Command) string { return strings.TrimPrefix(cmd.CommandPath(), "sandpit ") }

func flagTable(flags *pflag.FlagSet) string {
	var rows strings.Builder
	flags.VisitAll(func(flag *pflag.Flag) {
		if flag.Hidden {
			return
		}
		value, meaning := pflag.UnquoteUsage(flag)
		spelling := "`" + strings.TrimSpace("--"+flag.Name+" "+strings.ToUpper(value)) + "`"
		if flag.Shorthand != "" {
			spelling = "`-" + flag.Shorthand + "`, " + spelling
		}
		meaning = prose(meaning)
		if !slices.Contains([]string{"", "false", "0", "0s", "[]"}, flag.DefValue) {
			meaning += " (default `" + flag.DefValue + "`)"
		}
		fmt.Fprintf(&rows, "| %s | %s |\n", strings.ReplaceAll(spelling, "|", `\|`), strings.ReplaceAll(meaning, "|", `\|`))
	})
	if rows.Len() == 0 {
		return ""
	}
	return "\n| Flag | Meaning |\n| --- | --- |\n" + rows.String()
}

var (
	quotedCommand = regexp.MustCompile(`"(sandpit [^"]+)"`)
	markup        = strings.NewReplacer("<", `\<`, "*", `\*`)
)

// description keeps the layout of indented paragraphs, whose lines Markdown would run together.
func description(text string) string {
	paragraphs := strings.Split(text, "\n\n")
	for i, paragraph := range paragraphs {
		if strings.HasPrefix(paragraph, "  ") {
			paragraphs[i] = fenced("text", paragraph)
		} else {
			paragraphs[i] = prose(paragraph)
		}
	}
	return strings.Join(paragraphs, "\n\n")
}

func fenced(language, indented string) string {
	return "```" + language + strings.ReplaceAll("\n"+indented, "\n  ", "\n") + "\n```"
}

// prose turns the plain text of help into Markdown.
func prose(text string) string { return quotedCommand.ReplaceAllString(markup.Replace(text), "`$1`") }
