package remote

import (
	"cmp"
	"context"
	"errors"
	"io"
	"net/http"
	"sync"
	"time"

	"github.com/sandpit/sandpit/internal/api/caller"
	"github.com/sandpit/sandpit/internal/api/guestcalls"
	"github.com/sandpit/sandpit/internal/api/wire"
	"github.com/sandpit/sandpit/internal/util/bounded"
	"github.com/sandpit/sandpit/internal/util/fault"
)

// noHeartbeat is longer than any MicroVM lasts. A heartbeat would hang up on the helper, which kills the command.
const noHeartbeat = 1000 * time.Hour

var routes = sync.OnceValue(func() *http.ServeMux {
	mux := http.NewServeMux()
	for _, route := range guestcalls.Routes {
		mux.HandleFunc(route.Method+" "+route.Path, func(w http.ResponseWriter, r *http.Request) { w.(*reply).serve(route, r) })
	}
	return mux
})

// Do answers a request for one of [guestcalls.Routes] in this process, as a server would. What a server
// would refuse is a [*caller.Refusal] here too. The request's path is below that of the MicroVM.
func (g Guest) Do(request *http.Request) (*http.Response, error) {
	callers := request.Context()
	ctx, cancel := context.WithCancel(callers)
	request = request.WithContext(ctx)
	request.Body = cmp.Or[io.ReadCloser](request.Body, http.NoBody)
	reader, writer := io.Pipe()
	context.AfterFunc(ctx, func() { // the route may be waiting for either
		request.Body.Close()
		writer.CloseWithError(context.Cause(ctx))
	})

	r := &reply{guest: g, header: http.Header{}, body: writer, begun: make(chan struct{}), ended: make(chan struct{}), cancel: cancel, err: errNoRoute}
	r.response = &http.Response{StatusCode: http.StatusOK, Body: replyBody{reader, r}}
	go func() {
		defer cancel()
		routes().ServeHTTP(r, request)
		r.finish(ctx)
	}()
	select {
	case <-r.begun:
	case <-r.ended:
	}
	if !bounded.IsClosed(r.begun) {
		r.response.Body.Close()
		return nil, cmp.Or(context.Cause(callers), asRefusal(r.err))
	}
	return r.response, nil
}

// errNoRoute is for a command's id that is no part of a path, such as "..".
var errNoRoute = fault.NotFound.Named(wire.CommandNotFound, "the MicroVM has no command with that id")

// reply is the route's end of a response.
type reply struct {
	guest    Guest
	response *http.Response
	header   http.Header
	body     *io.PipeWriter
	// begun is closed once the response may be returned, and ended once the route has.
	begun, ended chan struct{}
	cancel       context.CancelFunc

	// These belong to the route until ended is closed.
	routed, runsCommand, abandoned bool
	err                            error
}

func (r *reply) serve(route guestcalls.Route, request *http.Request) {
	r.routed, r.runsCommand = true, route.Name == "Exec"
	r.err = route.Serve(r, guestcalls.Call{
		Request: request, Operation: route.Name, Guest: r.guest, Heartbeat: noHeartbeat, Started: func(string) {}, LateError: r.lateError,
	})
}

// lateError ends the body with the error itself, which a server would have to put in words.
func (r *reply) lateError(err error) *wire.Error {
	r.body.CloseWithError(&LateError{asRefusal(err)})
	return &wire.Error{}
}

func (r *reply) Header() http.Header { return r.header }
func (r *reply) Flush()              {}

// WriteHeader ignores the status, since a route fails by returning an error.
func (r *reply) WriteHeader(int) {
	if r.routed && !bounded.IsClosed(r.begun) {
		r.response.Header = r.header.Clone()
		close(r.begun)
	}
}

func (r *reply) Write(p []byte) (int, error) {
	if !r.routed {
		return len(p), nil
	}
	r.WriteHeader(http.StatusOK)
	return r.body.Write(p)
}

func (r *reply) finish(ctx context.Context) {
	if r.err == nil {
		r.WriteHeader(http.StatusOK)
	}
	r.abandoned = ctx.Err() != nil
	r.body.CloseWithError(context.Cause(ctx)) // nil is the end of the body
	close(r.ended)
}

// replyBody is the caller's end.
type replyBody struct {
	io.Reader
	reply *reply
}

// Close sees that an abandoned command is killed, since this process may be about to exit.
func (b replyBody) Close() error {
	r := b.reply
	r.cancel()
	if <-r.ended; r.abandoned && r.runsCommand {
		r.guest.flush()
	}
	return nil
}

// LateError ends the body of a response that has begun. It says all that there is to say.
type LateError struct{ Err error }

func (e *LateError) Error() string { return e.Err.Error() }
func (e *LateError) Unwrap() error { return e.Err }

func asRefusal(err error) error {
	if refusal, ok := errors.AsType[*fault.Error](guestcalls.Refusal(err)); ok {
		return caller.NewRefusal(cmp.Or(refusal.Name, "ValidationException"), refusal.Message)
	}
	return err
}
