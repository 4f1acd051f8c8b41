//go:build linux

// Package watch reports changes to a directory, with inotify(7), in bounded memory.
package watch

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/sandpit/sandpit/internal/guest"
	"github.com/sandpit/sandpit/internal/guest/exclude"
)

const (
	// MaxDirectories is how many one watch may cover, and maxPathBytes how long their paths may be in all.
	MaxDirectories = 50_000
	maxPathBytes   = 8 << 20

	mask = unix.IN_CREATE | unix.IN_MODIFY | unix.IN_ATTRIB | unix.IN_DELETE | unix.IN_MOVED_FROM | unix.IN_MOVED_TO |
		unix.IN_DELETE_SELF | unix.IN_MOVE_SELF | unix.IN_ONLYDIR | unix.IN_EXCL_UNLINK
)

// Watcher watches one directory.
type Watcher struct {
	inotify *os.File
	// top has no link in it.
	top     string
	topInfo os.FileInfo
	// parent is the descriptor of the directory that the top is in, or 0.
	parent    int32
	recursive bool
	excluded  *exclude.List
	queue     *queue

	// These belong to the goroutine that reads inotify. Paths are relative to the top.
	paths       map[int32]string
	descriptors map[string]int32
	pathBytes   int
}

// Start returns once every later change will be seen. It follows a link only at dir.
func Start(dir string, recursive bool, excluded *exclude.List) (*Watcher, error) {
	w, err := open(dir, recursive, excluded)
	if err != nil {
		return nil, err
	}
	go func() {
		defer w.Close()
		w.queue.end(w.read())
	}()
	return w, nil
}

func open(dir string, recursive bool, excluded *exclude.List) (*Watcher, error) {
	dir, err := filepath.EvalSymlinks(dir)
	if err != nil {
		return nil, err
	}
	info, err := os.Stat(dir)
	if err != nil {
		return nil, err
	}
	fd, err := unix.InotifyInit1(unix.IN_NONBLOCK | unix.IN_CLOEXEC)
	if err != nil {
		return nil, fmt.Errorf("starting inotify: %w", err)
	}
	w := &Watcher{
		inotify: os.NewFile(uintptr(fd), "inotify"), top: dir, topInfo: info, recursive: recursive, excluded: excluded, queue: newQueue(),
		paths: map[int32]string{}, descriptors: map[string]int32{},
	}
	if parent := path.Dir(dir); parent != dir { // the top itself says nothing of its removal while a process is in it
		descriptor, _ := unix.InotifyAddWatch(fd, parent, unix.IN_DELETE) // add has the same error
		w.parent = int32(max(descriptor, 0))
	}
	if err := w.add(".", false); err != nil {
		w.Close()
		return nil, err
	}
	return w, nil
}

// Next waits for some events. An error ends the watch.
func (w *Watcher) Next() ([]guest.FileEvent, error) { return w.queue.take() }

// Close ends the watch, and may be called while Next waits.
func (w *Watcher) Close() { w.inotify.Close() }

// read never waits for the caller of Next, since gVisor's own queue has no bound.
func (w *Watcher) read() error {
	buffer := make([]byte, 64<<10)
	for {
		n, err := w.inotify.Read(buffer)
		if err != nil {
			return err
		}
		for rest := buffer[:n]; len(rest) >= unix.SizeofInotifyEvent; {
			descriptor, bits := int32(binary.NativeEndian.Uint32(rest)), binary.NativeEndian.Uint32(rest[4:])
			end := unix.SizeofInotifyEvent + int(binary.NativeEndian.Uint32(rest[12:]))
			if err := w.handle(descriptor, bits, string(bytes.TrimRight(rest[unix.SizeofInotifyEvent:end], "\x00"))); err != nil {
				return err
			}
			rest = rest[end:]
		}
	}
}

func changeOf(bits uint32) guest.Change {
	switch {
	case bits&(unix.IN_CREATE|unix.IN_MOVED_TO) != 0:
		return guest.Created
	case bits&(unix.IN_MOVED_FROM|unix.IN_MOVE_SELF) != 0:
		return guest.Renamed
	case bits&unix.IN_MODIFY != 0:
		return guest.Written
	case bits&unix.IN_ATTRIB != 0:
		return guest.Chmodded
	default:
		return guest.Removed
	}
}

