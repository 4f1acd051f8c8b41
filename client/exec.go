package client

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/sandpit/sandpit/internal/api/caller"
	"github.com/sandpit/sandpit/internal/api/wire"
	"github.com/sandpit/sandpit/internal/guest"
	"github.com/sandpit/sandpit/internal/remote"
)

const maxEventBytes = 1 << 20

// Command is a program to run in a MicroVM, beside its app. No shell is involved.
type Command struct {
	// Args are the program, which is looked for on the PATH, and its arguments.
	Args []string
	// Env holds KEY=value pairs, which are added to the app's.
	Env []string
	// Dir and User are the app's if they are empty. User has the form of a Dockerfile's USER.
	Dir, User string
	// Timeout is when the MicroVM kills the whole process group. Zero means never.
	Timeout time.Duration
	// Stdin is nil for no input. A read that blocks may continue after the call returns.
	Stdin io.Reader
	// Stdout and Stderr are nil to drop the output. They are never written at the
	// same time, and the command waits for a slow one.
	Stdout, Stderr io.Writer
	// TTY gives the command a terminal of that size. All its output is then Stdout.
	TTY *TerminalSize
	// Resize takes the terminal's later sizes.
	Resize <-chan TerminalSize
	// OpenStdin makes [MicroVM.Start] leave stdin open, for [MicroVM.Attach] to write.
	OpenStdin bool
}

// TerminalSize is in characters.
type TerminalSize struct{ Columns, Rows uint16 }

// ExecResult is how a command ended.
type ExecResult struct {
	// ExitCode is 128 plus the signal, if one killed it.
	ExitCode int
	// TimedOut says that it was killed for its Timeout.
	TimedOut bool
	// DroppedBytes is how much of its earliest output was no longer kept. It is 0 after Exec.
	DroppedBytes int64
}

// CommandInfo is what is known of a command.
type CommandInfo struct {
	ID string
	// Args are cut short if they are long.
	Args      []string
	TTY       bool
	StartedAt time.Time
	// Running says that there is no ExitCode yet.
	Running bool
	ExecResult
	// OutputBytes counts all that it has printed.
	OutputBytes int64
}

func infoOf(status wire.CommandStatus) CommandInfo {
	info := CommandInfo{ID: status.ID, Args: status.Args, TTY: status.TTY, StartedAt: status.StartedAt, Running: status.Running, OutputBytes: status.OutputBytes}
	if status.ExitCode != nil {
		info.ExitCode, info.TimedOut = *status.ExitCode, status.TimedOut
	}
	return info
}

func (c Command) request(openStdin bool) (wire.Command, error) {
	request := wire.Command{
		Args: c.Args, Env: map[string]string{}, Workdir: c.Dir, User: c.User,
		TimeoutSeconds: c.Timeout.Seconds(), OpenStdin: openStdin, TTY: (*wire.TerminalSize)(c.TTY),
	}
	for _, text := range slices.Concat(c.Args, []string{c.Dir, c.User}) {
		if !utf8.ValidString(text) { // JSON would silently change it
			return request, fmt.Errorf("%.100q is not UTF-8; pass such bytes on stdin, or in a file", text)
		}
	}
	for _, pair := range c.Env {
		name, value, ok := strings.Cut(pair, "=")
		if !ok {
			return request, fmt.Errorf("the variable %q has no value; write it as KEY=value", pair)
		}
		if !utf8.ValidString(pair) {
			return request, fmt.Errorf("the variable %.100q is not UTF-8; pass such bytes on stdin, or in a file", name)
		}
		request.Env[name] = value
	}
	return request, nil
}

// Exec runs a command to its end. An exit code other than 0 is not an error.
//
// It wakes a MicroVM that has auto-resume, and carries on across a fork, and
// across a suspend and resume. If ctx ends first, the process group is killed.
func (vm *MicroVM) Exec(ctx context.Context, command Command) (ExecResult, error) {
	request, err := command.request(command.Stdin != nil)
	if err != nil {
		return ExecResult{}, err
	}
	payload, err := caller.JSON(request)
	if err != nil {
		return ExecResult{}, err
	}
	info, err := vm.follow(ctx, http.MethodPost, "/exec", payload, command)
	return info.ExecResult, err
}

// Start starts a detached command, and returns its id once it has been sent all
// of Stdin. The MicroVM keeps the last MiB of its output.
//
// AWS counts only traffic as activity. So there the command keeps the MicroVM from going idle only while this
// process lives and the client is not closed, or something waits for it.
func (vm *MicroVM) Start(ctx context.Context, command Command) (id string, err error) {
	request, err := command.request(command.Stdin != nil || command.OpenStdin)
	if err != nil {
		return "", err
	}
	var status wire.CommandStatus
	if err = vm.callInside(ctx, http.MethodPost, "/commands", request, &status); err == nil && command.Stdin != nil {
		err = vm.feed(ctx, status.ID, command.Stdin, !command.OpenStdin)
	}
	if err == nil && vm.client.IsAWS() {
		go vm.keepAwakeFor(context.WithoutCancel(ctx), status.ID)
	}
	return status.ID, err
}

// keepAwakeFor ignores failures, after which the MicroVM only follows its idle policy.
func (vm *MicroVM) keepAwakeFor(ctx context.Context, id string) {
	if found, err := vm.describeForHelper(ctx); err != nil || found.IdlePolicy != nil {
		_, _ = vm.Wait(remote.WithoutWaking(ctx), id)
	}
}

// Wait returns once a command has ended, and reads none of its output. If ctx ends first, the command keeps running.
func (vm *MicroVM) Wait(ctx context.Context, id string) (ExecResult, error) {
	info, err := vm.follow(ctx, http.MethodGet, commandPath(id, fmt.Sprint("?follow=true&offset=", int64(math.MaxInt64))), caller.Payload{}, Command{})
	return info.ExecResult, err
}

