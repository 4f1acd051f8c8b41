package guestcalls

import (
	"cmp"
	"context"
	"encoding/json"
	"net/http"
	"time"

	"github.com/sandpit/sandpit/internal/api/wire"
	"github.com/sandpit/sandpit/internal/guest"
)

func watchDirectory(w http.ResponseWriter, c Call) error {
	request, err := fileRequest(c, guest.Watch)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(c.Request.Context())
	defer cancel()
	batches, ended := make(chan []guest.FileEvent), make(chan error, 1)
	go func() {
		ended <- c.Guest.WatchFiles(ctx, request, func(events []guest.FileEvent) error {
			select {
			case batches <- events:
				return nil
			case <-ctx.Done():
				return context.Cause(ctx)
			}
		})
	}()
	select {
	case <-batches: // the first is empty
	case err := <-ended:
		return err
	}

	w.Header().Set("Content-Type", wire.EventStream)
	encoder, response := json.NewEncoder(w), http.NewResponseController(w)
	heartbeat := time.NewTicker(c.Heartbeat)
	defer heartbeat.Stop()
	for err = encoder.Encode(wire.WatchEvent{Type: wire.WatchStarted}); err == nil && response.Flush() == nil; {
		select {
		case events := <-batches:
			for _, event := range events {
				err = cmp.Or(err, encoder.Encode(wire.WatchEvent{Type: string(event.Change), Path: event.Path, IsDirectory: event.IsDir}))
			}
		case <-heartbeat.C:
			err = encoder.Encode(wire.WatchEvent{})
		case cause := <-ended:
			_ = encoder.Encode(wire.WatchEvent{Error: c.LateError(cause)}) // the caller may have left
			return nil
		}
	}
	return nil
}
