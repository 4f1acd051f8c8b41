package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"runtime"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/sandpit/sandpit/client"
)

// Exec's own exit codes are those of timeout(1) and of shells.
const (
	exitTimedOut  = 124
	exitFailed    = 125
	exitNoProgram = 127
)

type execOptions struct {
	target                      targetFlags
	command                     client.Command
	tty, detach, noStdin, stdin bool
	list, json, keepAwake       bool
	attach, output, kill        string
	signal                      string
}

func newExec(a *app) *cobra.Command {
	var options execOptions
	cmd := &cobra.Command{
		Use:   "exec ID -- COMMAND [ARG...]",
		Short: "Run a command in a MicroVM",
		Long: `Exec runs a program beside the app, with no shell, and exits with its exit code:
or with 124 if it timed out, 127 if there is no such program, and 125 if sandpit
failed. Ctrl-C kills its process group.

A command started with --detach keeps running, and the MicroVM keeps the
last MiB of its output. As with ssh, what it prints reaches your terminal unfiltered.

On AWS it goes through the MicroVM's shell, and carries on after a lost connection.`,
		Example: `  sandpit exec $ID --timeout 5m --workdir /src -- make test
  sandpit exec $ID --tty -- sh
  JOB=$(sandpit exec $ID --detach -- ./train.sh)
  sandpit exec $ID --attach $JOB`,
		RunE: func(cmd *cobra.Command, args []string) error {
			err := options.check(cmd, args)
			if err == nil {
				options.command.Args = args[1:]
				err = a.exec(cmd.Context(), args[0], options)
			}
			return withExitCode(err)
		},
	}
	cmd.SetFlagErrorFunc(commandFlagError)
	flags := cmd.Flags()
	flags.StringArrayVarP(&options.command.Env, "env", "e", nil, "a variable, as `KEY=value`, or KEY to pass on yours; may be repeated")
	flags.StringVarP(&options.command.Dir, "workdir", "w", "", "the working `directory` (default the app's)")
	flags.StringVarP(&options.command.User, "user", "u", "", "the `user`, as a name, a number or user:group (default the app's)")
	flags.Var((*secondsOrDuration)(&options.command.Timeout), "timeout", "kill the whole process group after this `time`, such as 90s or 5m")
	flags.BoolVarP(&options.tty, "tty", "t", false, "give it a terminal")
	flags.BoolVarP(&options.detach, "detach", "d", false, "print the command's id, and leave it running")
	flags.BoolVarP(&options.stdin, "stdin", "i", false, "pass on stdin with --attach, or keep it open for that with --detach")
	flags.BoolVarP(&options.noStdin, "no-stdin", "n", false, "give it no input, as in a loop that reads stdin itself")
	flags.BoolVar(&options.list, "list", false, "list the commands that run, and the latest detached ones that have ended")
	flags.BoolVar(&options.json, "json", false, "with --list, print a JSON array")
	flags.StringVar(&options.attach, "attach", "", "print the output of the command with this `id`, and follow it to its end")
	flags.StringVar(&options.output, "output", "", "print the output so far of the command with this `id`")
	flags.StringVar(&options.kill, "kill", "", "signal the process group of the command with this `id`")
	flags.StringVar(&options.signal, "signal", "KILL", "the `name` of the signal that --kill sends")
	flags.BoolVar(&options.keepAwake, keepAwakeFlag, false, "")
	flags.Lookup(keepAwakeFlag).Hidden = true
	options.target.register(cmd)
	cmd.MarkFlagsMutuallyExclusive("detach", "list", "attach", "output", "kill")
	cmd.MarkFlagsMutuallyExclusive("stdin", "no-stdin")
	cmd.PreRunE = func(cmd *cobra.Command, _ []string) error { // cobra's own check would exit with 1, as if the command had
		if err := cmd.ValidateFlagGroups(); err != nil {
			return &exitError{exitFailed, err}
		}
		return nil
	}
	return cmd
}

// withExitCode keeps sandpit's own failures apart from those of a command that it runs.
func withExitCode(err error) error {
	if _, coded := errors.AsType[*exitError](err); err == nil || coded {
		return err
	} else if errors.Is(err, client.ErrNoProgram) {
		return &exitError{exitNoProgram, err}
	}
	return &exitError{exitFailed, asOutputError(err)}
}

func commandFlagError(cmd *cobra.Command, err error) error {
	return &exitError{exitFailed, fmt.Errorf("%w\nPut -- before the command, or see `%s --help`", err, cmd.CommandPath())}
}

func (o execOptions) check(cmd *cobra.Command, args []string) error {
	given := cmd.Flags().Changed
	manages := o.list || o.attach != "" || o.output != "" || o.kill != "" || o.keepAwake
	switch {
	case len(args) == 0 || cmd.ArgsLenAtDash() == 0 || cmd.ArgsLenAtDash() > 1 || (len(args) == 1 && !manages):
		return fmt.Errorf("give the id of one MicroVM, then -- and a command\nUsage: %s", cmd.UseLine())
	case manages && (len(args) > 1 || given("env") || given("workdir") || given("user") || given("timeout")):
		return errors.New("--list, --attach, --output and --kill start nothing, so they take no command, --env, --workdir, --user or --timeout")
	case o.json && !o.list:
		return errors.New("--json goes with --list")
	case given("signal") && o.kill == "":
		return errors.New("--signal goes with --kill")
	}
	return nil
}

