package e2b

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/sandpit/sandpit/internal/guest"
	"github.com/sandpit/sandpit/internal/util/fault"
)

// killWait is how long a kill waits for its process to end, so that the next call finds it gone.
const killWait = time.Second

// selected is the part of a request that names a process, by one of the two.
type selected struct {
	Process struct {
		PID uint32 `json:"pid"`
		Tag string `json:"tag"`
	} `json:"process"`
}

func (s selected) notFound() error {
	name := fmt.Sprint("pid ", s.Process.PID)
	if s.Process.Tag != "" {
		name = fmt.Sprintf("tag %.100q", s.Process.Tag)
	}
	return fault.NotFound.Errorf("The process with %s was not found. It may have ended.", name)
}

func (s selected) explain(err error) error {
	if failure, ok := errors.AsType[*guest.Failure](err); ok && failure.Missing == guest.MissingCommand {
		return s.notFound()
	}
	return err
}

func (s selected) commandID(c *call) (string, error) {
	if s.Process.Tag == "" {
		return guest.ByPID(int(s.Process.PID)), nil
	}
	list, err := listProcesses(c, empty{})
	if err != nil {
		return "", err
	}
	for _, info := range list.Processes {
		if info.Tag == s.Process.Tag {
			return guest.ByPID(int(info.PID)), nil
		}
	}
	return "", s.notFound()
}

// findRunning returns the status of a process that has not ended.
func (s selected) findRunning(c *call) (guest.CommandStatus, error) {
	id, err := s.commandID(c)
	if err != nil {
		return guest.CommandStatus{}, err
	}
	status, err := c.vm.Commands().Status(c.ctx(), id, false)
	if status.Ended {
		return status, s.notFound()
	}
	return status, s.explain(err)
}

// input has one of its fields set.
type input struct {
	Stdin []byte `json:"stdin"`
	PTY   []byte `json:"pty"`
}

type inputRequest struct {
	selected
	Input input `json:"input"`
}

func sendInput(c *call, in inputRequest) (empty, error) {
	status, err := in.findRunning(c)
	if err != nil {
		return empty{}, err
	}
	return empty{}, in.explain(c.vm.Commands().Write(c.ctx(), status.ID, append(in.Input.Stdin, in.Input.PTY...), false))
}

func streamInput(in stream) error {
	var target *selected
	for {
		var message struct {
			Start *selected `json:"start"`
			Data  *struct {
				Input input `json:"input"`
			} `json:"data"`
		}
		err := in.receive(&message)
		switch {
		case err == io.EOF:
			return in.send(empty{})
		case err != nil:
		case message.Start != nil:
			target = message.Start
			_, err = target.findRunning(in.call)
		case message.Data == nil: // a keepalive
		case target == nil:
			err = fault.Invalid.Errorf("The first message must be a start, which names the process.")
		default:
			_, err = sendInput(in.call, inputRequest{*target, message.Data.Input})
		}
		if err != nil {
			return err
		}
	}
}

func closeStdin(c *call, in selected) (empty, error) {
	status, err := in.findRunning(c)
	switch {
	case err != nil:
		return empty{}, err
	case status.Terminal:
		return empty{}, fault.Invalid.Errorf("A terminal's input cannot be closed. Send Ctrl-D, which is the byte 4.")
	}
	return empty{}, in.explain(c.vm.Commands().Write(c.ctx(), status.ID, nil, true))
}

type signalRequest struct {
	selected
	Signal string `json:"signal"`
}

func sendSignal(c *call, in signalRequest) (empty, error) {
	const kill, terminate = 9, 15
	number, known := map[string]int{"SIGNAL_SIGKILL": kill, "SIGNAL_SIGTERM": terminate}[in.Signal]
	if !known {
		return empty{}, fault.Invalid.Errorf("The signal must be SIGNAL_SIGKILL or SIGNAL_SIGTERM, and is %.50q.", in.Signal)
	}
	status, err := in.findRunning(c)
	if err == nil {
		err = in.explain(c.vm.Commands().Signal(c.ctx(), status.ID, number))
	}
	if err == nil && number == kill {
		ctx, cancel := context.WithTimeout(c.ctx(), killWait)
		defer cancel()
		_, _ = c.vm.Commands().Status(ctx, status.ID, true) // it has been killed all the same
	}
	return empty{}, err
}

type resizeRequest struct {
	selected
	PTY *terminal `json:"pty"`
}

func resizeTerminal(c *call, in resizeRequest) (empty, error) {
	status, err := in.findRunning(c)
	if err != nil || in.PTY == nil {
		return empty{}, err
	}
	return empty{}, in.explain(c.vm.Commands().Resize(c.ctx(), status.ID, in.PTY.size()))
}