func (w *Watcher) handle(descriptor int32, bits uint32, name string) error {
	if bits&unix.IN_Q_OVERFLOW != 0 { // directories may have come and gone unseen
		w.forgetBelow(".")
		defer w.queue.put(guest.FileEvent{Change: guest.Lost})
		return w.add(".", false)
	}
	dir, isWatched := w.paths[descriptor]
	if descriptor == w.parent && name == path.Base(w.top) {
		dir, isWatched, name = ".", true, ""
	}
	if !isWatched || name == "" && dir != "." { // its parent reports it too
		return nil
	}
	event := guest.FileEvent{Change: changeOf(bits), Path: path.Join(dir, name), IsDir: bits&unix.IN_ISDIR != 0 || name == ""}
	w.report(event)
	isGone := event.Change == guest.Removed || event.Change == guest.Renamed
	switch {
	case name == "" && isGone:
		return w.errGone()
	case !event.IsDir || !w.recursive:
	case event.Change == guest.Created:
		if info, err := os.Stat(w.top); err != nil || !os.SameFile(info, w.topInfo) { // as when a directory above it has moved
			return w.errGone()
		}
		return w.add(event.Path, true)
	case event.Change == guest.Renamed:
		w.forgetBelow(event.Path)
		w.forget(event.Path)
	case event.Change == guest.Removed:
		w.forget(event.Path)
	}
	return nil
}

func (w *Watcher) errGone() error {
	return &guest.Failure{Missing: guest.MissingPath, Message: "the watched directory " + w.top + " was removed or moved"}
}

func (w *Watcher) report(event guest.FileEvent) {
	if !w.excluded.Has(event.Path) {
		w.queue.put(event)
	}
}

// add watches a directory and, if the watch is recursive, those in it.
// What is in a new one may have come before its watch, so that is reported as created.
func (w *Watcher) add(dir string, isNew bool) error {
	if w.excluded.HasTree(dir) {
		return nil
	}
	full, flags := w.top+"/"+dir, uint32(mask|unix.IN_DONT_FOLLOW)
	var descriptor int
	err := w.control(func(fd int) (err error) {
		descriptor, err = unix.InotifyAddWatch(fd, full, flags)
		return err
	})
	switch {
	case dir != "." && (errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ENOTDIR)): // gone already, as a later event will say
		return nil
	case errors.Is(err, unix.ENOSPC):
		return fmt.Errorf("the kernel allows no more watches (fs.inotify.max_user_watches); watch less than %s, or exclude some of it", w.top)
	case err != nil:
		return fmt.Errorf("watching %.300s: %w", path.Clean(full), err)
	}
	if err := w.remember(int32(descriptor), dir); err != nil || !w.recursive {
		return err
	}
	subdirs, err := w.scan(dir, isNew)
	for _, subdir := range subdirs {
		if err == nil {
			err = w.add(subdir, isNew)
		}
	}
	return err
}

// scan returns the directories that are in one.
func (w *Watcher) scan(dir string, isNew bool) (subdirs []string, err error) {
	file, err := os.OpenFile(w.top+"/"+dir, os.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW, 0)
	if err == nil {
		defer file.Close()
	}
	for err == nil {
		var entries []os.DirEntry
		entries, err = file.ReadDir(256)
		for _, entry := range entries {
			name := path.Join(dir, entry.Name())
			if isNew {
				w.report(guest.FileEvent{Change: guest.Created, Path: name, IsDir: entry.IsDir()})
			}
			if entry.IsDir() && !w.excluded.HasTree(name) {
				subdirs = append(subdirs, name)
			}
		}
		if len(subdirs) > MaxDirectories {
			return nil, w.errTooLarge()
		}
	}
	if err == io.EOF || errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ENOTDIR) || errors.Is(err, unix.ELOOP) {
		return subdirs, nil
	}
	return nil, err
}

func (w *Watcher) errTooLarge() error {
	return fmt.Errorf("%s has more than %d directories, or %d MiB of their paths; watch less of it, or exclude some", w.top, MaxDirectories, maxPathBytes>>20)
}

func (w *Watcher) remember(descriptor int32, dir string) error {
	if old, ok := w.paths[descriptor]; ok { // it has moved, or was found twice
		delete(w.descriptors, old)
		w.pathBytes -= len(old)
	}
	w.forget(dir) // one that it has replaced
	w.paths[descriptor], w.descriptors[dir] = dir, descriptor
	if w.pathBytes += len(dir); w.pathBytes > maxPathBytes || len(w.paths) > MaxDirectories {
		return w.errTooLarge()
	}
	return nil
}

func (w *Watcher) forget(dir string) {
	descriptor, ok := w.descriptors[dir]
	if !ok {
		return
	}
	delete(w.descriptors, dir)
	delete(w.paths, descriptor)
	w.pathBytes -= len(dir)
	_ = w.control(func(fd int) error { // the kernel has dropped the watch of a directory that is gone
		_, err := unix.InotifyRmWatch(fd, uint32(descriptor))
		return err
	})
}

func (w *Watcher) forgetBelow(dir string) {
	prefix := strings.TrimPrefix(dir+"/", "./")
	for other := range w.descriptors {
		if other != "." && strings.HasPrefix(other, prefix) {
			w.forget(other)
		}
	}
}

// control keeps Close from freeing the descriptor's number while it is in use.
func (w *Watcher) control(use func(fd int) error) error {
	raw, err := w.inotify.SyscallConn()
	if err != nil {
		return err
	}
	if closed := raw.Control(func(fd uintptr) { err = use(int(fd)) }); closed != nil {
		return closed
	}
	return err
}