func (a *app) exec(ctx context.Context, id string, options execOptions) error {
	t, err := a.locateService(ctx, options.target.forCommands())
	if err != nil {
		return err
	}
	defer t.close()
	vm, err := t.find(ctx, id)
	switch {
	case err != nil:
		return err
	case options.keepAwake:
		return a.waitForCommands(ctx, vm)
	case options.list:
		return a.listCommands(ctx, vm, options.json)
	case options.kill != "":
		return vm.Signal(ctx, options.kill, options.signal)
	case options.output != "":
		info, err := vm.ReadOutput(ctx, options.output, 0, a.Out, a.Err)
		a.noteDropped(info.ExecResult)
		return err
	}

	command := options.command
	command.Env = withOurValues(command.Env)
	if options.tty {
		command.TTY = a.newTTY()
	}
	if options.detach {
		command.OpenStdin = options.stdin
		started, err := vm.Start(ctx, command)
		if err != nil {
			return err
		}
		if t.settings != nil && t.clients[0].IsAWS() {
			if err := a.keepAwake(ctx, t, vm); err != nil {
				a.note("Warning: the MicroVM may go idle while the command runs: %s\nTo prevent that, follow it with --attach", explain(err))
			}
		}
		_, err = fmt.Fprintln(a.Out, started)
		return err
	}
	result, err := a.execAttached(ctx, vm, command, options)
	a.noteDropped(result)
	if err != nil {
		return err
	}
	return exitErrorOf(result)
}

// exitErrorOf is nil for a command that succeeded.
func exitErrorOf(result client.ExecResult) error {
	switch {
	case result.TimedOut:
		return &exitError{exitTimedOut, errors.New("the command reached its --timeout, and its process group was killed")}
	case result.ExitCode != 0:
		return &exitError{code: result.ExitCode}
	}
	return nil
}

func (a *app) execAttached(ctx context.Context, vm *client.MicroVM, command client.Command, options execOptions) (client.ExecResult, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	command.Stdout, command.Stderr = a.Out, a.Err
	if !options.noStdin && (options.attach == "" || options.stdin) {
		command.Stdin = a.In
	}
	// Passing on the end of no input would take a second call. A terminal or an attached command must be sent it.
	if !options.tty && options.attach == "" && isNullDevice(a.In) {
		command.Stdin = nil
	}
	if options.tty && command.Stdin != nil {
		restore, err := a.rawKeyboard()
		if err != nil {
			return client.ExecResult{}, err
		}
		defer restore()
	}
	if options.tty {
		command.Resize = a.resizes(ctx)
	}
	if options.attach != "" {
		return vm.Attach(ctx, options.attach, command)
	}
	return vm.Exec(ctx, command)
}

// newTTY returns a terminal of the size of ours.
func (a *app) newTTY() *client.TerminalSize {
	size := a.terminalSize()
	return &client.TerminalSize{Columns: uint16(size.columns), Rows: uint16(size.rows)}
}

// resizes gives our terminal's sizes until ctx ends.
func (a *app) resizes(ctx context.Context) <-chan client.TerminalSize {
	sizes := make(chan client.TerminalSize)
	go a.followSize(ctx, terminalSize{}, func(size terminalSize) {
		select {
		case sizes <- client.TerminalSize{Columns: uint16(size.columns), Rows: uint16(size.rows)}:
		case <-ctx.Done():
		}
	})
	return sizes
}

func isNullDevice(stream io.Reader) bool {
	file, ok := stream.(*os.File)
	if !ok || runtime.GOOS == "windows" { // where devices cannot be told apart in this way
		return false
	}
	ours, ourErr := file.Stat()
	null, nullErr := os.Stat(os.DevNull)
	return ourErr == nil && nullErr == nil && os.SameFile(ours, null)
}

func (a *app) noteDropped(result client.ExecResult) {
	if result.DroppedBytes > 0 {
		a.note("The first %d bytes of its output were no longer kept.", result.DroppedBytes)
	}
}

// withOurValues fills in a bare KEY, or leaves it out if it is not set, as Docker does.
func withOurValues(env []string) (pairs []string) {
	for _, pair := range env {
		if strings.Contains(pair, "=") {
			pairs = append(pairs, pair)
		} else if value, set := os.LookupEnv(pair); set {
			pairs = append(pairs, pair+"="+value)
		}
	}
	return pairs
}

// secondsOrDuration is a flag that takes 90 as well as 1m30s.
type secondsOrDuration time.Duration

func (d *secondsOrDuration) Set(text string) error {
	value, err := time.ParseDuration(text)
	if strings.Trim(text, "0123456789.") == "" {
		value, err = time.ParseDuration(text + "s")
	}
	if err != nil || value < 0 {
		return errors.New("write it as seconds, or as in 90s, 5m or 1h")
	}
	*d = secondsOrDuration(value)
	return nil
}

func (d *secondsOrDuration) Type() string { return "duration" }

func (d *secondsOrDuration) String() string {
	if *d == 0 {
		return ""
	}
	return time.Duration(*d).String()
}