// Attach writes a command's buffered output, and follows it until the command ends. It uses only the Stdin, Stdout, Stderr
// and Resize of streams. If ctx ends first, the command keeps running.
func (vm *MicroVM) Attach(ctx context.Context, id string, streams Command) (ExecResult, error) {
	info, err := vm.follow(ctx, http.MethodGet, commandPath(id, "?follow=true"), caller.Payload{}, streams)
	return info.ExecResult, err
}

// ReadOutput passes on what a command has printed so far, and does not wait for
// more. The offset is 0, or the OutputBytes that an earlier call returned.
func (vm *MicroVM) ReadOutput(ctx context.Context, id string, offset int64, stdout, stderr io.Writer) (CommandInfo, error) {
	var read counter
	streams := Command{Stdout: io.MultiWriter(&read, cmp.Or(stdout, io.Discard)), Stderr: io.MultiWriter(&read, cmp.Or(stderr, io.Discard))}
	info, err := vm.follow(ctx, http.MethodGet, commandPath(id, "?offset="+strconv.FormatInt(offset, 10)), caller.Payload{}, streams)
	if reached := offset + info.DroppedBytes + int64(read); reached < info.OutputBytes { // it printed more meanwhile
		info.OutputBytes, info.Running, info.ExecResult = reached, true, ExecResult{DroppedBytes: info.DroppedBytes}
	}
	return info, err
}

type counter int64

func (c *counter) Write(p []byte) (int, error) {
	*c += counter(len(p))
	return len(p), nil
}

// Commands lists the running commands, and the latest detached ones that have ended, oldest first.
func (vm *MicroVM) Commands(ctx context.Context) ([]CommandInfo, error) {
	var list wire.Commands
	err := vm.callInside(ctx, http.MethodGet, "/commands", nil, &list)
	infos := make([]CommandInfo, len(list.Commands))
	for i, status := range list.Commands {
		infos[i] = infoOf(status)
	}
	return infos, err
}

// Signal sends a signal, such as "KILL" or "TERM", to a command's process group. It does nothing if the command has ended.
func (vm *MicroVM) Signal(ctx context.Context, id, signal string) error {
	return vm.callInside(ctx, http.MethodPost, commandPath(id, "/signal"), wire.Signal{Signal: signal}, nil)
}

func commandPath(id, rest string) string {
	return "/commands/" + url.PathEscape(id) + rest
}

// follow serves a command's streams until the last event of a reply.
func (vm *MicroVM) follow(ctx context.Context, method, path string, payload caller.Payload, streams Command) (CommandInfo, error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	payload.Header = http.Header{"Accept": {wire.EventStream}}
	response, err := vm.streamInside(ctx, method, path, payload)
	if err != nil {
		return CommandInfo{}, err
	}
	defer response.Body.Close()
	var dropped int64
	for events := bufio.NewReaderSize(response.Body, 64<<10); err == nil; {
		var event wire.CommandEvent
		switch lost := guest.ReadMessage(events, maxEventBytes, &event); {
		case lost != nil:
			err = brokenOff(ctx, "the connection to the server was lost before the command ended: %w", lost)
		case event.Start != nil:
			vm.serveInput(ctx, cancel, event.Start.ID, streams)
		case event.Stdout != nil && streams.Stdout != nil:
			_, err = streams.Stdout.Write(event.Stdout)
		case event.Stderr != nil && streams.Stderr != nil:
			_, err = streams.Stderr.Write(event.Stderr)
		case event.Error != nil:
			err = withSentinel(caller.NewRefusal(event.Error.Name, event.Error.Message))
		case event.End != nil:
			_, _ = events.ReadByte() // the body's end, after which the connection is used again
			info := infoOf(*event.End)
			info.DroppedBytes = dropped
			return info, nil
		}
		dropped += event.DroppedBytes
	}
	return CommandInfo{}, err
}

// serveInput sends stdin and resizes in the background. Lost input fails the call, unless the command or the MicroVM has
// ended.
func (vm *MicroVM) serveInput(ctx context.Context, fail context.CancelCauseFunc, id string, streams Command) {
	if streams.Stdin != nil {
		go func() {
			if err := vm.feed(ctx, id, streams.Stdin, true); err != nil && !errors.Is(err, ErrNoCommand) && !errors.Is(err, ErrTerminated) {
				fail(err)
			}
		}()
	}
	if streams.Resize != nil {
		go vm.resize(ctx, id, streams.Resize)
	}
}

func (vm *MicroVM) resize(ctx context.Context, id string, sizes <-chan TerminalSize) {
	for {
		select {
		case size, open := <-sizes:
			if !open {
				return
			}
			_ = vm.callInside(ctx, http.MethodPost, commandPath(id, "/resize"), wire.TerminalSize(size), nil) // a lost MicroVM shows in the output
		case <-ctx.Done():
			return
		}
	}
}

func (vm *MicroVM) feed(ctx context.Context, id string, stdin io.Reader, thenClose bool) error {
	for buffer := make([]byte, guest.MaxChunkBytes); ; {
		n, err := stdin.Read(buffer)
		if err != nil && err != io.EOF {
			return fmt.Errorf("reading the command's input: %w", err)
		}
		ended := err == io.EOF
		path := commandPath(id, "/stdin?close="+strconv.FormatBool(ended && thenClose))
		if err := vm.sendInside(ctx, http.MethodPost, path, caller.Bytes(buffer[:n]), nil); err != nil || ended {
			return err
		}
	}
}
