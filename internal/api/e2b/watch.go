package e2b

import (
	"context"
	"crypto/rand"
	"net/http"
	"path"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sandpit/sandpit/internal/guest"
	"github.com/sandpit/sandpit/internal/util/fault"
)

const (
	// maxWatchers leaves some of a guest's watches for streams.
	maxWatchers = guest.MaxWatches * 3 / 4
	// maxWatcherBytes bounds the events that wait to be polled: over 10,000 with short names.
	maxWatcherBytes = 4 << 20
)

type watchRequest struct {
	pathRequest
	Recursive    bool `json:"recursive"`
	IncludeEntry bool `json:"includeEntry"`
}

type fileEvent struct {
	Name  string     `json:"name"`
	Type  string     `json:"type"`
	Entry *entryInfo `json:"entry,omitempty"`
}

var eventTypes = map[guest.Change]string{
	guest.Created: "EVENT_TYPE_CREATE", guest.Written: "EVENT_TYPE_WRITE", guest.Removed: "EVENT_TYPE_REMOVE",
	guest.Renamed: "EVENT_TYPE_RENAME", guest.Chmodded: "EVENT_TYPE_CHMOD",
}

// watch gives take each change below a directory. It returns once the watch is in place, and ended then says why it has ended.
func (f userFiles) watch(ctx context.Context, in watchRequest, take func(fileEvent) error) (ended <-chan error, err error) {
	if in.IncludeEntry { // events' paths are joined to it
		dir, err := f.stat(ctx, in.Path)
		if err != nil {
			return nil, err
		}
		in.Path = dir.Entry.Path
	}
	request, err := f.complete(guest.FileRequest{Transfer: guest.Watch, Path: in.Path, Recursive: in.Recursive})
	if err != nil {
		return nil, err
	}
	started, result := make(chan struct{}), make(chan error, 1)
	markStarted := sync.OnceFunc(func() { close(started) })
	go func() {
		result <- f.vm.WatchFiles(ctx, request, func(changes []guest.FileEvent) error {
			markStarted()
			for _, change := range changes {
				if change.Change == guest.Lost { // E2B has no such event
					continue
				}
				if err := take(f.eventOf(ctx, in, change)); err != nil {
					return err
				}
			}
			return nil
		})
	}()
	select {
	case <-started:
		return result, nil
	case err := <-result:
		return nil, err
	}
}

func (f userFiles) eventOf(ctx context.Context, in watchRequest, change guest.FileEvent) fileEvent {
	event := fileEvent{Name: change.Path, Type: eventTypes[change.Change]}
	if in.IncludeEntry && change.Change != guest.Removed && change.Change != guest.Renamed {
		if found, err := f.stat(ctx, path.Join(in.Path, change.Path)); err == nil { // it may be gone already
			event.Entry = &found.Entry
		}
	}
	return event
}

// watchMessage has one of its fields set.
type watchMessage struct {
	Start      *empty     `json:"start,omitempty"`
	Filesystem *fileEvent `json:"filesystem,omitempty"`
	Keepalive  *empty     `json:"keepalive,omitempty"`
}

func watchDir(out stream, in watchRequest) error {
	ctx, cancel := context.WithCancel(out.ctx())
	defer cancel()
	events := make(chan fileEvent)
	ended, err := out.files().watch(ctx, in, func(event fileEvent) error {
		select {
		case events <- event:
			return nil
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	})
	if err != nil {
		return err
	}
	for err = out.send(watchMessage{Start: &empty{}}); err == nil; {
		select {
		case event := <-events:
			err = out.send(watchMessage{Filesystem: &event})
		case <-time.After(out.keepalive()):
			err = out.send(watchMessage{Keepalive: &empty{}})
		case err = <-ended:
		}
	}
	return err
}

// watcher is a watch that is polled. It lasts until it is removed, or its sandbox or this process ends.
type watcher struct {
	stop  context.CancelFunc
	ended <-chan error
	// polledAt is in Unix nanoseconds.
	polledAt atomic.Int64

	mu     sync.Mutex
	events []fileEvent
	bytes  int
}

func (w *watcher) add(event fileEvent) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.bytes += entryBytes + len(event.Name); event.Entry != nil {
		w.bytes += event.Entry.cost()
	}
	if w.bytes > maxWatcherBytes {
		return errorf(http.StatusTooManyRequests, "The watcher has ended, since %d events were waiting. Watch again, and ask for them more often.", len(w.events))
	}
	w.events = append(w.events, event)
	return nil
}

func (w *watcher) takeAll() []fileEvent {
	w.mu.Lock()
	defer w.mu.Unlock()
	events := w.events
	w.events, w.bytes = nil, 0
	return events
}

type watcherID struct {
	WatcherID string `json:"watcherId"`
}

func (s *Server) createWatcher(c *call, in watchRequest) (watcherID, error) {
	watchers := &s.stateOf(c.vm).watchers
	makeRoom(watchers)
	ctx, stop := context.WithCancel(context.Background())
	defer context.AfterFunc(c.ctx(), stop)() // the call bounds only the start
	w := &watcher{stop: stop}
	w.polledAt.Store(time.Now().UnixNano())
	var err error
	if w.ended, err = c.files().watch(ctx, in, w.add); err != nil {
		stop()
		return watcherID{}, err
	}
	id := watcherID{"w-" + rand.Text()}
	watchers.Store(id, w)
	return id, nil
}

// makeRoom ends the watcher that was polled longest ago, if there are too many. A program that exits leaves its own behind.
func makeRoom(watchers *sync.Map) {
	var oldest *watcher
	var oldestID any
	count := 0
	for id, value := range watchers.Range {
		if w := value.(*watcher); oldest == nil || w.polledAt.Load() < oldest.polledAt.Load() {
			oldest, oldestID = w, id
		}
		count++
	}
	if count >= maxWatchers {
		oldest.stop()
		watchers.Delete(oldestID)
	}
}

func (s *Server) findWatcher(c *call, id watcherID) (*watcher, error) {
	if found, ok := s.stateOf(c.vm).watchers.Load(id); ok {
		return found.(*watcher), nil
	}
	return nil, fault.NotFound.Errorf("The watcher %.100q was not found. A sandbox keeps the %d that were polled last, until the server restarts. Watch again.", id.WatcherID, maxWatchers)
}

type watcherEvents struct {
	Events []fileEvent `json:"events,omitempty"`
}

// getWatcherEvents reports the watcher's end only after its last events.
func (s *Server) getWatcherEvents(c *call, id watcherID) (watcherEvents, error) {
	w, err := s.findWatcher(c, id)
	if err != nil {
		return watcherEvents{}, err
	}
	w.polledAt.Store(time.Now().UnixNano())
	hasEnded := len(w.ended) > 0
	if events := w.takeAll(); len(events) > 0 || !hasEnded {
		return watcherEvents{events}, nil
	}
	w.stop()
	if _, first := s.stateOf(c.vm).watchers.LoadAndDelete(id); !first {
		return watcherEvents{}, nil
	}
	return watcherEvents{}, <-w.ended
}

func (s *Server) removeWatcher(c *call, id watcherID) (empty, error) {
	w, err := s.findWatcher(c, id)
	if err == nil {
		w.stop()
		s.stateOf(c.vm).watchers.Delete(id)
	}
	return empty{}, err
}
