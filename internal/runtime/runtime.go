// Package runtime is the contract between the engine and whatever runs guests.
// Package runtimetest holds the behaviour that every runtime must show.
package runtime

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"

	"github.com/sandpit/sandpit/internal/egress/rules"
	"github.com/sandpit/sandpit/internal/guest"
)

// MaxTasks is how many processes and threads a guest may have.
const MaxTasks = 2048

var (
	// ErrRefused is matched by a Dial to a port on which nothing listens.
	ErrRefused = errors.New("nothing listens on that port")
	// ErrCut is matched by a call for commands or files whose connection broke, as in a snapshot.
	ErrCut = errors.New("the connection to the guest was cut")
	// ErrDamaged is matched by a Restore that has read a file of the snapshot, and found it changed. A file
	// that is missing, too short or unreadable proves nothing, and nor does any fault in the image's disk or in a file that others share.
	ErrDamaged = errors.New("the snapshot is damaged")
	// ErrLost is matched by the end of a guest that no process was looking after, as in a reboot.
	ErrLost = errors.New("the guest was lost while sandpit was not running")
)

// StartError is an app that could not be started, through a fault of its image.
type StartError struct {
	Reason string
}

func (e *StartError) Error() string { return e.Reason }

// Runtime makes guests. It is safe for concurrent use.
//
// A new guest runs and can be dialled, but until Activate its output is held
// back and, if the runtime has a gateway, it reaches nothing. A context bounds the call, not the guest.
type Runtime interface {
	// Version changes whenever earlier snapshots may no longer restore.
	Version() string
	// Start boots a guest and starts its app, or fails with a [*StartError].
	Start(ctx context.Context, spec Spec) (Guest, error)
}

// Restorer is a Runtime with snapshots. Its guests are [Savable], and any other's are [Pausable].
type Restorer interface {
	Runtime
	// Restore continues a Snapshot of a guest that had the same spec. It may be
	// done any number of times. Once it returns, dir may be removed, but its files must not be written. It fails if the new guest does not answer.
	Restore(ctx context.Context, spec Spec, dir string) (Savable, error)
}

// Adopter is a Restorer whose guests are [Persistent].
type Adopter interface {
	Restorer
	// Adopt takes over a guest that an earlier process left, however that ended, and
	// lets it run. Its old connections are lost. As with a new guest, its network, the
	// output not yet passed on and any report of its end wait for Activate.
	// It fails with [ErrLost] only if the guest is certainly gone. After any other
	// failure the guest and its files are as they were, and Adopt may be tried again.
	Adopt(ctx context.Context, id string) (Savable, error)
	// Discard ends a guest that has not been adopted, without its help, and frees what it holds. A repeat is safe.
	Discard(id string) error
	// Cleanup ends all guests but those with these ids, and frees whatever neither they
	// nor the snapshots in these directories need. Call it before any guest is made.
	Cleanup(guests, snapshots []string) error
}

// Sharer is a Restorer whose guests can read their snapshot's pages in place, and copy one only to write it.
type Sharer interface {
	Restorer
	// Footprint says what a guest restored from dir would hold.
	Footprint(dir string) (Footprint, error)
	// SharedPages says what all of its guests read in place.
	SharedPages() SharedPages
}

// Footprint is the memory that a guest starts with, apart from its kernel's.
type Footprint struct {
	OwnBytes int64
	// Shared pages become its own if it writes to them.
	Shared SharedPages
}

// SharedPages has the bytes of guests' memory that lie in each file.
type SharedPages map[FileID]int64

// FileID is the same for all links to a file.
type FileID struct{ Device, Inode uint64 }

// Add counts a file that both have only once.
func (s SharedPages) Add(other SharedPages) {
	for file, bytes := range other {
		s[file] = max(s[file], bytes)
	}
}

func (s SharedPages) Bytes() (total int64) {
	for _, bytes := range s {
		total += bytes
	}
	return total
}

// Spec is what a guest is made from.
type Spec struct {
	// Disk is the path of the file that the runtime's builder wrote. It is never changed.
	Disk string
	App  guest.App
	Size Size
}

// Size is the machine that a guest sees.
type Size struct {
	MemoryMiB, CPUs, DiskGiB int
}

