// Package guest is the protocol between the host and the init that is PID 1 in
// every guest, whatever the runtime.
//
// The host opens one connection for each request: to [Port] or, if the guest has no gateway, over the init's standard streams.
// Request and reply are one line of JSON each. The app's output and exit code go the other way, as [Record]s.
//
// The init imports this package and must stay a static program, so nothing
// here may import net. The host must trust nothing that it reads.
package guest

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"syscall"
)

// Port is where the init listens, on the guest's link. RFC 4727 keeps it for
// experiments, so no real app should want it.
const Port = 1021

// MetadataPort is where the init of a guest with no gateway listens, on the
// loopback, for the app's requests for credentials. RFC 4727 keeps it too.
const MetadataPort = 1022

// Operation is what a request asks for.
type Operation string

const (
	// OpStart prepares the guest and starts Request.App. It works once.
	OpStart Operation = "start"
	// OpDial connects to Request.Port on the guest's loopback. After a good
	// reply the connection carries that stream.
	OpDial Operation = "dial"
	// OpShell starts a shell on a new terminal. After a good reply the host
	// sends a [TerminalInput] on each line, and the init the terminal's raw output.
	OpShell Operation = "shell"
	// OpMetadata waits for a connection to [MetadataPort]. After a good reply the
	// host sends one byte, and then the connection carries that stream.
	OpMetadata Operation = "metadata"
	// OpActivity fills in Reply.Activity.
	OpActivity Operation = "activity"
	// OpCommands is for the commands that run beside the app. After a good reply
	// the host sends [CommandRequest]s, and the init answers each with a [CommandReply].
	OpCommands Operation = "commands"
	// OpFiles makes Request.Transfer at Request.Path. After a good reply one side sends a
	// stream of package tree. If that is the host, the init answers with a second [Reply].
	OpFiles Operation = "files"
	// OpHangUp cuts every connection of OpDial, OpCommands and OpFiles.
	OpHangUp Operation = "hang-up"
	// OpFlush writes out all that the app has printed, unfinished lines too.
	OpFlush Operation = "flush"
)

// Request is the first line from the host.
type Request struct {
	Op   Operation `json:"op"`
	App  *App      `json:"app,omitempty"`
	Port uint16    `json:"port,omitempty"`
	// Files are written before the app starts, such as /etc/resolv.conf.
	Files map[string]string `json:"files,omitempty"`
	FileRequest
	Launch Launch `json:"launch,omitzero"`
	Shell  Shell  `json:"shell,omitzero"`
}

// Reply is the first line from the init.
type Reply struct {
	// Error is empty on success.
	Error string `json:"error,omitempty"`
	// Refused says that nothing listens on the dialled port.
	Refused  bool     `json:"refused,omitempty"`
	Activity Activity `json:"activity,omitzero"`
	// Failure is set if a transfer to the guest failed.
	Failure *Failure `json:"failure,omitempty"`
}

// App is the main process of an image.
type App struct {
	// Args is empty for a guest that runs no app, and only serves commands.
	Args []string `json:"args"`
	// Env holds KEY=value pairs, of which the last for a key wins. HOME and PATH have defaults.
	Env []string `json:"env"`
	// WorkingDir is / if empty.
	WorkingDir string `json:"workingDir"`
	// User has the form of a Dockerfile's USER, and is root if empty.
	User string `json:"user"`
	// AllCapabilities grants every capability instead of Docker's usual ones.
	AllCapabilities bool `json:"allCapabilities"`
	// Setuid lets set-user-id and set-group-id programs gain privileges, which AWS forbids.
	Setuid bool `json:"setuid,omitempty"`
	// Volumes are the image's VOLUMEs. Each that is missing is made, as a plain directory.
	Volumes []string `json:"volumes,omitempty"`
	// Root is a certificate, in PEM, that it must trust besides the image's own.
	Root string `json:"root,omitempty"`
}

// Activity is what the app has been doing.
type Activity struct {
	// Ports are the TCP ports that it listens on, in order.
	Ports []uint16 `json:"ports,omitempty"`
	// Work changes whenever it uses the CPU or prints. The number means nothing else.
	Work uint64 `json:"work,omitempty"`
}

// TerminalInput has exactly one of its fields set.
type TerminalInput struct {
	Keys []byte        `json:"keys,omitempty"`
	Size *TerminalSize `json:"size,omitempty"`
}

// TerminalSize is in characters.
type TerminalSize struct {
	Columns uint16 `json:"columns"`
	Rows    uint16 `json:"rows"`
}

// WriteMessage sends one line of JSON.
func WriteMessage(w io.Writer, message any) error {
	return json.NewEncoder(w).Encode(message)
}

// ReadMessage receives a line of at most limit bytes. What follows it stays in r.
func ReadMessage(r *bufio.Reader, limit int, message any) error {
	var line []byte
	for {
		part, err := r.ReadSlice('\n')
		line = append(line, part...)
		if len(line) > limit {
			return fmt.Errorf("a message is longer than %d bytes", limit)
		}
		if err == nil {
			return decode(line, message)
		}
		if err != bufio.ErrBufferFull {
			return err
		}
	}
}

// maxValues bounds a message's memory, since two bytes of a JSON list can decode to a
// hundred. It leaves room for the arguments of every command.
const maxValues = 320_000

func decode(line []byte, message any) error {
	if bytes.Count(line, []byte(",")) > maxValues && countSeparators(line) > maxValues {
		return fmt.Errorf("a message has more than %d values", maxValues)
	}
	return json.Unmarshal(line, message)
}

// countSeparators counts the commas of JSON that are not in a string.
func countSeparators(line []byte) (count int) {
	inString := false
	for i := 0; i < len(line); i++ {
		switch {
		case line[i] == '\\':
			i++
		case line[i] == '"':
			inString = !inString
		case line[i] == ',' && !inString:
			count++
		}
	}
	return count
}

// Missing is the kind of thing whose absence caused a [Failure].
type Missing string

// What may be missing.
const (
	MissingProgram Missing = "program"
	MissingPath    Missing = "path"
	MissingCommand Missing = "command"
	MissingUser    Missing = "user"
	MissingSpace   Missing = "space"
)

// Failure is the init's report that a request failed.
type Failure struct {
	Missing Missing `json:"missing,omitempty"`
	Message string  `json:"message"`
}

func (f *Failure) Error() string { return f.Message }

// FailureOf returns nil for nil.
func FailureOf(err error) *Failure {
	switch failure, ok := errors.AsType[*Failure](err); {
	case ok || err == nil:
		return failure
	case errors.Is(err, fs.ErrNotExist):
		return &Failure{MissingPath, err.Error()}
	case errors.Is(err, syscall.ENOSPC):
		return &Failure{MissingSpace, err.Error()}
	default:
		return &Failure{Message: err.Error()}
	}
}
