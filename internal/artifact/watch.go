package artifact

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/fsnotify/fsnotify"
)

// quietPeriod is how long writes must have stopped before they are reported.
const quietPeriod = 100 * time.Millisecond

// Watch reports changes anywhere below the sources' directories, to their Dockerfiles, and to
// the single files. None of them needs to exist yet. In a directory, it passes
// over what .dockerignore excludes, over dependencies, caches and tests, and
// over the absolute paths for which ignore reports true.
//
// Once writes have been quiet for 300 ms, the channel gets the absolute path of
// the first thing that changed. That one path stands for all changes since the
// last receive, so the receiver should look at everything again.
//
// The watches are in place when Watch returns. The channel is closed when ctx ends.
func Watch(ctx context.Context, sources []Source, files []string, ignore func(path string) bool) (<-chan string, error) {
	w, err := newWatcher(sources, files)
	if err != nil {
		return nil, err
	}
	changes, settled := make(chan string), make(chan string)
	go w.run(ctx, changes, ignore)
	go settle(changes, settled)
	return settled, nil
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

// settle passes on the first of each burst of changes. It always keeps reading,
// however busy the receiver is, and closes settled when changes is closed.
func settle(changes <-chan string, settled chan<- string) {
	defer close(settled)
	var (
		first string
		quiet <-chan time.Time // nil unless a burst is under way
		ready chan<- string    // nil unless a burst has ended
	)
	for {
		select {
		case changed, ok := <-changes:
			if !ok {
				return
			}
			first, quiet, ready = cmp.Or(first, changed), time.After(quietPeriod), nil
		case <-quiet:
			quiet, ready = nil, settled
		case ready <- first:
			first, ready = "", nil
		}
	}
}
