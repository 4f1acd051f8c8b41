package dev

import (
	"context"
	"errors"
	"time"
)

// minBuildTime is how long a build runs before an edit may end it. The time doubles with each interrupted build, until all
// of the sandboxes have been built. Otherwise a file that is written all the time would let no build finish.
const minBuildTime = 2 * time.Second

var errEdited = errors.New("the build was ended by an edit")

// untilEdit runs a build that an edit may end. The edit then waits for [watcher.next].
func (w *watcher) untilEdit(ctx context.Context, build func(context.Context) error) error {
	building, stop := context.WithCancelCause(ctx)
	edited := make(chan string, 1)
	go func() {
		defer close(edited)
		select {
		case <-time.After(minBuildTime << w.interruptions):
		case <-building.Done():
			return
		}
		select {
		case path := <-w.changes:
			edited <- path
			stop(errEdited)
		case <-building.Done():
		}
	}()
	err := build(building)
	stop(nil)
	w.pending = <-edited
	if err != nil && w.pending != "" {
		w.interruptions++
		return errEdited
	}
	return err
}

// next waits for an edit, and returns its path. It is empty if ctx ends first.
func (w *watcher) next(ctx context.Context) (path string) {
	path, w.pending = w.pending, ""
	if path != "" {
		return path
	}
	select {
	case path = <-w.changes:
	case <-ctx.Done():
	}
	return path
}