// Guest is one isolated machine. It is safe for concurrent use, and must be
// stopped even if it has ended by itself. Each call returns when its context ends, whatever the guest does.
type Guest interface {
	// Activate connects the guest and, if it is frozen, lets it run. It works once.
	Activate(ctx context.Context, attachment Attachment) error
	// Dial connects to a port on the guest's loopback, from 127.0.0.1.
	Dial(ctx context.Context, port uint16) (net.Conn, error)
	// ApplyLaunch replaces what an earlier call set, which a snapshot keeps. The guest's refusal is a [*guest.Failure].
	ApplyLaunch(ctx context.Context, launch guest.Launch) error
	// Shell starts a shell, beside the app, on a new terminal of size zero.
	Shell(ctx context.Context, shell guest.Shell) (Terminal, error)
	// Commands opens a connection for running commands beside the app. They outlive it, and any snapshot.
	Commands(ctx context.Context) (Commands, error)
	Files
	// Activity reports what the app has been doing.
	Activity(ctx context.Context) (guest.Activity, error)
	// Done is closed when the guest has ended and its output has been passed on.
	Done() <-chan struct{}
	// Exit says why it ended. It is valid once Done is closed.
	Exit() Exit
	// Stop ends the guest at once, with no signal to the app, and frees all
	// that it holds. A repeat is safe.
	Stop()
}

// Savable is a Guest of a [Restorer]. These calls come one at a time, in this order:
//
//  1. Freeze, at most once, if the guest is to wait as a spare.
//  2. Activate, once. It undoes Freeze.
//  3. Any number of rounds of Snapshot, then Standby if wanted, then Continue. Standby needs a
//     Snapshot that succeeded. Continue undoes both, and is needed after a failed Snapshot too.
//
// Stop may come at any time, also during another call.
type Savable interface {
	Guest
	// Freeze stops a guest that has not been activated, so that it uses no CPU.
	Freeze(ctx context.Context) error
	// Snapshot saves memory and disk into dir, which must exist, and leaves the
	// guest halted. If it fails, the guest may be halted too. Either way it cuts the
	// connections made by Dial, and those for commands and files.
	Snapshot(ctx context.Context, dir string) error
	// Standby cuts the guest's other connections too, as a restore would, and has it use no CPU.
	Standby(ctx context.Context) error
	// Continue lets a halted guest run again. A repeat is safe, also after a failure.
	Continue(ctx context.Context) error
	// ChangeEgress replaces [Attachment.Egress], at any time after Activate, and cuts the connections that the guest has opened.
	ChangeEgress(rules.Grant)
}

// Persistent is a guest that outlives this process.
type Persistent interface {
	Savable
	// ID names it for [Adopter.Adopt].
	ID() string
	// Detach leaves an active guest running for a later process to adopt. It takes the place of Stop.
	Detach()
}

// Measurable is a Guest that can say how much of this machine's memory it alone holds.
type Measurable interface {
	MemoryBytes() int64
}

// Sizable is a Savable that can say about how much more disk a snapshot of it would take.
type Sizable interface {
	SnapshotBytes() int64
}

// Pausable is a Guest that is suspended in memory, since its runtime has no snapshots.
type Pausable interface {
	Guest
	// Pause halts an active guest, and cuts every connection to it.
	Pause(ctx context.Context) error
	Unpause(ctx context.Context) error
}

// Attachment is what an active guest is connected to. Its parts are called concurrently.
type Attachment struct {
	// Print takes all of the guest's output, past and future.
	Print func(Line)
	// Metadata answers the guest's requests to 169.254.169.254, if the runtime
	// has a gateway. With nil they are refused.
	Metadata http.Handler
	// Egress is what the guest may reach, if the runtime has a gateway.
	Egress rules.Grant
}

// Terminal is a shell's terminal. Reads end with io.EOF when the shell has exited, and Close hangs up on it.
type Terminal interface {
	io.ReadWriteCloser
	Resize(columns, rows uint16) error
}

// Commands is a connection that takes one request at a time.
type Commands interface {
	// Do fails with a [*guest.Failure] if the guest refuses. If ctx ends, the connection is cut.
	Do(ctx context.Context, request guest.CommandRequest) (guest.CommandReply, error)
	io.Closer
}

// Stream says where a line came from.
type Stream string

const (
	// Stdout is the app's standard output.
	Stdout Stream = "stdout"
	// Stderr is the app's standard error.
	Stderr Stream = "stderr"
	// Sandpit is sandpit's own message about a guest, such as a refused connection.
	Sandpit Stream = "sandpit"
)

// Line is one line of output. Its text is the guest's, and may hold any bytes but a newline.
type Line struct {
	Stream Stream
	Text   string
	// Refusal is set on a line that reports one.
	Refusal *rules.Refusal
}

// Exit is how a guest ended.
type Exit struct {
	// Code is the app's exit code, or 128 plus the signal that killed it.
	Code int
	// Exceeded says which of its limits the guest was killed for, if any.
	Exceeded string
	// Err is set instead if the guest ended while its app still ran.
	Err error
}
