package artifact

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"syscall"

	"github.com/fsnotify/fsnotify"
)

// watcher keeps a watch on every directory in which a target can change.
//
// It works on paths with links resolved, because the system reports a directory
// under one name only, however many lead to it.
type watcher struct {
	notify  *fsnotify.Watcher
	targets []*target
	watched map[string]bool
}

func newWatcher(sources []Source, files []string) (*watcher, error) {
	w := &watcher{watched: map[string]bool{}}
	for _, source := range sources {
		w.targets = append(w.targets, &target{path: source.Dir, isTree: true, dockerfile: source.Dockerfile},
			// As a target of its own, the Dockerfile is followed if it is a link.
			&target{path: cmp.Or(source.Dockerfile, filepath.Join(source.Dir, Dockerfile))})
		if own := source.ownIgnoreFile(); own != "" {
			w.targets = append(w.targets, &target{path: own, holdsRules: true})
		}
	}
	for _, file := range files {
		w.targets = append(w.targets, &target{path: file})
	}
	var err error
	for _, t := range w.targets {
		if t.path, err = filepath.Abs(t.path); err != nil {
			return nil, err
		}
	}
	if w.notify, err = fsnotify.NewWatcher(); err != nil {
		return nil, explainLimit(err)
	}
	if err := w.refresh(); err != nil {
		w.close()
		return nil, err
	}
	return w, nil
}

func (w *watcher) close() {
	_ = w.notify.Close()
}

// refresh finds each target again and adds the watches that are missing.
func (w *watcher) refresh() error {
	for _, t := range w.targets {
		t.locate()
		for _, place := range []string{t.entry, t.real} {
			if err := w.addAncestor(place); err != nil {
				return err
			}
		}
		// It may have appeared before its parent was watched.
		t.locate()
		if t.isTree {
			t.readRules()
			if err := w.addTree(t, t.real); err != nil {
				return err
			}
		}
	}
	return nil
}

// addAncestor watches the nearest directory above path that exists.
func (w *watcher) addAncestor(path string) error {
	parent := filepath.Dir(path)
	if parent == path {
		return nil
	}
	if !isDir(parent) {
		if err := w.addAncestor(parent); err != nil {
			return err
		}
	}
	// Try even if it was missing: it may have been made in the meantime.
	return w.add(parent)
}

// addTree watches dir, which lies in t, and the directories below it.
func (w *watcher) addTree(t *target, dir string) error {
	if name, _ := below(t.real, dir); !isDir(dir) || (name != "" && t.ignores(name, true)) {
		return nil
	}
	// Watch before reading, or a directory made in between would be missed.
	if err := w.add(dir); err != nil {
		return err
	}
	children, _ := os.ReadDir(dir) // List reports what cannot be read
	for _, child := range children {
		if child.IsDir() {
			if err := w.addTree(t, filepath.Join(dir, child.Name())); err != nil {
				return err
			}
		}
	}
	return nil
}

func (w *watcher) add(dir string) error {
	if !isDir(dir) {
		return nil
	}
	switch err := w.notify.Add(dir); {
	case err == nil:
		w.watched[dir] = true
	case !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, fs.ErrPermission):
		return explainLimit(fmt.Errorf("%s: %w", dir, err))
	}
	return nil
}

// forget drops the watches on dir and below. After a rename they would go on
// reporting the old names.
func (w *watcher) forget(dir string) {
	for path := range w.watched {
		if _, inside := below(dir, path); inside || path == dir {
			_ = w.notify.Remove(path) // the system has already dropped the watch of a deleted directory
			delete(w.watched, path)
		}
	}
}

// handle brings the watches up to date with event. It returns the path to
// report, or "" if the event does not matter.
func (w *watcher) handle(event fsnotify.Event) (changed string, err error) {
	path := filepath.Clean(event.Name)
	wasDir := w.watched[path]
	if wasDir && event.Op == fsnotify.Write {
		return "", nil // Windows says this whenever the directory's content changes
	}
	if wasDir && event.Has(fsnotify.Remove|fsnotify.Rename) {
		w.forget(path)
	}
	moved := event.Has(fsnotify.Create | fsnotify.Remove | fsnotify.Rename)

	var stale bool
	var displaced []target // as they were before the event
	for _, t := range w.targets {
		name, inside := below(t.real, path)
		switch {
		case path == t.entry || path == t.real:
			changed, stale = t.path, stale || moved || t.holdsRules
		case moved && t.liesBelow(path):
			displaced, stale = append(displaced, *t), true
		case inside && t.isTree && slices.Contains(ignoreFiles, name):
			changed, stale = hostPath(t.path, name), true
		case inside && t.isTree && !t.ignores(name, wasDir || isDir(path)):
			changed = hostPath(t.path, name)
			if event.Has(fsnotify.Create) {
				err = errors.Join(err, w.addTree(t, path))
			}
		}
	}
	if stale {
		err = errors.Join(err, w.refresh())
	}
	for _, t := range displaced {
		if changed == "" && (t.existed || exists(t.path)) {
			changed = t.path
		}
	}
	return changed, err
}

// explainLimit replaces inotify's misleading errors, such as "no space left on
// device", with the setting to raise.
func explainLimit(err error) error {
	switch {
	case runtime.GOOS == "linux" && errors.Is(err, syscall.ENOSPC):
		return errors.New(`cannot watch for edits: out of inotify watches; add large directories to .dockerignore, ` +
			`or run "sudo sysctl fs.inotify.max_user_watches=524288"`)
	case runtime.GOOS == "linux" && errors.Is(err, syscall.EMFILE):
		return errors.New(`cannot watch for edits: out of inotify instances; close other programs that watch files, ` +
			`or run "sudo sysctl fs.inotify.max_user_instances=1024"`)
	}
	return fmt.Errorf("cannot watch for edits: %w", err)
}
