package dev

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/sandpit/sandpit/internal/artifact"
)

// minBuildTime is how long a build runs before an edit may end it. The time doubles with each interrupted build, until all
// of the sandboxes have been built. Otherwise a file that is written all the time would let no build finish.
const minBuildTime = 2 * time.Second

var errEdited = errors.New("the build was ended by an edit")

// watcher follows a set of paths that itself changes with the configuration.
type watcher struct {
	ignore  func(path string) bool
	sources []artifact.Source
	files   []string
	changes <-chan string
	cancel  context.CancelFunc
	// pending is an edit that was taken from changes during a build.
	pending string
	// interruptions counts the builds that edits have ended since a round of all the sandboxes finished.
	interruptions int
}

func (w *watcher) watch(sources []artifact.Source, files []string) error {
	if w.cancel != nil && slices.Equal(sources, w.sources) && slices.Equal(files, w.files) {
		return nil
	}
	ctx, cancel := context.WithCancel(context.Background())
	changes, err := artifact.Watch(ctx, sources, files, w.ignore)
	if err != nil {
		cancel()
		return err
	}
	w.stop()
	w.sources, w.files, w.changes, w.cancel = sources, files, changes, cancel
	return nil
}

func (w *watcher) stop() {
	if w.cancel != nil {
		w.cancel()
	}
}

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
