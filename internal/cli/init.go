package cli

import (
	"fmt"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/spf13/cobra"

	"github.com/sandpit/sandpit/internal/cli/scaffold"
)

func newInit(a *app) *cobra.Command {
	return &cobra.Command{
		Use:   "init [EXAMPLE] [DIR]",
		Short: "Start a project from an example",
		Long: `Start a project from an example: minimal, unless you name another.
It goes into DIR, or else the working directory, and its service is named after
that directory. No file is ever overwritten.

` + scaffold.Table(),
		Example: `  sandpit init
  sandpit init self-hosted-webhook my-agents`,
		Args:              cobra.MaximumNArgs(2),
		ValidArgsFunction: completeInit,
		RunE: func(_ *cobra.Command, args []string) error {
			name, dir := scaffold.All[0].Name, "."
			if len(args) > 0 {
				name = args[0]
			}
			if len(args) > 1 {
				dir = filepath.Clean(args[1])
			}
			example, ok := scaffold.Find(name)
			if !ok {
				return fmt.Errorf("there is no example named %q; run `sandpit init EXAMPLE [DIR]` with one of these:\n%s", name, scaffold.Table())
			}
			created, err := example.Create(dir)
			if err == nil {
				a.noteCreated(example, created, dir)
			}
			return err
		},
	}
}

func (a *app) noteCreated(example scaffold.Example, created scaffold.Created, dir string) {
	a.note("Created the service %s from the example %s.", created.Service, example.Name)
	for _, path := range created.Kept {
		a.note("Kept your %s in place of the example's.", path)
	}
	a.note("\nRun it here:")
	if dir != "." {
		a.note("  cd %s", asShellPath(dir))
	}
	a.note("  %s", strings.Join(example.Next, "\nThen, in another terminal in the same directory:\n  "))
	if example.OnAWS {
		a.note("\nOr on AWS:\n  sandpit deploy")
	}
}

var plainPath = regexp.MustCompile(`^[\w./-]+$`)

// asShellPath makes a path safe to paste after cd.
func asShellPath(path string) string {
	if strings.HasPrefix(path, "-") {
		path = "./" + path
	}
	if plainPath.MatchString(path) {
		return path
	}
	return "'" + strings.ReplaceAll(path, "'", `'\''`) + "'"
}

func completeInit(_ *cobra.Command, args []string, _ string) (names []cobra.Completion, _ cobra.ShellCompDirective) {
	if len(args) > 0 {
		return nil, cobra.ShellCompDirectiveFilterDirs
	}
	for _, example := range scaffold.All {
		names = append(names, cobra.CompletionWithDesc(example.Name, example.Summary))
	}
	return names, cobra.ShellCompDirectiveNoFileComp
}
