//go:build linux

package agent

import (
	"fmt"
	"io"
	"os"
	"sync/atomic"

	"github.com/sandpit/sandpit/internal/guest"
	"github.com/sandpit/sandpit/internal/guest/exclude"
	"github.com/sandpit/sandpit/internal/guest/watch"
)

var watches atomic.Int32

func (a *agent) watchFiles(host io.Writer, hungUp <-chan struct{}, request guest.FileRequest) error {
	return serveWatch(host, hungUp, a.absolute(request.Path), request)
}

// serveWatch returns why the watch has ended. It belongs to its connection, so a snapshot ends it.
func serveWatch(host io.Writer, hungUp <-chan struct{}, dir string, request guest.FileRequest) error {
	defer watches.Add(-1)
	if watches.Add(1) > guest.MaxWatches {
		return fmt.Errorf("the MicroVM already has %d watches; close one, or watch their parent recursively", guest.MaxWatches)
	}
	if info, err := os.Stat(dir); err != nil {
		return explainMissing(dir, err)
	} else if !info.IsDir() {
		return fmt.Errorf("%s is not a directory; watch the one that it is in", dir)
	}
	excluded, err := exclude.New(request.Exclude)
	if err != nil {
		return err
	}
	watcher, err := watch.Start(dir, request.Recursive, excluded)
	if err != nil {
		return err
	}
	go func() {
		<-hungUp
		watcher.Close()
	}()
	for events := []guest.FileEvent(nil); err == nil; {
		if err = guest.WriteMessage(host, guest.WatchReply{Events: events}); err == nil {
			events, err = watcher.Next()
		}
	}
	watcher.Close()
	return err
}
