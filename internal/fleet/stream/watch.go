package stream

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"slices"
	"sync"
	"time"

	"github.com/sandpit/sandpit/internal/engine"
	"github.com/sandpit/sandpit/internal/guest"
	"github.com/sandpit/sandpit/internal/runtime"
	"github.com/sandpit/sandpit/internal/runtime/command"
	"github.com/sandpit/sandpit/internal/util/bounded"
)

// rewatchPause keeps a worker that drops every watch from spinning the gateway.
const rewatchPause = 50 * time.Millisecond

// WatchFiles is [engine.MicroVM.WatchFiles]. It also watches again after a move, or a worker's restart.
func (c Client) WatchFiles(ctx context.Context, request guest.FileRequest, take func([]guest.FileEvent) error) error {
	wait, first := Wait{Resume: true}, []guest.FileEvent(nil)
	for {
		l, _, err := c.begin(ctx, call{Kind: watchCall, Wait: wait, Files: request})
		if err != nil && wait.OutlastSuspend {
			return midCall(err)
		} else if err != nil {
			return err
		}
		if err := follow(ctx, l, first, take); err != nil {
			return err
		}
		if !bounded.Sleep(ctx, rewatchPause) {
			return context.Cause(ctx)
		}
		wait, first = Wait{OutlastSuspend: true}, []guest.FileEvent{{Change: guest.Lost}}
	}
}

// follow gives take those events, and then the link's. It returns nil if the watch must be made again.
func follow(ctx context.Context, l *link, events []guest.FileEvent, take func([]guest.FileEvent) error) error {
	defer l.close()
	defer l.until(ctx)()
	for {
		if err := take(events); err != nil {
			return err
		}
		next, lost := l.receive()
		switch err := next.Error.Err(); {
		case lost != nil, errors.Is(err, engine.ErrMoved), errors.Is(err, engine.ErrClosed):
			return nil
		case next.Done:
			return cmp.Or(err, errMalformed)
		case len(next.Events) == 0, slices.ContainsFunc(next.Events, isMalformed):
			return errMalformed
		}
		events = next.Events
	}
}

var pathChanges = []guest.Change{guest.Created, guest.Written, guest.Removed, guest.Renamed, guest.Chmodded}

// isMalformed keeps a path that leads out of the watched directory from a caller who would trust it.
func isMalformed(event guest.FileEvent) bool {
	return event != guest.FileEvent{Change: guest.Lost} && (!slices.Contains(pathChanges, event.Change) || !fs.ValidPath(event.Path))
}

func (s served) watchFiles(request guest.FileRequest, wait Wait) error {
	begun := false
	take := func(events []guest.FileEvent) error {
		next := note{Begun: !begun, Events: events}
		if begun && len(events) == 0 {
			next.Events = []guest.FileEvent{{Change: guest.Lost}}
		}
		begun = true
		return s.send(next)
	}
	err := errChanged
	if wait.Resume {
		err = s.vm.WatchFiles(s.ctx, request, take)
	}
	for errors.Is(err, errChanged) {
		err = s.watchOnceRunning(request, take)
	}
	if errors.Is(err, runtime.ErrCut) || errors.Is(err, engine.ErrTerminated) {
		return cmp.Or(s.departure(), err)
	}
	return err
}

var errChanged = errors.New("the MicroVM changed before the watch was in place")

// watchOnceRunning continues a watch that began elsewhere. It must not resume the MicroVM, as the engine's WatchFiles would.
func (s served) watchOnceRunning(request guest.FileRequest, take func([]guest.FileEvent) error) error {
	conn, changed, err := s.vm.Commands().Connect(s.ctx, command.Reconnect) // only for its way of waiting
	if changed == nil {
		return err
	} else if err == nil {
		conn.Close()
	}
	ctx, cancel := context.WithCancelCause(s.ctx)
	defer cancel(nil)
	watching := make(chan struct{})
	go func() {
		select {
		case <-changed:
			cancel(errChanged)
		case <-watching:
		case <-ctx.Done():
		}
	}()
	markWatching := sync.OnceFunc(func() { close(watching) })
	err = s.vm.WatchFiles(ctx, request, func(events []guest.FileEvent) error {
		markWatching()
		return take(events)
	})
	return cmp.Or(context.Cause(ctx), err)
}
