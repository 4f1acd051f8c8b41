package wire

import "time"

const (
	// EventStream is the media type of a reply that has a [CommandEvent] or a [WatchEvent] on each line.
	EventStream = "application/x-ndjson"
	// Base64 is the encoding for input and output that are not text.
	Base64 = "base64"
	// FileSizeHeader has the whole file's size, in a reply with a part of it.
	FileSizeHeader = "X-Sandpit-File-Size"
	// WatchStarted is the type of a watch's first event.
	WatchStarted = "start"
)

// Command is a program to run in a MicroVM. What is left out is as the app has it.
type Command struct {
	Args    []string          `json:"args"`
	Env     map[string]string `json:"env,omitempty"`
	Workdir string            `json:"workdir,omitempty"`
	User    string            `json:"user,omitempty"`
	// TimeoutSeconds is when its process group is killed. Zero means never.
	TimeoutSeconds float64 `json:"timeoutSeconds,omitempty"`
	// Stdin is its input. With OpenStdin, more may be sent later.
	Stdin     string `json:"stdin,omitempty"`
	OpenStdin bool   `json:"openStdin,omitempty"`
	// TTY gives it a terminal, all of whose output is stdout.
	TTY *TerminalSize `json:"tty,omitempty"`
	// Encoding is that of Stdin and of a [CommandResult]'s output: "text", the default, or [Base64].
	Encoding string `json:"encoding,omitempty"`
}

// TerminalSize is in characters.
type TerminalSize struct {
	Columns uint16 `json:"columns"`
	Rows    uint16 `json:"rows"`
}

// CommandStatus is what is known of a command.
type CommandStatus struct {
	ID string `json:"commandId"`
	// Args are cut short if they are long.
	Args      []string  `json:"args"`
	TTY       bool      `json:"tty"`
	StartedAt time.Time `json:"startedAt"`
	Running   bool      `json:"running"`
	// ExitCode is null while it runs, and 128 plus the signal if one killed it.
	ExitCode *int `json:"exitCode"`
	TimedOut bool `json:"timedOut"`
	// OutputBytes counts all that it has printed, on stdout and stderr together.
	OutputBytes int64 `json:"outputBytes"`
}

// CommandResult is a command with its output.
type CommandResult struct {
	CommandStatus
	Stdout string `json:"stdout"`
	Stderr string `json:"stderr"`
	// DroppedBytes is how much output is missing: what was no longer kept, and what was too much for one reply.
	DroppedBytes int64 `json:"droppedBytes"`
	// NextOffset is the offset from which to read on.
	NextOffset int64 `json:"nextOffset"`
}

// CommandEvent has one of its members, or none if it only keeps the connection
// open. The first is Start, and the last is End or Error.
type CommandEvent struct {
	Start  *CommandStatus `json:"start,omitempty"`
	Stdout []byte         `json:"stdout,omitempty"`
	Stderr []byte         `json:"stderr,omitempty"`
	// DroppedBytes is how much output, at this point, was no longer kept.
	DroppedBytes int64          `json:"droppedBytes,omitempty"`
	End          *CommandStatus `json:"end,omitempty"`
	Error        *Error         `json:"error,omitempty"`
}

// Commands are a MicroVM's, oldest first.
type Commands struct {
	Commands []CommandStatus `json:"commands"`
}

// Signal is for a command's process group.
type Signal struct {
	// Signal is a name such as TERM. The default is KILL.
	Signal string `json:"signal,omitempty"`
}

// File describes a file, a directory or a link.
type File struct {
	Name string `json:"name"`
	// Type is "file", "directory", "symlink" or "other".
	Type string `json:"type"`
	Size int64  `json:"size"`
	// Mode is its permissions in octal, such as "0644".
	Mode       string    `json:"mode"`
	ModifiedAt time.Time `json:"modifiedAt"`
	// Target is a link's.
	Target string `json:"target,omitempty"`
}

// Directory is what is in one, in order of name.
type Directory struct {
	Entries []File `json:"entries"`
}

// Upload repeats the options that an upload has applied. A server from before they existed ignores them, and says nothing.
type Upload struct {
	User   string `json:"user,omitempty"`
	Delete bool   `json:"delete,omitempty"`
}

// WatchEvent is a change in a watched directory. An empty one only keeps the connection open, and one with an Error is the last.
type WatchEvent struct {
	// Type is [WatchStarted], "create", "write", "remove", "rename", "chmod" or "lost".
	Type string `json:"type,omitempty"`
	// Path is relative to the watched directory, which is ".".
	Path        string `json:"path,omitempty"`
	IsDirectory bool   `json:"isDirectory,omitempty"`
	Error       *Error `json:"error,omitempty"`
}
