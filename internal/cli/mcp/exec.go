package mcp

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/sandpit/sandpit/client"
)

const (
	defaultSeconds, maxSeconds = 120, 8 * 3600
	shell                      = "/bin/sh"
)

const execDescription = `Run a command to its end, and return its exit code and output. Give either command or args.
Each call is a new process, so a cd or an export does not carry over. Long output is cut in the middle.
To leave a server running, end its command with "> log 2>&1 &".`

type execInput struct {
	Command string   `json:"command,omitempty" jsonschema:"a command line, for /bin/sh"`
	Args    []string `json:"args,omitempty" jsonschema:"a program and its arguments, run with no shell"`
	Stdin   string   `json:"stdin,omitempty" jsonschema:"its input"`
	Workdir string   `json:"workdir,omitempty" jsonschema:"its working directory"`
	Env     []string `json:"env,omitempty" jsonschema:"variables to add, each a name, an equals sign and a value"`
	Seconds int      `json:"timeout_seconds,omitempty" jsonschema:"when it is killed; 120 by default"`
}

type execOutput struct {
	ExitCode int    `json:"exit_code"`
	Stdout   string `json:"stdout"`
	Stderr   string `json:"stderr"`
	TimedOut bool   `json:"timed_out,omitempty"`
}

func (in execInput) command() (client.Command, error) {
	command := client.Command{Args: in.Args, Dir: in.Workdir, Env: in.Env, Timeout: time.Duration(cmp.Or(in.Seconds, defaultSeconds)) * time.Second}
	switch {
	case (in.Command == "") == (len(in.Args) == 0):
		return command, errors.New("give either command, a line for the shell, or args, a program and its arguments")
	case in.Seconds < 0 || in.Seconds > maxSeconds:
		return command, fmt.Errorf("timeout_seconds must be from 1 to %d", maxSeconds)
	case in.Command != "":
		command.Args = []string{shell, "-c", in.Command}
	}
	for _, variable := range in.Env {
		if strings.Index(variable, "=") < 1 {
			return command, fmt.Errorf("write %.100q in env as NAME=value", variable)
		}
	}
	return command, nil
}

func (m *machine) exec(ctx context.Context, in execInput) (execOutput, error) {
	command, err := in.command()
	if err != nil {
		return execOutput{}, err
	}
	var stdout, stderr clip
	var result client.ExecResult
	command.User, command.Stdout, command.Stderr = m.options.User, &stdout, &stderr
	err = m.use(ctx, func(vm *client.MicroVM) (err error) {
		if in.Stdin != "" {
			command.Stdin = strings.NewReader(in.Stdin)
		}
		result, err = vm.Exec(ctx, command)
		return err
	})
	if in.Command != "" && errors.Is(err, client.ErrNoProgram) {
		err = fmt.Errorf("this machine has no %s; give the program and its arguments as args instead of command", shell)
	}
	return execOutput{result.ExitCode, stdout.String(), stderr.String(), result.TimedOut}, err
}
