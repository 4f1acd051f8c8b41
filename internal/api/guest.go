package api

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strconv"

	"github.com/sandpit/sandpit/internal/api/model"
	"github.com/sandpit/sandpit/internal/api/wire"
	"github.com/sandpit/sandpit/internal/aws/sigv4"
	"github.com/sandpit/sandpit/internal/engine"
	"github.com/sandpit/sandpit/internal/guest"
	"github.com/sandpit/sandpit/internal/util/connlimit"
	"github.com/sandpit/sandpit/internal/util/fault"
	"github.com/sandpit/sandpit/internal/util/termtext"
)

// guestOperation writes nothing if it fails.
type guestOperation func(http.ResponseWriter, call, *engine.MicroVM) error

// guestRoutes run commands and move files in a MicroVM.
func (s *server) guestRoutes() []route {
	const command = "/commands/{command}"
	in := func(name, method, path string, serve guestOperation) route {
		// Each may have to wait for a resume, or for the guest.
		return route{Operation: own(name, method, wire.Prefix+"/microvms/{microvm}"+path), serve: s.inGuest(serve), limitedKeys: true, streamed: true, audited: true}
	}
	// On a terminal there is one of these for each key, whose timing the audit must not keep.
	unaudited := func(rt route) route {
		rt.audited = false
		return rt
	}
	return []route{
		in("Exec", http.MethodPost, "/exec", execCommand),
		in("StartCommand", http.MethodPost, "/commands", startCommand),
		in("ListCommands", http.MethodGet, "/commands", listCommands),
		in("ReadCommand", http.MethodGet, command, readCommand),
		in("SignalCommand", http.MethodPost, command+"/signal", signalCommand),
		unaudited(in("WriteCommand", http.MethodPost, command+"/stdin", writeCommand)),
		unaudited(in("ResizeCommand", http.MethodPost, command+"/resize", resizeCommand)),
		in("GetFile", http.MethodGet, "/file", getFile),
		in("PutFile", http.MethodPut, "/file", putFile),
		in("RemoveFile", http.MethodDelete, "/file", removeFile),
		in("MoveFile", http.MethodPost, "/move", moveFile),
		in("StatFile", http.MethodGet, "/stat", statFile),
		in("ListDirectory", http.MethodGet, "/directory", listDirectory),
		in("MakeDirectory", http.MethodPut, "/directory", makeDirectory),
		in("WatchDirectory", http.MethodGet, "/watch", watchDirectory),
		in("GetArchive", http.MethodGet, "/archive", getArchive),
		in("PutArchive", http.MethodPut, "/archive", putArchive),
	}
}

func (s *server) inGuest(serve guestOperation) func(http.ResponseWriter, call) error {
	return func(w http.ResponseWriter, c call) error {
		vm, err := s.Control.Find(c.Call, c.request.PathValue("microvm"))
		if err != nil {
			return err
		}
		return guestFault(vm, serve(w, c, vm))
	}
}

var missingNames = map[guest.Missing]string{
	guest.MissingProgram: wire.ProgramNotFound, guest.MissingPath: wire.PathNotFound, guest.MissingCommand: wire.CommandNotFound,
}

// guestFault gives each way in which a call into a guest fails an error of its own.
func guestFault(vm *engine.MicroVM, err error) error {
	if failure, ok := errors.AsType[*guest.Failure](err); ok {
		message := termtext.Clean(fmt.Sprintf("%.5000s", failure.Message))
		if failure.Missing == guest.MissingFeature {
			return fault.Conflict.Named(wire.OldInit, "%s", message)
		}
		if name := missingNames[failure.Missing]; name != "" {
			return fault.NotFound.Named(name, "%s", message)
		}
		return fault.Invalid.Errorf("%s", message)
	}
	switch ended, ok := errors.AsType[*engine.EndedError](err); {
	case ok && ended.MidCall:
		return fault.Conflict.Named(wire.Terminated, "The MicroVM %s terminated during the call. Its reason: %s", vm.ID, ended.Reason)
	case ok:
		return fault.Conflict.Named(wire.Terminated, "The MicroVM %s has terminated. Its reason: %s", vm.ID, ended.Reason)
	case errors.Is(err, engine.ErrNotRunning):
		return fault.Conflict.Named(wire.NotRunning, "The MicroVM %s is suspended, and did not resume by itself. Resume it first.", vm.ID)
	case errors.Is(err, engine.ErrInterrupted):
		return fault.Conflict.Named(wire.Interrupted, "The MicroVM %s was suspended or forked during the transfer. Try again.", vm.ID)
	}
	return err
}

// lateError is for a reply that has begun.
func lateError(c call, vm *engine.MicroVM, err error) *wire.Error {
	refusal, message := c.explain(guestFault(vm, err))
	return &wire.Error{Name: refusal.name, Message: message}
}

// wholeBody reads to the end, where a signed hash is checked.
func wholeBody(c call) ([]byte, error) {
	body, err := connlimit.ReadAll(c.request, model.MaxBodyBytes+1)
	if len(body) > model.MaxBodyBytes {
		return nil, fault.Invalid.Errorf("The request body is larger than %d bytes", model.MaxBodyBytes)
	}
	return body, bodyFault(err)
}

// bodyFault blames the caller for a body that could not be read.
func bodyFault(err error) error {
	if _, refused := errors.AsType[*sigv4.Error](err); refused || err == nil || fault.Throttled.Has(err) {
		return err
	}
	return fault.Invalid.Errorf("The request body was refused: %v", err)
}

// decodeOwnInput reads the JSON of one of sandpit's own routes. It leaves input as it is if the body is empty.
func decodeOwnInput(c call, input any) error {
	body, err := wholeBody(c)
	body = bytes.TrimSpace(bytes.TrimPrefix(body, []byte("\uFEFF")))
	if err != nil || len(body) == 0 {
		return err
	}
	decoder := json.NewDecoder(bytes.NewReader(body))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(input); err != nil {
		return fault.Invalid.Errorf("The request body is not the JSON of %s: %.300v", c.operation.Name, err)
	}
	if decoder.InputOffset() < int64(len(body)) {
		return fault.Invalid.Errorf("The request body goes on after its JSON")
	}
	return nil
}

// queryFlag is false if it is left out.
func queryFlag(c call, name string) (bool, error) {
	given := c.request.URL.Query().Get(name)
	value, err := strconv.ParseBool(given)
	if err != nil && given != "" {
		return false, fault.Invalid.Errorf("%s must be true or false", name)
	}
	return value, nil
}

func replyIfDone(w http.ResponseWriter, output any, err error) error {
	if err == nil {
		writeJSON(w, http.StatusOK, output)
	}
	return err
}
