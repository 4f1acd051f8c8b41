package guestcalls

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"net/http"
	"strings"

	"github.com/sandpit/sandpit/internal/api/wire"
	"github.com/sandpit/sandpit/internal/runtime/command"
)

// maxResultBytes is how much of stdout, and of stderr, a reply in plain JSON has.
const maxResultBytes = 4 << 20

// commandOutput is a reply with what a command prints.
type commandOutput struct {
	Call
	reader *command.Reader
	// follow waits for the command's end. Without it, the reply has what was printed so far.
	follow bool
	base64 bool
}

func (o commandOutput) reply(w http.ResponseWriter) error {
	if strings.Contains(o.Request.Header.Get("Accept"), wire.EventStream) {
		o.stream(w)
		return nil
	}
	var result wire.CommandResult
	var stdout, stderr []byte
	keep := func(kept, more []byte) []byte {
		n := min(len(more), maxResultBytes-len(kept))
		result.DroppedBytes += int64(len(more) - n)
		return append(kept, more[:n]...)
	}
	err := o.read(func(events ...wire.CommandEvent) error {
		for _, event := range events {
			stdout, stderr = keep(stdout, event.Stdout), keep(stderr, event.Stderr)
			result.DroppedBytes += event.DroppedBytes
		}
		return nil
	})
	result.CommandStatus, result.NextOffset = statusOf(o.reader.Status), o.reader.Offset
	result.Stdout, result.Stderr = string(stdout), string(stderr)
	if o.base64 {
		result.Stdout, result.Stderr = base64.StdEncoding.EncodeToString(stdout), base64.StdEncoding.EncodeToString(stderr)
	}
	return replyIfDone(w, result, err)
}

func (o commandOutput) stream(w http.ResponseWriter) {
	w.Header().Set("Content-Type", wire.EventStream)
	encoder, response := json.NewEncoder(w), http.NewResponseController(w)
	send := func(events ...wire.CommandEvent) error {
		for _, event := range events {
			if err := encoder.Encode(event); err != nil {
				return err
			}
		}
		return response.Flush()
	}
	err := send(wire.CommandEvent{Start: new(statusOf(o.reader.Status))})
	if err == nil {
		err = o.read(send)
	}
	last := wire.CommandEvent{End: new(statusOf(o.reader.Status))}
	if err != nil {
		last = wire.CommandEvent{Error: o.LateError(err)}
	}
	_ = send(last) // the caller may have left
}

// read gives an empty event now and then while there is no other.
func (o commandOutput) read(take func(...wire.CommandEvent) error) error {
	for soFar := o.reader.Status.OutputBytes; !o.reader.Done() && (o.follow || o.reader.Offset < soFar); {
		ctx, cancel := context.WithTimeout(o.Request.Context(), o.Heartbeat)
		output, dropped, err := o.reader.Next(ctx)
		quiet := errors.Is(ctx.Err(), context.DeadlineExceeded) && errors.Is(err, context.DeadlineExceeded)
		cancel()
		if err != nil && !quiet {
			return err
		}
		var events []wire.CommandEvent
		if quiet || dropped > 0 {
			events = append(events, wire.CommandEvent{DroppedBytes: dropped})
		}
		for _, chunk := range output {
			if chunk.Stderr {
				events = append(events, wire.CommandEvent{Stderr: chunk.Data})
			} else {
				events = append(events, wire.CommandEvent{Stdout: chunk.Data})
			}
		}
		if err := take(events...); err != nil {
			return err
		}
	}
	return nil
}
