package client

import (
	"context"
	"encoding/json"
	"io"
	"net/http"
	"net/url"
	"strconv"

	"github.com/sandpit/sandpit/internal/api/caller"
	"github.com/sandpit/sandpit/internal/api/wire"
)

// FileChange is what happened to a watched path.
type FileChange string

const (
	// FileCreated is also a path to which something was moved, even over an old file.
	FileCreated FileChange = "create"
	// FileWritten is a change of content.
	FileWritten FileChange = "write"
	// FileRemoved is a path that was deleted.
	FileRemoved FileChange = "remove"
	// FileRenamed is a path from which something was moved.
	FileRenamed FileChange = "rename"
	// FileChmodded is a change of mode, owner or times.
	FileChmodded FileChange = "chmod"
	// FileEventsLost has no path. It says that changes may have been missed, so list the directory again.
	// It comes when the reader falls behind, and except on AWS after each suspend, fork or save.
	FileEventsLost FileChange = "lost"
)

// FileEvent is one change in a watched directory.
type FileEvent struct {
	Change FileChange
	// Path is relative to the watched directory, which is ".". It is the guest's, and may hold anything.
	Path  string
	IsDir bool
}

// WatchOptions are for [MicroVM.Watch].
type WatchOptions struct {
	// Recursive watches all that is below the directory, including what is made later.
	Recursive bool
	// Exclude is as in [CopyOptions].
	Exclude []string
}

// Watcher is a stream of changes. It must be closed.
type Watcher struct {
	ctx     context.Context
	body    io.Closer
	decoder *json.Decoder
	err     error
}

// Watch returns once every later change in a directory will be reported. The watch lasts as long as ctx.
// It does not keep the MicroVM from going idle, and waits while that is suspended.
func (vm *MicroVM) Watch(ctx context.Context, dir string, options WatchOptions) (*Watcher, error) {
	if _, err := parseExcludes(options.Exclude); err != nil {
		return nil, err
	}
	query := url.Values{"recursive": {strconv.FormatBool(options.Recursive)}, "exclude": {joinExcludes(options.Exclude)}}
	response, err := vm.streamInside(ctx, http.MethodGet, fileQuery("/watch", dir, query), caller.Payload{})
	if err != nil {
		return nil, err
	}
	return &Watcher{ctx: ctx, body: response.Body, decoder: json.NewDecoder(response.Body)}, nil
}

// Next waits for a change. An error ends the watch: it is [ErrNoPath] if the directory
// was removed or moved, and [ErrTerminated] if the MicroVM ended.
func (w *Watcher) Next() (FileEvent, error) {
	for w.err == nil {
		var event wire.WatchEvent
		switch err := w.decoder.Decode(&event); {
		case err != nil:
			w.err = brokenOff(w.ctx, "the watch's connection to the server has ended: %w", err)
		case event.Error != nil:
			w.err = withSentinel(caller.NewRefusal(event.Error.Name, event.Error.Message))
		case event.Type != "" && event.Type != wire.WatchStarted:
			return FileEvent{FileChange(event.Type), event.Path, event.IsDirectory}, nil
		}
	}
	return FileEvent{}, w.err
}

// Close ends the watch.
func (w *Watcher) Close() error { return w.body.Close() }
