// Package guestcalls serves the routes that run commands and move files in a MicroVM.
//
// A server mounts them over its engine. For a MicroVM on AWS, the Go package serves them to itself,
// so that a call has the same checks, results and errors in both places.
package guestcalls

import (
	"encoding/json"
	"net/http"
	"time"

	"github.com/sandpit/sandpit/internal/api/wire"
	"github.com/sandpit/sandpit/internal/runtime"
	"github.com/sandpit/sandpit/internal/runtime/command"
)

// Guest is the MicroVM that a call acts in.
type Guest interface {
	runtime.Files
	Commands() command.Client
}

// Call is one request. All of its fields are required.
type Call struct {
	Request *http.Request
	// Operation is its route's name.
	Operation string
	Guest     Guest
	// Started is told the id of a command that the call has started.
	Started func(commandID string)
	// LateError words a failure that comes after the reply has begun.
	LateError func(error) *wire.Error
	// Heartbeat is the longest that a stream of events stays silent.
	Heartbeat time.Duration
}

// Route is one call.
type Route struct {
	// Path is below that of a MicroVM.
	Name, Method, Path string
	// Serve writes nothing if it fails.
	Serve func(http.ResponseWriter, Call) error
	// PerKeystroke says that a terminal may make the call for each key.
	PerKeystroke bool
}

const commandPath = "/commands/{command}"

var Routes = []Route{
	{"Exec", http.MethodPost, "/exec", execCommand, false},
	{"StartCommand", http.MethodPost, "/commands", startCommand, false},
	{"ListCommands", http.MethodGet, "/commands", listCommands, false},
	{"ReadCommand", http.MethodGet, commandPath, readCommand, false},
	{"SignalCommand", http.MethodPost, commandPath + "/signal", signalCommand, false},
	{"WriteCommand", http.MethodPost, commandPath + "/stdin", writeCommand, true},
	{"ResizeCommand", http.MethodPost, commandPath + "/resize", resizeCommand, true},
	{"GetFile", http.MethodGet, "/file", getFile, false},
	{"PutFile", http.MethodPut, "/file", putFile, false},
	{"RemoveFile", http.MethodDelete, "/file", removeFile, false},
	{"MoveFile", http.MethodPost, "/move", moveFile, false},
	{"StatFile", http.MethodGet, "/stat", statFile, false},
	{"ListDirectory", http.MethodGet, "/directory", listDirectory, false},
	{"MakeDirectory", http.MethodPut, "/directory", makeDirectory, false},
	{"WatchDirectory", http.MethodGet, "/watch", watchDirectory, false},
	{"GetArchive", http.MethodGet, "/archive", getArchive, false},
	{"PutArchive", http.MethodPut, "/archive", putArchive, false},
}

type empty struct{}

func replyIfDone(w http.ResponseWriter, output any, err error) error {
	if err == nil {
		w.Header().Set("Content-Type", "application/json")
		data, _ := json.Marshal(output) // every reply is a plain struct
		_, _ = w.Write(data)
	}
	return err
}
