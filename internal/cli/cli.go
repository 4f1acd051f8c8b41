// Package cli is sandpit's command line. Results go to stdout, and everything else to stderr.
package cli

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"syscall"
	"text/tabwriter"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/sandpit/sandpit/internal/aws/account"
	"github.com/sandpit/sandpit/internal/aws/mfa"
	"github.com/sandpit/sandpit/internal/config"
	"github.com/sandpit/sandpit/internal/util/termtext"
)

// Streams are a command's standard input, output and error.
type Streams struct {
	In       io.Reader
	Out, Err io.Writer
}

func isTerminal(stream any) bool {
	file, ok := stream.(*os.File)
	return ok && term.IsTerminal(int(file.Fd()))
}

// note tells the user something that is not a result.
func (s Streams) note(format string, args ...any) {
	fmt.Fprintln(s.Err, termtext.Clean(fmt.Sprintf(format, args...)))
}

// printJSON prints a result as indented JSON.
func (s Streams) printJSON(value any) error {
	encoder := json.NewEncoder(s.Out)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	return asOutputError(encoder.Encode(value))
}

// printTable prints rows of tab-separated cells in aligned columns.
func (s Streams) printTable(rows []string) error {
	table := tabwriter.NewWriter(s.Out, 0, 0, 3, ' ', 0)
	for _, row := range rows {
		fmt.Fprintln(table, termtext.Clean(row))
	}
	return asOutputError(table.Flush())
}

// app is what every command is given.
type app struct {
	Streams
	config config.Options
	// args are the whole command line, for a command whose flags could not be read.
	args []string
	// command is the name of the one that is running.
	command string
}

// Run runs one command, and returns its exit code: 0 for success, and otherwise 1, but for exec, a job and backup.
func Run(ctx context.Context, args []string, streams Streams) int {
	a := &app{Streams: streams, args: args}
	ctx = mfa.WithPrompt(ctx, a.askMFA)
	a.config.AWS = account.Variables(ctx)
	// Links are resolved, so that a service has the same identity through every path to its directory.
	if dir, err := os.Getwd(); err == nil {
		a.config.Dir, _ = filepath.EvalSymlinks(dir)
	}
	root := newRoot(a)
	root.SetArgs(args)
	err := root.ExecuteContext(ctx)
	code := 1
	if exit, ok := errors.AsType[*exitError](err); ok {
		code, err = exit.code, exit.cause
	} else if err == nil {
		return 0
	}
	switch {
	case err == nil:
	case errors.Is(err, errOutputClosed): // as with `| head`, which is not an error
	case ctx.Err() != nil:
		streams.note("Interrupted.")
	default:
		streams.note("Error: %s", explain(err))
	}
	return code
}

// exitError sets the exit code. With no cause, nothing is printed.
type exitError struct {
	code  int
	cause error
}

func (e *exitError) Error() string { return fmt.Sprint("exit code ", e.code) }

var errOutputClosed = errors.New("standard output was closed")

// asOutputError marks the error of a write to stdout whose reader has gone.
func asOutputError(err error) error {
	if path, ok := errors.AsType[*os.PathError](err); ok && errors.Is(path, syscall.EPIPE) {
		return errOutputClosed
	}
	return err
}

// explain returns an error's message for the user.
func explain(err error) string {
	if problems, ok := errors.AsType[*config.Error](err); ok && len(problems.Problems) > 1 {
		return fmt.Sprintf("the configuration has %d mistakes:\n%v", len(problems.Problems), err)
	}
	return account.Explain(err)
}

