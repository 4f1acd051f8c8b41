package stream

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"

	"github.com/coder/websocket"

	"github.com/sandpit/sandpit/internal/engine"
)

// Serve answers one call of a gateway's [Client], which the caller must have authenticated. A nil vm is one that
// is not here. It returns when the gateway hangs up, or the request's context ends.
func Serve(w http.ResponseWriter, r *http.Request, vm *engine.MicroVM) {
	socket, err := websocket.Accept(w, r, nil)
	if err != nil {
		return // it has answered
	}
	l := newLink(r.Context(), socket, maxRequestBytes)
	call, err := readCall(r, l)
	in := l.listen()
	if err == nil {
		err = served{l, in, vm}.answer(call)
	}
	in.data.Close()
	_ = l.send(done(err)) // the gateway may have hung up
	<-l.ctx.Done()
}

func readCall(r *http.Request, l *link) (c call, err error) {
	if header := r.Header.Get(callHeader); header != "" {
		text, err := base64.StdEncoding.DecodeString(header)
		if err == nil {
			err = json.Unmarshal(text, &c)
		}
		return c, err
	}
	first, err := l.receive()
	if first.Call != nil {
		c = *first.Call
	}
	return c, err
}

// served is the worker's side of a call.
type served struct {
	*link
	inbox
	vm *engine.MicroVM
}

func (s served) answer(call call) error {
	if s.vm == nil {
		return engine.ErrMoved
	}
	switch call.Kind {
	case commandsCall:
		return s.commands(call.Wait)
	case filesCall:
		return s.callFiles(call.Files)
	case sendCall:
		return s.sendFiles(call.Files)
	case watchCall:
		return s.watchFiles(call.Files, call.Wait)
	case portCall:
		return s.port(call.Port)
	default:
		return fmt.Errorf("this worker does not know the call %.100q; upgrade it to the gateway's release", call.Kind)
	}
}

// departure returns [engine.ErrMoved] or [engine.ErrClosed] if the MicroVM lives on out of this engine's reach, and otherwise nil.
func (s served) departure() error {
	ended, cancel := context.WithCancel(s.ctx)
	cancel()
	_, err := s.vm.Measure(ended) // it looks for those first, and wakes nothing
	if errors.Is(err, engine.ErrMoved) || errors.Is(err, engine.ErrClosed) {
		return err
	}
	return nil
}
