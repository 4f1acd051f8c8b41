package tunnel

import (
	"bytes"
	"crypto/rand"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"testing"
	"time"

	"github.com/coder/websocket"

	"github.com/sandpit/sandpit/internal/testkit"
)

func pair(t *testing.T) (near, far *Conn) {
	accepted := make(chan *Conn, 1)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if socket, err := websocket.Accept(w, r, nil); err == nil {
			accepted <- New(socket)
		}
	}))
	t.Cleanup(server.Close)
	socket, _, err := websocket.Dial(t.Context(), server.URL, nil)
	testkit.Check(t, err)
	near, far = New(socket), <-accepted
	t.Cleanup(func() { near.Close(); far.Close() })
	return near, far
}

func TestAReplyFollowsAHalfClose(t *testing.T) {
	near, far := pair(t)
	near.KeepAlive(time.Millisecond)
	sent := make([]byte, 4<<20)
	rand.Read(sent)
	go func() {
		_, _ = near.Write(sent)
		_ = near.CloseWrite()
	}()
	go func() {
		all, _ := io.ReadAll(far)
		_, _ = far.Write(all)
		far.Close()
	}()
	if got := testkit.Must(io.ReadAll(near))(t); !bytes.Equal(got, sent) {
		t.Errorf("%d other bytes came back", len(got))
	}
	<-near.Finished()
}

func TestADeadlineThatPassesLeavesItOpen(t *testing.T) {
	near, far := pair(t)
	testkit.Check(t, near.SetReadDeadline(time.Now()))
	if _, err := near.Read(make([]byte, 1)); !errors.Is(err, os.ErrDeadlineExceeded) {
		t.Fatal(err)
	}
	testkit.Check(t, near.SetDeadline(time.Time{}))
	testkit.Must(far.Write([]byte("late")))(t)
	testkit.Check(t, far.CloseWrite())
	testkit.Contains(t, string(testkit.Must(io.ReadAll(near))(t)), "late")
}

func TestAnEarlyEndIsNotTakenForTheEnd(t *testing.T) {
	near, far := pair(t)
	testkit.Must(far.Write([]byte("half")))(t)
	far.Cut(CutError{"Suspended", "it was suspended"})
	got, err := io.ReadAll(near)
	if why, ok := errors.AsType[*CutError](err); !ok || why.Name != "Suspended" || string(got) != "half" {
		t.Errorf("got %q and %v", got, err)
	}

	near, far = pair(t)
	testkit.Check(t, far.socket.CloseNow())
	if _, err := io.ReadAll(near); !errors.Is(err, ErrLost) {
		t.Errorf("a dropped socket ended with %v", err)
	}
}
