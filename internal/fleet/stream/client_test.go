package stream

import (
	"context"
	"errors"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/coder/websocket"

	"github.com/sandpit/sandpit/internal/engine"
	"github.com/sandpit/sandpit/internal/fleet/protocol"
	"github.com/sandpit/sandpit/internal/guest"
	"github.com/sandpit/sandpit/internal/runtime"
	"github.com/sandpit/sandpit/internal/testkit"
)

var (
	stat   = guest.FileRequest{Transfer: guest.StatFile}
	remove = guest.FileRequest{Transfer: guest.Remove}
)

// clientOf returns a client whose route makes one attempt, at a worker in memory.
func clientOf(t *testing.T, worker http.HandlerFunc) Client {
	pipes, server := make(testkit.Pipes), &http.Server{Handler: worker}
	go func() { _ = server.Serve(pipes) }() // it ends with the test
	client := &http.Client{Transport: &http.Transport{DialContext: pipes.Dial, DisableKeepAlives: true}}
	t.Cleanup(func() { server.Close() })
	return Client{Route: func(_ context.Context, _ Wait, call func(*http.Client, string) error) error {
		return call(client, "http://worker/")
	}}
}

// saying is a worker that sends those notes, and then only listens.
func saying(notes ...string) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		socket, err := websocket.Accept(w, r, nil)
		if err != nil {
			return
		}
		defer func() { _ = socket.CloseNow() }() // the gateway has hung up
		for _, text := range notes {
			err = errors.Join(err, socket.Write(r.Context(), websocket.MessageText, []byte(text+"\n")))
		}
		for err == nil {
			_, _, err = socket.Read(r.Context())
		}
	}
}

func TestOnlyWhatIsSafeToRepeatIsRoutedAgain(t *testing.T) {
	workers := map[string]struct {
		worker       http.HandlerFunc
		stat, remove error
	}{
		"elsewhere":    {func(w http.ResponseWriter, r *http.Request) { Serve(w, r, nil) }, engine.ErrMoved, engine.ErrMoved},
		"no WebSocket": {http.NotFound, protocol.ErrUnreachable, protocol.ErrUnreachable},
		"no handshake": {func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }, protocol.ErrUnreachable, protocol.ErrUnreachable},
		"silent":       {saying(), protocol.ErrUnreachable, runtime.ErrCut},
	}
	for name, test := range workers {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				c := clientOf(t, test.worker)
				if err := c.CallFiles(t.Context(), stat, nil); !errors.Is(err, test.stat) {
					t.Errorf("stat: got %v, want %v", err, test.stat)
				}
				if err := c.CallFiles(t.Context(), remove, nil); !errors.Is(err, test.remove) || errors.Is(err, runtime.ErrCut) && errors.Is(err, protocol.ErrUnreachable) {
					t.Errorf("remove: got %v, want only %v", err, test.remove)
				}
			})
		})
	}
}

func TestHeartbeatsKeepAQuietCallAlive(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := clientOf(t, func(w http.ResponseWriter, r *http.Request) {
			l := newLink(r.Context(), testkit.Must(websocket.Accept(w, r, nil))(t), maxRequestBytes)
			l.listen()
			time.Sleep(time.Hour)
			testkit.Check(t, l.send(done(nil)))
			<-l.ctx.Done()
		})
		testkit.Check(t, c.CallFiles(t.Context(), remove, nil))
	})
}

func TestAWorkersRedirectIsNotFollowed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := clientOf(t, func(w http.ResponseWriter, r *http.Request) {
			if r.URL.Path != "/" {
				t.Error("the redirect was followed")
			}
			http.Redirect(w, r, "/other", http.StatusFound)
		})
		if err := c.CallFiles(t.Context(), stat, nil); !errors.Is(err, protocol.ErrUnreachable) {
			t.Errorf("got %v", err)
		}
	})
}

func TestAWatchPassesOnNoMalformedEvent(t *testing.T) {
	for _, line := range []string{`{}`, `{"done":true}`, `{"events":[{"change":"remove","path":"../up"}]}`, `{"events":[{"change":"start","path":"a"}]}`} {
		synctest.Test(t, func(t *testing.T) {
			c, batches := clientOf(t, saying(`{"begun":true,"new":1}`, `{"events":[{"change":"create","path":"a"}]}`, line)), 0
			err := c.WatchFiles(t.Context(), guest.FileRequest{Transfer: guest.Watch}, func([]guest.FileEvent) error {
				batches++
				return nil
			})
			if !errors.Is(err, errMalformed) || batches != 2 {
				t.Errorf("%s: %d batches, and %v", line, batches, err)
			}
		})
	}
}

func TestANoteHasALimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := clientOf(t, saying(strings.Repeat(" ", maxReplyBytes)+`{"done":true}`))
		if err := c.CallFiles(t.Context(), stat, nil); err == nil || !strings.Contains(err.Error(), "longer than") {
			t.Errorf("got %v", err)
		}
	})
}

func TestAnEndThatTheRouteFindsIsMidCallOnceAWatchHasBegun(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := clientOf(t, saying(`{"begun":true}`))
		reach := c.Route
		c.Route = func(ctx context.Context, wait Wait, call func(*http.Client, string) error) error {
			if wait == (Wait{OutlastSuspend: true}) {
				return &engine.EndedError{Reason: "Lost."}
			}
			return reach(ctx, wait, call)
		}
		err := c.WatchFiles(t.Context(), guest.FileRequest{Transfer: guest.Watch}, func([]guest.FileEvent) error { return nil })
		if ended, ok := errors.AsType[*engine.EndedError](err); !ok || !ended.MidCall {
			t.Errorf("got %#v", err)
		}
	})
}
