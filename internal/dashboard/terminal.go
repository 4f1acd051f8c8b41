package dashboard

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"time"

	"github.com/coder/websocket"
	"github.com/coder/websocket/wsjson"
	"github.com/google/uuid"

	"github.com/sandpit/sandpit/internal/api/guestfault"
	"github.com/sandpit/sandpit/internal/auth"
	"github.com/sandpit/sandpit/internal/control"
	"github.com/sandpit/sandpit/internal/engine"
	"github.com/sandpit/sandpit/internal/guest"
	"github.com/sandpit/sandpit/internal/runtime/command"
	"github.com/sandpit/sandpit/internal/util/bounded"
	"github.com/sandpit/sandpit/internal/util/fault"
)

const (
	terminalProtocol = "sandpit-terminal"
	// pingInterval keeps proxies from closing a quiet terminal. A page that does not answer within pingTimeout has gone.
	pingInterval, pingTimeout = 20 * time.Second, time.Minute
	// Each side sends at most framesAhead that the other has not acknowledged. So a flood of output slows the guest
	// and not the browser, and a long paste waits in the browser and not here.
	frameBytes, framesAhead = 32 << 10, 4
)

var shells = []string{"/bin/bash", "/bin/sh"}

var (
	errNoShell      = fault.NotFound.Errorf("The image has neither /bin/bash nor /bin/sh. Run a program of its own with `sandpit exec`.")
	errPageLeft     = errors.New("the page has left")
	errSessionEnded = fault.Denied.Errorf("Your session has ended, or its key was revoked.")
	errTooMuchInput = fault.Invalid.Errorf("The page sent more input than the MicroVM had taken.")
)

// terminalMessage is a text frame. Binary frames are the terminal's own bytes.
type terminalMessage struct {
	// Type is "opened" or "ended" from the server, "resize" from the page, or "ack", for one frame, from either.
	Type string `json:"type"`
	// Reason is for "ended".
	Reason  string `json:"reason,omitempty"`
	Columns uint16 `json:"columns,omitempty"`
	Rows    uint16 `json:"rows,omitempty"`
}

// terminal joins a page to a shell. That is a command, as with `sandpit exec --tty`, so it lasts through a suspend, a fork or a save.
type terminal struct {
	vm       *engine.Handle
	commands command.Client
	socket   *websocket.Conn
	reader   *command.Reader
	// id is the shell's, as a command.
	id string
	// undrawn counts the frames that the page has not drawn.
	undrawn chan struct{}
}

// serveTerminal reports a failure over the socket, since a browser hides the reply to a refused one.
func (d *Dashboard) serveTerminal(w http.ResponseWriter, v viewer, r *http.Request) error {
	socket, err := websocket.Accept(w, r, &websocket.AcceptOptions{Subprotocols: []string{terminalProtocol}})
	if err != nil {
		return nil // it has answered
	}
	defer func() { _ = socket.CloseNow() }()
	socket.SetReadLimit(frameBytes)
	ctx, end := context.WithCancelCause(r.Context())
	defer end(nil)

	call, vm, err := d.inGuest(v, r, "Exec")
	t := &terminal{vm: vm, socket: socket, undrawn: make(chan struct{}, framesAhead)}
	if err == nil {
		err = guestfault.Of(vm, t.start(ctx, r))
	}
	if err == nil {
		defer t.reader.Close() // which ends the shell
		t.id = t.reader.Status.ID
		call.Resource += "/" + t.id
	}
	d.options.Control.AuditResult(ctx, call, err)
	if err == nil {
		go func() { end(t.readPage(ctx)) }()
		go func() { end(d.watchPage(ctx, r, socket)) }()
		err = t.writePage(ctx)
	}

	farewell, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	if wsjson.Write(farewell, socket, terminalMessage{Type: "ended", Reason: d.whyEnded(ctx, call, t, err)}) == nil {
		bounded.WaitAtMost(time.Second, func() { _ = socket.Close(websocket.StatusNormalClosure, "") })
	}
	return nil
}

func (d *Dashboard) whyEnded(ctx context.Context, call *control.Call, t *terminal, err error) string {
	switch cause, explained := errors.AsType[*fault.Error](context.Cause(ctx)); {
	case err == nil:
		return fmt.Sprintf("The shell exited with code %d.", t.reader.Status.ExitCode)
	case auth.IsRevoked(ctx):
		return errSessionEnded.Error()
	case explained:
		return cause.Message
	case ctx.Err() != nil, errors.Is(err, errPageLeft):
		return "The connection was lost."
	default:
		return d.options.Control.Explain(ctx, call, uuid.NewString(), guestfault.Of(t.vm, err))
	}
}

