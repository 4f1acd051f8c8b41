package artifact

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"os"
	"time"

	"github.com/fsnotify/fsnotify"
)

const (
	// quietPeriod is how long writes must have stopped before they are reported.
	quietPeriod = 100 * time.Millisecond
	// savePeriod replaces it for what looks like an editor's save: writes that take no longer than this, and leave a file with content.
	// It exceeds a tick of the kernel's clock, so a write that follows the build's look at a file gives that a new change time.
	savePeriod = 15 * time.Millisecond
)

// Watch reports changes anywhere below the sources' directories, to their Dockerfiles, and to the single files. None of them
// needs to exist yet. In a directory, it skips what .dockerignore excludes, dependencies, caches, tests, and the absolute
// paths for which ignore reports true.
//
// Once writes have stopped, the channel gets the absolute path of the first thing that changed. That one path
// stands for all changes since the last receive, so the receiver should look at everything again.
//
// The watches are in place when Watch returns. The channel is closed when ctx ends.
func Watch(ctx context.Context, sources []Source, files []string, ignore func(path string) bool) (<-chan string, error) {
	w, err := newWatcher(sources, files)
	if err != nil {
		return nil, err
	}
	changes, debounced := make(chan string), make(chan string)
	go w.run(ctx, changes, ignore)
	go debounce(changes, debounced, hasContent)
	return debounced, nil
}

// run sends each relevant change until ctx ends, then releases the watches and
// closes changes.
func (w *watcher) run(ctx context.Context, changes chan<- string, ignore func(string) bool) {
	defer close(changes)
	defer w.close()
	for {
		var changed string
		var err error
		select {
		case <-ctx.Done():
			return
		case event := <-w.notify.Events:
			changed, err = w.handle(event)
		case err = <-w.notify.Errors:
			if errors.Is(err, fsnotify.ErrEventOverflow) {
				// Events were lost, so anything may have changed.
				changed, err = w.targets[0].path, w.refresh()
			}
		}
		if err != nil {
			slog.WarnContext(ctx, "some edits may go unnoticed", "error", err)
		}
		if changed != "" && !ignore(changed) {
			changes <- changed
		}
	}
}

// hasContent is false for a file that has been removed or emptied, since more is then likely to follow.
func hasContent(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.Mode().IsRegular() && info.Size() > 0
}

// debounce passes on the first change of each burst. It keeps reading however busy the receiver is, and closes its output when
// changes is closed.
func debounce(changes <-chan string, debounced chan<- string, isSaved func(path string) bool) {
	defer close(debounced)
	var (
		first string
		// began and latest are the times of a burst's first and last changes. One that was taken for a save may yet go on.
		began, latest time.Time
		saved         bool
		quiet         <-chan time.Time // nil unless a burst is under way
		ready         chan<- string    // nil unless a burst has ended
	)
	for {
		select {
		case changed, ok := <-changes:
			if !ok {
				return
			}
			if time.Since(latest) >= quietPeriod {
				began, saved = time.Now(), false
			}
			latest = time.Now()
			wait := quietPeriod
			if saved = latest.Sub(began) <= savePeriod && (saved || isSaved(changed)); saved {
				wait = savePeriod
			}
			first, quiet, ready = cmp.Or(first, changed), time.After(wait), nil
		case <-quiet:
			quiet, ready = nil, debounced
		case ready <- first:
			first, ready = "", nil
		}
	}
}