func newRoot(a *app) *cobra.Command {
	root := &cobra.Command{
		Use:   "sandpit",
		Short: "Run code you did not write",
		Long: `sandpit runs the sandboxes of a serverless.yml behind the AWS Lambda MicroVMs API.
Each MicroVM is restored from a snapshot, under its own kernel.`,
		Example: `  sandpit doctor
  sandpit init minimal hello && cd hello
  sandpit dev`,
		Version:       version(),
		SilenceUsage:  true,
		SilenceErrors: true,

		PersistentPreRun: func(cmd *cobra.Command, _ []string) { a.command = cmd.Name() },
	}
	root.SetIn(a.In)
	root.SetOut(a.Out)
	root.SetErr(a.Err)
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return fmt.Errorf("%w\nSee `%s --help`", err, cmd.CommandPath())
	})

	flags := root.PersistentFlags()
	flags.StringVarP(&a.config.File, "config", "c", "", "the configuration `file` (default serverless.yml)")
	flags.StringVarP(&a.config.Stage, "stage", "s", "", "the `stage` (default provider.stage, or dev)")
	flags.StringVarP(&a.config.Region, "region", "r", "", "the `region` (default provider.region, AWS_REGION or us-east-1)")
	flags.StringArrayVar(&a.config.Params, "param", nil, "a `key=value` for ${param:key}; may be repeated")
	flags.StringVar(&a.config.Profile, "aws-profile", "", "the AWS `profile` (default provider.profile, or the SDK's own choice)")
	// Scripts written for Serverless Framework pass these, which change nothing here.
	flags.String("org", "", "")
	flags.String("app", "", "")
	flags.Bool("verbose", false, "")
	flags.Bool("debug", false, "")
	for _, name := range []string{"org", "app", "verbose", "debug"} {
		flags.Lookup(name).Hidden = true
	}

	root.AddCommand(newDev(a), newServe(a), newInvoke(a), newLogs(a), newRun(a), newPS(a), newShell(a), newForward(a), newPreview(a))
	root.AddCommand(newPackage(a), newDeploy(a), newCancel(a), newInfo(a), newPrint(a), newPrune(a), newRemove(a))
	root.AddCommand(newInit(a), newDoctor(a), newDisk(a), newKeys(a), newBackup(a), newRestore(a), newGateway(a), newWorker(a))
	root.AddCommand(newExec(a), newCP(a), newFork(a), newSave(a), newExtend(a), newImages(a), newUsage(a), newMCP(a))
	for _, transition := range transitions {
		root.AddCommand(transition.command(a))
	}
	describeBuiltIns(root)
	return root
}

// describeBuiltIns gives cobra's own commands the examples that all of ours have.
func describeBuiltIns(root *cobra.Command) {
	root.InitDefaultHelpCmd()
	root.InitDefaultCompletionCmd()
	for _, cmd := range root.Commands() {
		switch cmd.Name() {
		case "help":
			cmd.Example = "  sandpit help dev"
		case "completion":
			cmd.Short = "Print the script that completes sandpit's commands in a shell"
			cmd.Long = cmd.Short + ": bash, zsh, fish or powershell."
			cmd.Example = "  source <(sandpit completion bash)"
			for _, shell := range cmd.Commands() {
				shell.Example = "  " + shell.CommandPath() + " > sandpit-completion." + shell.Name()
			}
		}
	}
}

// Commands returns the tree of commands, for what is generated from their help.
func Commands() *cobra.Command { return newRoot(&app{}) }

// release is set by the linker: see the Makefile and .goreleaser.yaml.
var release string

func version() string {
	name := release
	if info, ok := debug.ReadBuildInfo(); ok && name == "" {
		name = info.Main.Version
	}
	return fmt.Sprintf("%s (%s, %s/%s)", cmp.Or(name, "(devel)"), runtime.Version(), runtime.GOOS, runtime.GOARCH)
}

// needs replaces cobra's message for a wrong number of arguments with one that says what to give.
func needs(what string, check cobra.PositionalArgs) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		if check(cmd, args) != nil {
			return fmt.Errorf("give %s\nUsage: %s", what, cmd.UseLine())
		}
		return nil
	}
}

// oneName requires exactly one argument, and its message shows an example.
func oneName(noun, example string) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		if len(args) != 1 || args[0] == "" {
			return fmt.Errorf("name one %s, as in `%s %s`", noun, cmd.CommandPath(), example)
		}
		return nil
	}
}
