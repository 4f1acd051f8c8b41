package ingress

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"

	"github.com/coder/websocket"
	"github.com/coder/websocket/wsjson"
	"github.com/google/uuid"

	"github.com/sandpit/sandpit/internal/engine"
	"github.com/sandpit/sandpit/internal/guest"
	"github.com/sandpit/sandpit/internal/runtime"
	"github.com/sandpit/sandpit/internal/util/fault"
)

const (
	maxShellMessageBytes = 1 << 20
	// ShellUser is sandpit's addition to the protocol: the query parameter that names a user other than root.
	// The reply has a header of that name, so that a caller can tell a server which ignored it.
	ShellUser = "X-Sandpit-User"
	// OldInit is the [ErrorHeader] for a shell that the MicroVM's init is too old to give.
	OldInit = "OLD_INIT"
)

// ShellMessage is a text frame of the shell's protocol. Binary frames are the terminal's own bytes.
type ShellMessage struct {
	// Type is ShellOpened or ShellResize.
	Type      string `json:"type"`
	SessionID string `json:"session_id,omitempty"`
	Columns   uint16 `json:"cols,omitempty"`
	Rows      uint16 `json:"rows,omitempty"`
}

const (
	ShellOpened = "session_init"
	ShellResize = "resize"
)

func (e *endpoint) serveShell(w http.ResponseWriter, r *http.Request, requestID string) {
	ctx, cancel := context.WithTimeout(r.Context(), holdTimeout)
	defer cancel()
	user := r.URL.Query().Get(ShellUser)
	terminal, err := e.app.vm.Shell(ctx, user)
	if err != nil {
		why := e.connectFailure(err)
		if failure, ok := errors.AsType[*guest.Failure](err); ok && failure.Missing == guest.MissingFeature {
			why = refusal{status: http.StatusConflict, code: OldInit}
		}
		why.message = e.explain(err, requestID)
		e.refuse(w, r, requestID, why)
		return
	}
	defer terminal.Close()

	w.Header().Set(requestIDHeader, requestID)
	if user != "" {
		w.Header().Set(ShellUser, "applied")
	}
	// Any page may connect: it is the token that counts, and no browser adds that by itself.
	socket, err := websocket.Accept(w, r, &websocket.AcceptOptions{Subprotocols: []string{ownProtocol}, InsecureSkipVerify: true})
	if err != nil {
		return // it has answered
	}
	defer func() { _ = socket.CloseNow() }()
	socket.SetReadLimit(maxShellMessageBytes)
	e.Answered(e.vm, http.StatusSwitchingProtocols, r)

	ctx = r.Context()
	if wsjson.Write(ctx, socket, ShellMessage{Type: ShellOpened, SessionID: uuid.NewString()}) != nil {
		return
	}
	go func() {
		defer terminal.Close()
		e.copyInput(ctx, terminal, socket)
	}()
	for chunk := make([]byte, 32<<10); ; {
		n, err := terminal.Read(chunk)
		if n > 0 {
			e.vm.Touch()
			if socket.Write(ctx, websocket.MessageBinary, chunk[:n]) != nil {
				return
			}
		}
		if err == io.EOF && e.vm.Status().State == engine.Running {
			_ = socket.Close(websocket.StatusNormalClosure, "shell exited")
		}
		if err != nil {
			return
		}
	}
}

// explain says why there is no shell, such as that the image has none.
func (e *endpoint) explain(err error, requestID string) string {
	if _, fromGuest := errors.AsType[*guest.Failure](err); fromGuest || e.Log == nil {
		return err.Error()
	}
	e.Log.Error("internal error", "requestId", requestID, "operation", "Shell", "resource", e.vm.ID, "error", err)
	return fault.Conceal(err, requestID)
}

func (e *endpoint) copyInput(ctx context.Context, terminal runtime.Terminal, socket *websocket.Conn) {
	for {
		kind, data, err := socket.Read(ctx)
		if err != nil {
			return
		}
		e.vm.Touch()
		var message ShellMessage
		if kind == websocket.MessageText && json.Unmarshal(data, &message) == nil && message.Type == ShellResize {
			err = terminal.Resize(message.Columns, message.Rows)
		} else {
			_, err = terminal.Write(data)
		}
		if err != nil {
			return
		}
	}
}
