//go:build unix

package main

import (
	"bytes"
	"context"
	"fmt"
	"log"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"time"
)

// exitTimeout lets an interrupted command finish a launch, and terminate what it launched.
const exitTimeout = time.Minute

// sandpit runs the built program in the project, with the caller's own AWS settings.
type sandpit struct {
	program, dir string
	// home keeps it away from the caller's own state directory.
	home string
	// flags name the stage and the region.
	flags []string
}

func (s sandpit) command(ctx context.Context, args []string) *exec.Cmd {
	log.Print("$ sandpit ", strings.Join(args, " "))
	cmd := exec.CommandContext(ctx, s.program, slices.Concat(s.flags, args)...)
	cmd.Dir, cmd.Env = s.dir, append(os.Environ(), "SANDPIT_HOME="+s.home)
	// The terminal's signals must not reach it, or they could end a clean-up.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	cmd.Cancel = func() error { return cmd.Process.Signal(os.Interrupt) }
	cmd.WaitDelay = exitTimeout
	return cmd
}

// show runs a command that must succeed, and lets it print its progress.
func (s sandpit) show(ctx context.Context, args ...string) error {
	cmd := s.command(ctx, args)
	cmd.Stdout, cmd.Stderr = os.Stderr, os.Stderr
	if err := cmd.Run(); err != nil {
		return fmt.Errorf("sandpit %s: %w", args[0], err)
	}
	return nil
}

// result is how a command ended.
type result struct {
	stdout, stderr string
	code           int
}

func (r result) String() string {
	return fmt.Sprintf("exit code %d, stdout %.200q (%d bytes), stderr %q", r.code, r.stdout, len(r.stdout), r.stderr)
}

// run fails only if the command did not run to its end.
func (s sandpit) run(ctx context.Context, stdin string, args ...string) (result, error) {
	var stdout, stderr bytes.Buffer
	cmd := s.command(ctx, args)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = strings.NewReader(stdin), &stdout, &stderr
	if err := cmd.Run(); err != nil && (cmd.ProcessState == nil || !cmd.ProcessState.Exited()) {
		return result{}, fmt.Errorf("sandpit %s: %w\n%s", args[0], err, &stderr)
	}
	return result{stdout.String(), stderr.String(), cmd.ProcessState.ExitCode()}, nil
}

// output returns the trimmed stdout of a command that must succeed.
func (s sandpit) output(ctx context.Context, args ...string) (string, error) {
	got, err := s.run(ctx, "", args...)
	if err == nil && got.code != 0 {
		err = fmt.Errorf("sandpit %s: exit code %d\n%s", args[0], got.code, strings.TrimSpace(got.stderr))
	}
	return strings.TrimSpace(got.stdout), err
}

// expect runs a command that must end just so. sandpit's own notes may come before the wanted stderr.
func (s sandpit) expect(ctx context.Context, want result, stdin string, args ...string) error {
	got, err := s.run(ctx, stdin, args...)
	if err == nil && (got.code != want.code || got.stdout != want.stdout || !strings.HasSuffix(got.stderr, want.stderr)) {
		err = fmt.Errorf("sandpit %s:\n   got %s\n  want %s", args[0], got, want)
	}
	return err
}
