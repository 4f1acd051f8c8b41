package e2b

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"syscall"

	"github.com/sandpit/sandpit/internal/guest"
	"github.com/sandpit/sandpit/internal/runtime/command"
	"github.com/sandpit/sandpit/internal/util/fault"
)

const opStart = "Exec"

type processConfig struct {
	Cmd  string            `json:"cmd"`
	Args []string          `json:"args"`
	Envs map[string]string `json:"envs,omitempty"`
	Cwd  string            `json:"cwd,omitempty"`
}

// processInfo is also a command's note. So the guest keeps it, through a fork or a restart of the server.
type processInfo struct {
	PID    uint32        `json:"pid"`
	Tag    string        `json:"tag,omitempty"`
	Config processConfig `json:"config"`
}

type terminal struct {
	Size struct {
		Cols uint16 `json:"cols"`
		Rows uint16 `json:"rows"`
	} `json:"size"`
}

func (t terminal) size() guest.TerminalSize {
	return guest.TerminalSize{Columns: t.Size.Cols, Rows: t.Size.Rows}
}

type startRequest struct {
	Process processConfig `json:"process"`
	PTY     *terminal     `json:"pty"`
	Stdin   *bool         `json:"stdin"`
	Tag     string        `json:"tag"`
}

// processEvent has one of its fields set.
type processEvent struct {
	Start *processStart `json:"start,omitempty"`
	Data  *processData  `json:"data,omitempty"`
	End   *processEnd   `json:"end,omitempty"`

	Keepalive *empty `json:"keepalive,omitempty"`
}

type (
	processStart struct {
		PID uint32 `json:"pid"`
	}
	processData struct {
		Stdout []byte `json:"stdout,omitempty"`
		Stderr []byte `json:"stderr,omitempty"`
		PTY    []byte `json:"pty,omitempty"`
	}
	processEnd struct {
		ExitCode int32  `json:"exitCode"`
		Exited   bool   `json:"exited"`
		Status   string `json:"status"`
		Error    string `json:"error,omitempty"`
	}
	processMessage struct {
		Event processEvent `json:"event"`
	}
)

func startProcess(out stream, in startRequest) error {
	config := in.Process
	env, err := pairs(config.Envs)
	if err != nil {
		return err
	}
	args := append([]string{config.Cmd}, config.Args...)
	if config.Cmd == "" || strings.Contains(strings.Join(args, "")+config.Cwd, "\x00") {
		return fault.Invalid.Errorf("The process needs a cmd, and its cmd, args and cwd may not hold a NUL character.")
	}
	vm := out.vm
	timeout, _ := out.timeout() // beginRPC has checked it
	spec := guest.Command{
		Args: args, Dir: config.Cwd, User: out.user(), Timeout: timeout, Stdin: !isFalse(in.Stdin), Note: noteOf(in),
		Env: append([]string{"E2B_SANDBOX=true", "E2B_SANDBOX_ID=" + vm.ID, "E2B_TEMPLATE_ID=" + vm.Version.Name}, env...),
	}
	if in.PTY != nil {
		spec.Terminal = new(in.PTY.size())
	}
	reader, err := vm.Commands().Spawn(out.ctx(), spec)
	if failure, ok := errors.AsType[*guest.Failure](err); ok && failure.Missing == guest.MissingPath { // its cwd, and not a process
		failure.Missing = ""
	}
	if err != nil {
		return err
	}
	defer reader.Close()
	out.Resource = vm.ID + "/" + reader.Status.ID
	return sendOutput(out, reader)
}

// noteOf keeps only the tag of a long command, and nothing if that is long too.
func noteOf(in startRequest) []byte {
	for _, info := range []processInfo{{Tag: in.Tag, Config: in.Process}, {Tag: in.Tag}} {
		if note, _ := json.Marshal(info); len(note) <= guest.MaxNoteBytes {
			return note
		}
	}
	return nil
}

func connectProcess(out stream, in selected) error {
	id, err := in.commandID(out.call)
	if err != nil {
		return err
	}
	reader, err := out.vm.Commands().Attach(out.ctx(), id, 0)
	if err != nil {
		return in.explain(err)
	}
	defer reader.Close()
	reader.Offset = reader.Status.OutputBytes // nothing is replayed
	return sendOutput(out, reader)
}

func sendOutput(out stream, reader *command.Reader) error {
	err := out.send(processMessage{processEvent{Start: &processStart{uint32(reader.Status.PID)}}})
	for err == nil && !reader.Done() {
		var messages []any
		if messages, err = nextOutput(out, reader); err == nil && len(messages) > 0 {
			err = out.send(messages...)
		}
	}
	switch {
	case err != nil:
		return err
	case reader.Status.TimedOut && out.Operation == opStart: // the guest's timer came just before the call's
		return errDeadline
	}
	return out.send(processMessage{processEvent{End: endOf(reader.Status)}})
}

// nextOutput returns a keepalive if there is nothing else for a while.
func nextOutput(out stream, reader *command.Reader) (messages []any, err error) {
	ctx, cancel := context.WithTimeout(out.ctx(), out.keepalive())
	defer cancel()
	chunks, _, err := reader.Next(ctx)
	if err != nil && ctx.Err() != nil && out.ctx().Err() == nil {
		return []any{processMessage{processEvent{Keepalive: &empty{}}}}, nil
	}
	for _, chunk := range chunks {
		var data processData
		switch {
		case reader.Status.Terminal:
			data.PTY = chunk.Data
		case chunk.Stderr:
			data.Stderr = chunk.Data
		default:
			data.Stdout = chunk.Data
		}
		messages = append(messages, processMessage{processEvent{Data: &data}})
	}
	return messages, err
}

func endOf(status guest.CommandStatus) *processEnd {
	end := &processEnd{ExitCode: int32(status.ExitCode), Exited: true, Status: fmt.Sprint("exit status ", status.ExitCode)}
	if status.Signal != 0 {
		end = &processEnd{ExitCode: -1, Status: "signal: " + syscall.Signal(status.Signal).String()}
	}
	if end.ExitCode != 0 {
		end.Error = end.Status
	}
	return end
}

type processList struct {
	Processes []processInfo `json:"processes"`
}

// listProcesses also has those of `sandpit exec`.
func listProcesses(c *call, _ empty) (processList, error) {
	all, err := c.vm.Commands().List(c.ctx())
	list := processList{[]processInfo{}}
	for _, status := range slices.DeleteFunc(all, func(status guest.CommandStatus) bool { return status.Ended || len(status.Args) == 0 }) {
		var info processInfo
		if json.Unmarshal(status.Note, &info) != nil || info.Config.Cmd == "" {
			info.Config = processConfig{Cmd: status.Args[0], Args: status.Args[1:]}
		}
		info.PID = uint32(status.PID)
		list.Processes = append(list.Processes, info)
	}
	return list, err
}
