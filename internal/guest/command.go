package guest

import (
	"fmt"
	"time"
)

const (
	// MaxCommands is how many commands may run at once.
	MaxCommands = 256
	// KeptCommands is how many that have ended can still be found.
	KeptCommands = 32
	// KeptOutputBytes is how much of each command's latest output the init keeps.
	KeptOutputBytes = 1 << 20
	// MaxChunkBytes is the most input or output that one message carries.
	MaxChunkBytes = 256 << 10
	// MaxListedArgsBytes is how much of its arguments a [CommandStatus] has.
	MaxListedArgsBytes = 1 << 10
	// MaxNoteBytes bounds [Command.Note].
	MaxNoteBytes = 6 << 10
)

// Action is what a [CommandRequest] asks for.
type Action string

const (
	// Start starts Command under ID and, with a Reader, keeps its output for that reader.
	Start Action = "start"
	// Spawn is Start with the manners of a remote login:
	//   - Dir starts from the user's home, which is also the default if the app works in /.
	//   - USER and LOGNAME are set.
	//   - Signal and Timeout hit the process alone, and not its group.
	//   - Unless it is killed, it ends only when its stdout and stderr have been closed.
	Spawn Action = "spawn"
	// Read returns output from Offset, and releases the earlier output that was kept for Reader.
	// With Wait, it waits until there is some, or the command has ended.
	Read Action = "read"
	// Write adds Input to stdin and, with EndInput, closes it. It waits for room.
	Write Action = "write"
	// Resize sets the terminal's Size.
	Resize Action = "resize"
	// Signal sends Signal to the process group.
	Signal Action = "signal"
	// Release releases the output that was kept for Reader.
	Release Action = "release"
	// Forget kills the command if it runs, and drops all that is kept of it.
	Forget Action = "forget"
	// Inherit releases every reader whose name does not begin with Reader. It is for a copy of a guest.
	Inherit Action = "inherit"
	// List returns every command's status.
	List Action = "list"
	// Measure returns the guest's use of its machine.
	Measure Action = "measure"
	// AwaitApp waits for the app's exit, and returns that as a status. It is for a guest with [Launch.OutliveApp].
	AwaitApp Action = "await-app"
)

// CommandRequest is a line from the host after [OpCommands]. A snapshot may
// cut the connection at any time, so each is safe to repeat on a new one.
type CommandRequest struct {
	Action  Action   `json:"action"`
	ID      string   `json:"id,omitempty"`
	Command *Command `json:"command,omitempty"`
	// Reader names a reader that must miss no output: the command blocks until that reader catches up.
	Reader string `json:"reader,omitempty"`
	// Offset counts the bytes of stdout and stderr together.
	Offset int64 `json:"offset,omitempty"`
	Wait   bool  `json:"wait,omitempty"`
	// Token tells a repeated Write or Signal from a new one.
	Token    string       `json:"token,omitempty"`
	Input    []byte       `json:"input,omitempty"`
	EndInput bool         `json:"endInput,omitempty"`
	Size     TerminalSize `json:"size,omitzero"`
	Signal   int          `json:"signal,omitempty"`
}

// ByPID returns an id that stands for the latest command with that process id.
func ByPID(pid int) string { return fmt.Sprint("pid-", pid) }

// Command is a program to run beside the app, whose settings are its defaults.
type Command struct {
	Args []string `json:"args"`
	Env  []string `json:"env,omitempty"`
	Dir  string   `json:"dir,omitempty"`
	User string   `json:"user,omitempty"`
	// Timeout is when the process group is killed. Zero means never.
	Timeout time.Duration `json:"timeout,omitempty"`
	// Stdin gives it a pipe that takes Write. Otherwise it reads /dev/null.
	Stdin bool `json:"stdin,omitempty"`
	// Terminal, if not nil, is its stdin, stdout and stderr.
	Terminal *TerminalSize `json:"terminal,omitempty"`
	// Interactive is for a shell that is of use only to its reader. It does not count for QuietFor, and is killed once it has no reader, as in
	// a copy of the guest. An older init runs it as any other command.
	Interactive bool `json:"interactive,omitempty"`
	// Note is the host's own, and comes back in a [List].
	Note []byte `json:"note,omitempty"`
}

type CommandReply struct {
	Failure *Failure      `json:"failure,omitempty"`
	Status  CommandStatus `json:"status,omitzero"`
	// Offset is where Output begins. It is beyond the request's if that is no longer kept.
	Offset   int64           `json:"offset,omitempty"`
	Output   []Chunk         `json:"output,omitempty"`
	Commands []CommandStatus `json:"commands,omitempty"`
	// QuietFor is how long no command has run, or nil if none ever has.
	QuietFor *time.Duration `json:"quietFor,omitempty"`
	Use      *Use           `json:"use,omitempty"`
}

// Use is what a guest sees of its own use. Sizes are in bytes.
type Use struct {
	// CPU is the time that its processes have had, ended ones too.
	CPU    time.Duration `json:"cpu"`
	Memory int64         `json:"memory"`
	Cache  int64         `json:"cache"`
	Disk   int64         `json:"disk"`
}

type Chunk struct {
	Stderr bool   `json:"stderr,omitempty"`
	Data   []byte `json:"data"`
}

// CommandStatus is what is known of a command. Once it has Ended, it has no more output.
type CommandStatus struct {
	ID          string    `json:"id"`
	Args        []string  `json:"args"`
	Terminal    bool      `json:"terminal,omitempty"`
	StartedAt   time.Time `json:"startedAt"`
	OutputBytes int64     `json:"outputBytes"`
	Ended       bool      `json:"ended,omitempty"`
	// ExitCode is 128 plus the signal, if one killed it.
	ExitCode int  `json:"exitCode,omitempty"`
	TimedOut bool `json:"timedOut,omitempty"`
	// These come only from an init that knows [Spawn]. Signal is the one that killed it.
	PID    int    `json:"pid,omitempty"`
	Signal int    `json:"signal,omitempty"`
	Note   []byte `json:"note,omitempty"`
}
