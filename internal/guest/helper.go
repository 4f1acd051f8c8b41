package guest

import "time"

// On AWS a guest's init is not ours, and a helper serves commands and files in its place. The host reaches it through a shell:
//
//  1. The shell runs [HelperPath] with the argument "attach", which puts the terminal in raw mode and prints [HelperGreeting].
//  2. The host sends an [Attach], on one line.
//  3. The terminal then carries a stream of package resume, which carries package mux. Each of its streams is one connection of this protocol.
//
// A running helper and an image that has one outlast an upgrade of the host, so these steps may only grow.
const (
	HelperDir  = "/.sandpit-exec"
	HelperPath = HelperDir + "/helper"
	// HelperMark begins each line that is meant for the host, among whatever else a shell prints.
	HelperMark     = "@sandpit@ "
	HelperGreeting = "attached"
	// HelperGrace is how long a helper keeps a session that no connection carries. Time spent suspended does not count.
	HelperGrace = 10 * time.Minute
)

// Attach says which session a connection is to carry.
type Attach struct {
	Session string `json:"session"`
	// Known says that the helper has had it before. If it has it no more, it closes the stream.
	Known bool `json:"known,omitempty"`
}
