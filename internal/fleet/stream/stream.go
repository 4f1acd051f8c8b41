// Package stream carries a MicroVM's commands, files and TCP ports between a gateway and a worker.
// A caller of [Client] sees what it would with the worker's own [engine.MicroVM].
//
// Each call has a WebSocket of its own. Text messages are notes, in JSON. Binary ones are a stream of
// package tree, or a port's bytes. An empty one only shows that its sender is alive.
// The worker's first note says either that the call has begun, or how it ended without beginning.
// The gateway hangs up first, so that no reset overtakes the worker's last note.
package stream

import (
	"github.com/sandpit/sandpit/internal/fleet/protocol"
	"github.com/sandpit/sandpit/internal/guest"
)

// callHeader has the call, as JSON in base64, which saves a round trip. Without it, the call is the first note.
const callHeader = "Sandpit-Call"

type kind string

const (
	commandsCall kind = "commands"
	filesCall    kind = "call-files"
	sendCall     kind = "send-files"
	watchCall    kind = "watch-files"
	portCall     kind = "port"
)

// call is what a WebSocket is for.
type call struct {
	Kind kind `json:"kind"`
	// Wait is for commands, and for a watch. Other calls wait in only one way.
	Wait  Wait              `json:"wait,omitzero"`
	Files guest.FileRequest `json:"files,omitzero"`
	Port  uint16            `json:"port,omitempty"`
}

// Wait says what a call does about a MicroVM that is suspended. With neither set, it fails with [engine.ErrNotRunning].
type Wait struct {
	// Resume resumes it, if its idle policy allows.
	Resume bool `json:"resume,omitempty"`
	// OutlastSuspend waits for someone else to resume it.
	OutlastSuspend bool `json:"outlastSuspend,omitempty"`
}

// isRepeatable reports whether the call may be made twice, as long as it has not begun. An upload then makes at most its
// directories. A worker may yet act on a handshake that the gateway has given up on, so only such a call may be part of one.
func (c call) isRepeatable() bool {
	switch c.Files.Transfer {
	case guest.StatFile, guest.ListDir, guest.ReadFile, guest.ReadRange, guest.ReadTree:
		return true
	default:
		return c.Kind != filesCall
	}
}

// note is a text message.
type note struct {
	Call *call `json:"call,omitempty"`
	// Begun says that the call has reached a running guest.
	Begun bool `json:"begun,omitempty"`
	// Done ends what its sender has to say, or to send.
	Done  bool            `json:"done,omitempty"`
	Error *protocol.Error `json:"error,omitempty"`
	// Closed says that a port's connection takes no more either.
	Closed bool `json:"closed,omitempty"`

	Request *guest.CommandRequest `json:"request,omitempty"`
	Reply   guest.CommandReply    `json:"reply,omitzero"`
	// Cut says that the connection for commands was cut on purpose, as for a snapshot.
	Cut bool `json:"cut,omitempty"`

	Events []guest.FileEvent `json:"events,omitempty"`
}

func done(err error) note { return note{Done: true, Error: protocol.ErrorOf(err)} }