func (t *terminal) start(ctx context.Context, r *http.Request) (err error) {
	// Only traffic counts as activity, or a forgotten tab would keep the MicroVM from its idle limit.
	t.commands = t.vm.Commands()
	t.commands.KeepAwake = func() func() { t.vm.Touch(); return func() {} }
	given := r.URL.Query()
	size := func(name string, usual uint64) uint16 {
		n, _ := strconv.ParseUint(given.Get(name), 10, 16)
		return uint16(cmp.Or(n, usual))
	}
	shell := guest.Command{
		Stdin: true, Interactive: true, Env: []string{"TERM=xterm-256color"}, Terminal: &guest.TerminalSize{Columns: size("columns", 80), Rows: size("rows", 24)},
	}
	if given.Has("root") {
		shell.User = "0"
	}
	for _, program := range shells {
		shell.Args = []string{program}
		t.reader, err = t.commands.Exec(ctx, shell)
		if failure, ok := errors.AsType[*guest.Failure](err); !ok || failure.Missing != guest.MissingProgram {
			return err
		}
	}
	return errNoShell
}

// writePage returns nil once the shell has exited.
func (t *terminal) writePage(ctx context.Context) error {
	if wsjson.Write(ctx, t.socket, terminalMessage{Type: "opened"}) != nil {
		return errPageLeft
	}
	for !t.reader.Done() {
		output, _, err := t.reader.Next(ctx)
		if err != nil {
			return err
		}
		t.vm.Touch()
		var data []byte
		for _, chunk := range output {
			data = append(data, chunk.Data...)
		}
		for frame := range slices.Chunk(data, frameBytes) {
			select {
			case t.undrawn <- struct{}{}:
			case <-ctx.Done():
				return context.Cause(ctx)
			}
			if t.socket.Write(ctx, websocket.MessageBinary, frame) != nil {
				return errPageLeft
			}
		}
	}
	return nil
}

// readPage never waits for the guest, which may itself be waiting for the page to draw.
func (t *terminal) readPage(ctx context.Context) error {
	keys, sizes := make(chan []byte, framesAhead), make(chan guest.TerminalSize, 1)
	go t.sendKeys(ctx, keys)
	go t.sendSizes(ctx, sizes)
	for {
		// Not under ctx, whose end would close the socket before the page has been told why.
		kind, data, err := t.socket.Read(context.WithoutCancel(ctx))
		var message terminalMessage
		switch {
		case err != nil:
			return errPageLeft
		case kind == websocket.MessageBinary && len(keys) == cap(keys):
			return errTooMuchInput
		case kind == websocket.MessageBinary:
			keys <- data
		case json.Unmarshal(data, &message) != nil:
		case message.Type == "ack":
			discard(t.undrawn)
		case message.Type == "resize":
			discard(sizes)
			sizes <- guest.TerminalSize{Columns: message.Columns, Rows: message.Rows}
		}
	}
}

// discard takes one item from a channel, if it has any.
func discard[Item any](items chan Item) {
	select {
	case <-items:
	default:
	}
}

// sendKeys ignores failures: writePage meets the same ones, after the last of the output.
func (t *terminal) sendKeys(ctx context.Context, keys <-chan []byte) {
	for {
		select {
		case typed := <-keys:
			_ = t.commands.Write(ctx, t.id, typed, false)
			_ = wsjson.Write(context.WithoutCancel(ctx), t.socket, terminalMessage{Type: "ack"})
		case <-ctx.Done():
			return
		}
	}
}

// sendSizes waits while the MicroVM is suspended, since a change of the window must not resume it.
func (t *terminal) sendSizes(ctx context.Context, sizes <-chan guest.TerminalSize) {
	for {
		select {
		case size := <-sizes:
			if _, err := t.vm.Await(ctx, func(state engine.State) bool { return state == engine.Running }); err == nil {
				_ = t.commands.Resize(ctx, t.id, size)
			}
		case <-ctx.Done():
			return
		}
	}
}

// watchPage returns once the page has gone, or its session has ended.
func (d *Dashboard) watchPage(ctx context.Context, r *http.Request, socket *websocket.Conn) error {
	for bounded.Sleep(ctx, pingInterval) {
		if _, err := d.authenticate(r); err != nil {
			return errSessionEnded
		}
		answering, cancel := context.WithTimeout(ctx, pingTimeout)
		err := socket.Ping(answering)
		cancel()
		if err != nil {
			return errPageLeft
		}
	}
	return nil
}
