package guest

import (
	"io/fs"
	"time"
)

// OpFileCall is [OpFiles] for an init that knows more than its first six transfers.
// Such an init refuses a transfer that it does not know, so a further option needs only a new [Transfer].
const OpFileCall Operation = "file-call"

// OpUserFiles is [OpFileCall] for a request with [FileRequest.FromHome].
const OpUserFiles Operation = "user-files"

// Transfer is what is done with a path.
type Transfer string

// Every init knows these.
const (
	// StatFile describes it, following links.
	StatFile Transfer = "stat"
	// ListDir describes what is in it.
	ListDir Transfer = "list"
	// ReadFile sends its content, following links.
	ReadFile Transfer = "read-file"
	// ReadTree sends it and all below it.
	ReadTree Transfer = "read-tree"
	// WriteFile replaces it with the one file that is sent.
	WriteFile Transfer = "write-file"
	// WriteTree unpacks into it what is sent.
	WriteTree Transfer = "write-tree"
)

// These need [OpFileCall].
const (
	// ReadRange sends the Range of its content, under an entry with the whole file's size.
	ReadRange Transfer = "read-range"
	// MakeDir makes it and its parents, and describes it.
	MakeDir Transfer = "make-dir"
	// Move renames it to To, and describes that.
	Move Transfer = "move"
	// Remove removes it, and sends no entry.
	Remove Transfer = "remove"
	// Watch sends a [WatchReply] on each line, until either side ends it.
	Watch Transfer = "watch"
)

// FileRequest is the part of a [Request] that is for [OpFiles] and [OpFileCall].
type FileRequest struct {
	Transfer Transfer `json:"transfer,omitempty"`
	// Path starts from the app's directory if it is relative. So does To.
	Path string `json:"path,omitempty"`
	To   string `json:"to,omitempty"`
	// Owner is the user who owns what is made, in the form of a Dockerfile's USER. Empty means the app's.
	Owner string `json:"owner,omitempty"`
	// Mode has the permissions for MakeDir, for which zero means 0755.
	Mode  uint32 `json:"mode,omitempty"`
	Range Range  `json:"range,omitzero"`
	// Recursive makes Remove and Watch take in all that is below Path.
	Recursive bool `json:"recursive,omitempty"`
	// Exclude has patterns of package exclude, for ReadTree, WriteTree and Watch.
	Exclude []string `json:"exclude,omitempty"`
	// Top and Delete are for WriteTree: see tree.Options.
	Top    string `json:"top,omitempty"`
	Delete bool   `json:"delete,omitempty"`

	// FromHome makes the call as a remote login would. It does not go with ReadTree or WriteTree.
	//   - Paths start from the Owner's home. An empty one is the app's directory, unless that is /.
	//   - Entries have [FileDetails], and StatFile describes a link and not its target.
	//   - ListDir goes Depth levels down. WriteFile writes in place, through links, and sets Attributes.
	//   - MakeDir sends no entry for a directory that exists, and Remove takes a missing path for done.
	FromHome   bool              `json:"fromHome,omitempty"`
	Depth      int               `json:"depth,omitempty"`
	Attributes map[string]string `json:"attributes,omitempty"`
}

// AttributePrefix is where E2B keeps a file's metadata.
const AttributePrefix = "user.e2b."

// FileDetails describe a file beyond what a copy needs. The entry's name is then its absolute path.
// For a link, the entry has the kind and mode of what it finally leads to, if that exists.
type FileDetails struct {
	// Owner and Group are names, or else numbers.
	Owner string `json:"owner"`
	Group string `json:"group"`
	// Mode is the file's own, with its type.
	Mode       fs.FileMode `json:"mode"`
	ModifiedAt time.Time   `json:"modifiedAt"`
	// Attributes are the extended ones under [AttributePrefix], without it.
	Attributes map[string]string `json:"attributes,omitempty"`
}

var newTransfers = map[Transfer]string{
	ReadRange: "read part of a file", MakeDir: "make a directory", Move: "move a file", Remove: "remove a file", Watch: "watch files",
}

// NewFeature names what the request needs beyond [OpFiles], for [OldInit]. It is empty if there is nothing.
func (r FileRequest) NewFeature() string {
	switch {
	case r.FromHome:
		return "serve E2B's file calls"
	case newTransfers[r.Transfer] != "":
		return newTransfers[r.Transfer]
	case r.Owner != "":
		return "give files to a user other than the app's"
	case r.Delete:
		return "delete what a copy's source lacks"
	case len(r.Exclude) > 0, r.Top != "":
		return "leave files out of an archive"
	default:
		return ""
	}
}

// Range is a part of a file.
type Range struct {
	// Offset counts back from the end if it is negative.
	Offset int64 `json:"offset,omitempty"`
	// Length is negative for all the rest.
	Length int64 `json:"length,omitempty"`
}

// Within returns as much of the range as a file of that size has.
func (r Range) Within(size int64) (offset, length int64) {
	offset = min(r.Offset, size)
	if offset < 0 {
		offset = max(size+offset, 0)
	}
	if r.Length < 0 {
		return offset, size - offset
	}
	return offset, min(r.Length, size-offset)
}

// Change is what happened to a watched path.
type Change string

const (
	// Created is also a path to which something was moved.
	Created Change = "create"
	Written Change = "write"
	Removed Change = "remove"
	// Renamed is a path from which something was moved.
	Renamed Change = "rename"
	// Chmodded is a change of mode, owner or times.
	Chmodded Change = "chmod"
	// Lost stands for any number of changes that were not kept. It has no path.
	Lost Change = "lost"
)

// FileEvent is one change.
type FileEvent struct {
	Change Change `json:"change"`
	// Path is relative to the watched directory, which is ".".
	Path  string `json:"path,omitempty"`
	IsDir bool   `json:"isDir,omitempty"`
}

// WatchReply is a line of a [Watch]. The first is empty, and says that the watch is in place. One with a Failure is the last.
type WatchReply struct {
	Events  []FileEvent `json:"events,omitempty"`
	Failure *Failure    `json:"failure,omitempty"`
}

// MaxWatches is how many a guest may have at once.
const MaxWatches = 32

// MaxWatchReplyBytes bounds a line of a [Watch].
const MaxWatchReplyBytes = 1 << 20
