package guestcalls

import (
	"cmp"
	"context"
	"encoding/base64"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/sandpit/sandpit/internal/api/decode"
	"github.com/sandpit/sandpit/internal/api/wire"
	"github.com/sandpit/sandpit/internal/guest"
	"github.com/sandpit/sandpit/internal/util/fault"
)

const maxTimeoutSeconds = 365 * 24 * 60 * 60

// signals have Linux's numbers, whatever the server runs on.
var signals = map[string]int{"HUP": 1, "INT": 2, "QUIT": 3, "KILL": 9, "USR1": 10, "USR2": 12, "TERM": 15, "CONT": 18, "STOP": 19}

// commandInput is a [wire.Command] that has been checked.
type commandInput struct {
	guest.Command
	stdin             []byte
	openStdin, base64 bool
}

func readCommandInput(c Call) (in commandInput, err error) {
	var given wire.Command
	if err := decode.JSON(c.Request, c.Operation, &given); err != nil {
		return in, err
	}
	in = commandInput{stdin: []byte(given.Stdin), openStdin: given.OpenStdin, Command: guest.Command{
		Args: given.Args, Dir: given.Workdir, User: given.User, Terminal: (*guest.TerminalSize)(given.TTY),
		Timeout: time.Duration(given.TimeoutSeconds * float64(time.Second)), Stdin: given.OpenStdin || given.Stdin != "",
	}}
	for _, name := range slices.Sorted(maps.Keys(given.Env)) {
		if name == "" || strings.Contains(name, "=") {
			return in, fault.Invalid.Errorf("%.100q cannot be the name of a variable", name)
		}
		in.Env = append(in.Env, name+"="+given.Env[name])
	}
	hasNUL := func(text string) bool { return strings.Contains(text, "\x00") }
	switch {
	case len(in.Args) == 0 || in.Args[0] == "":
		return in, fault.Invalid.Errorf(`args must name a program, as in {"args": ["ls", "-l"]}`)
	case slices.ContainsFunc(slices.Concat(in.Args, in.Env, []string{in.Dir, in.User}), hasNUL):
		return in, fault.Invalid.Errorf("args, env, workdir and user may not hold a NUL character")
	case given.TimeoutSeconds < 0 || given.TimeoutSeconds > maxTimeoutSeconds:
		return in, fault.Invalid.Errorf("timeoutSeconds must be from 0, for none, to %d", maxTimeoutSeconds)
	}
	in.base64, err = isBase64(given.Encoding)
	if in.base64 {
		if in.stdin, err = base64.StdEncoding.DecodeString(given.Stdin); err != nil {
			return in, fault.Invalid.Errorf("stdin is not base64, as encoding says: %v", err)
		}
	}
	return in, err
}

func isBase64(encoding string) (bool, error) {
	if encoding != "" && encoding != "text" && encoding != wire.Base64 {
		return false, fault.Invalid.Errorf("encoding must be text or base64")
	}
	return encoding == wire.Base64, nil
}

// sendStdin sends the input that came with the command.
func (in commandInput) sendStdin(ctx context.Context, vm Guest, id string) error {
	if len(in.stdin) == 0 {
		return nil
	}
	return vm.Commands().Write(ctx, id, in.stdin, !in.openStdin)
}

func statusOf(status guest.CommandStatus) wire.CommandStatus {
	out := wire.CommandStatus{
		ID: status.ID, Args: status.Args, TTY: status.Terminal, StartedAt: status.StartedAt.UTC(),
		Running: !status.Ended, TimedOut: status.TimedOut, OutputBytes: status.OutputBytes,
	}
	if status.Ended {
		out.ExitCode = &status.ExitCode
	}
	return out
}

func execCommand(w http.ResponseWriter, c Call) error {
	in, err := readCommandInput(c)
	if err != nil {
		return err
	}
	ctx := c.Request.Context()
	reader, err := c.Guest.Commands().Exec(ctx, in.Command)
	if err != nil {
		return err
	}
	defer reader.Close()
	id := reader.Status.ID
	c.Started(id)
	go func() { _ = in.sendStdin(ctx, c.Guest, id) }() // reading the output fails too if this does
	return commandOutput{Call: c, reader: reader, follow: true, base64: in.base64}.reply(w)
}

func startCommand(w http.ResponseWriter, c Call) error {
	in, err := readCommandInput(c)
	if err != nil {
		return err
	}
	status, err := c.Guest.Commands().Start(c.Request.Context(), in.Command)
	if err == nil {
		c.Started(status.ID)
		err = in.sendStdin(c.Request.Context(), c.Guest, status.ID)
	}
	return replyIfDone(w, statusOf(status), err)
}

func listCommands(w http.ResponseWriter, c Call) error {
	all, err := c.Guest.Commands().List(c.Request.Context())
	list := wire.Commands{Commands: make([]wire.CommandStatus, len(all))}
	for i, status := range all {
		list.Commands[i] = statusOf(status)
	}
	return replyIfDone(w, list, err)
}

func readCommand(w http.ResponseWriter, c Call) error {
	query := c.Request.URL.Query()
	offset, err := strconv.ParseInt(cmp.Or(query.Get("offset"), "0"), 10, 64)
	if err != nil || offset < 0 {
		return fault.Invalid.Errorf("offset must be a number of bytes, such as the nextOffset of an earlier reply")
	}
	follow, badFollow := decode.Flag(c.Request, "follow")
	encoded, badEncoding := isBase64(query.Get("encoding"))
	if err := cmp.Or(badFollow, badEncoding); err != nil {
		return err
	}
	reader, err := c.Guest.Commands().Attach(c.Request.Context(), c.Request.PathValue("command"), offset)
	if err != nil {
		return err
	}
	defer reader.Close()
	return commandOutput{c, reader, follow, encoded}.reply(w)
}

func writeCommand(w http.ResponseWriter, c Call) error {
	end, badFlag := decode.Flag(c.Request, "close")
	input, err := decode.Body(c.Request)
	if err := cmp.Or(badFlag, err); err != nil {
		return err
	}
	return replyIfDone(w, empty{}, c.Guest.Commands().Write(c.Request.Context(), c.Request.PathValue("command"), input, end))
}

func resizeCommand(w http.ResponseWriter, c Call) error {
	var size wire.TerminalSize
	if err := decode.JSON(c.Request, c.Operation, &size); err != nil {
		return err
	}
	return replyIfDone(w, empty{}, c.Guest.Commands().Resize(c.Request.Context(), c.Request.PathValue("command"), guest.TerminalSize(size)))
}

func signalCommand(w http.ResponseWriter, c Call) error {
	var in wire.Signal
	if err := decode.JSON(c.Request, c.Operation, &in); err != nil {
		return err
	}
	number, known := signals[strings.TrimPrefix(strings.ToUpper(cmp.Or(in.Signal, "KILL")), "SIG")]
	if !known {
		return fault.Invalid.Errorf("signal must be one of %s", strings.Join(slices.Sorted(maps.Keys(signals)), ", "))
	}
	return replyIfDone(w, empty{}, c.Guest.Commands().Signal(c.Request.Context(), c.Request.PathValue("command"), number))
}
