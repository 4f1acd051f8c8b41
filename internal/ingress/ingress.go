// Package ingress is a MicroVM's endpoint: it checks each request's token and
// passes the request on to a port of the guest, unchanged and unbuffered.
// Preview links and plain TCP connections reach the guest's ports through it too.
package ingress

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"log/slog"
	"net/http"
	"net/http/httputil"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/google/uuid"

	"github.com/sandpit/sandpit/internal/engine"
	"github.com/sandpit/sandpit/internal/ingress/token"
	"github.com/sandpit/sandpit/internal/runtime"
	"github.com/sandpit/sandpit/internal/util/connlimit"
	"github.com/sandpit/sandpit/internal/util/passthrough"
)

// The headers of the endpoint, other than [token.Header].
const (
	// PortHeader names the guest's port.
	PortHeader = "X-aws-proxy-port"
	// ErrorHeader is on the answers that are the endpoint's own and not the app's.
	ErrorHeader = "X-aws-proxy-error"

	requestIDHeader  = "X-amzn-requestid"
	forceHTTP2Header = "X-aws-proxy-force-h2"
	ownHeaderPrefix  = "x-aws-proxy-"
)

const (
	Unauthorized         = "UNAUTHORIZED"
	AppConnectFailed     = "APP_CONNECT_FAILED"
	MicroVMConnectFailed = "MICROVM_CONNECT_FAILED"
	Throttled            = "THROTTLED"
	// These two are sandpit's own. A link that was revoked is not found.
	PreviewExpired  = "PREVIEW_EXPIRED"
	PreviewNotFound = "PREVIEW_NOT_FOUND"
)

const (
	// holdTimeout bounds the wait for a MicroVM to start or resume: a restore and the longest hook.
	holdTimeout    = 2 * time.Minute
	headerTimeout  = 30 * time.Second
	maxHeaderBytes = 1 << 20
	// The parts of a small reply may wait this long for the rest, so that it takes one write.
	smallReplyBytes, smallReplyDelay = 16 << 10, 20 * time.Millisecond
)

type Proxy struct {
	Tokens *token.Issuer
	// Answered is called for each request once its status is known.
	Answered func(vm *engine.Handle, status int, r *http.Request)
	// Log, if set, takes the causes of the server's own failures, and callers are not told them.
	Log *slog.Logger
}

type endpoint struct {
	Proxy
	vm *engine.Handle
	// app is nil for a [Remote].
	app *appTransport
	// forGateways is set for a Deliverer. No other caller may be answered with [Moved].
	forGateways bool
	// latest saves decrypting the same token for every request.
	latest atomic.Pointer[openedToken]
}

// Endpoint returns the handler for one MicroVM.
func (p Proxy) Endpoint(vm *engine.Handle) http.Handler { return p.newEndpoint(vm) }

func (p Proxy) newEndpoint(vm *engine.Handle) *endpoint {
	e := &endpoint{Proxy: p, vm: vm}
	if local, ok := vm.Driver.(*engine.MicroVM); ok {
		e.app = newAppTransport(local)
	}
	return e
}

// NewServer returns a server for endpoints. It takes HTTP/1.1, and HTTP/2 without TLS.
func NewServer(handler http.Handler) *http.Server {
	server := &http.Server{
		Handler:           handler,
		ReadHeaderTimeout: headerTimeout,
		MaxHeaderBytes:    maxHeaderBytes,
		ErrorLog:          discardLog,
		Protocols:         &http.Protocols{},
	}
	server.Protocols.SetHTTP1(true)
	server.Protocols.SetUnencryptedHTTP2(true)
	return server
}

func (e *endpoint) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	requestID := uuid.NewString()
	access, denied := e.authorize(r)
	if denied != nil {
		e.refuse(w, r, requestID, *denied)
		return
	}
	e.serve(w, r, requestID, access)
}

// serve passes on a request that has been authorised.
func (e *endpoint) serve(w http.ResponseWriter, r *http.Request, requestID string, access access) {
	owner := "the endpoint of "
	if access.visit != nil { // so that visitors cannot use up the endpoint's share
		owner = "the previews of "
	}
	if err := connlimit.Authenticated(r.Context(), owner+e.vm.ID); err != nil {
		e.refuse(w, r, requestID, refusal{http.StatusTooManyRequests, Throttled, err.Error()})
		return
	}
	fail := func(w http.ResponseWriter, _ *http.Request, err error) {
		passthrough.Abandon(w, r)
		why := e.connectFailure(err)
		if access.visit != nil {
			e.Answered(e.vm, access.visit.Failed(w, why.code == AppConnectFailed), r)
		} else {
			e.refuse(w, r, requestID, why)
		}
	}

	if remote, ok := e.vm.Driver.(Remote); ok {
		send := func(out *http.Request) (*http.Response, error) { return sendRemote(remote, out, access, wantsHTTP2(r)) }
		e.passOn(w, r, requestID, access, send, fail)
		return
	}

	answered := sync.OnceFunc(e.app.vm.KeepAwake())
	defer answered()
	// Checked for each request, since one on a kept connection does not dial.
	delivered, err := admit(r.Context(), e.app.vm)
	if err != nil {
		fail(w, r, err)
		return
	}
	defer delivered()
	if access.shell {
		delivered()
		answered()
		e.serveShell(w, r, requestID)
		return
	}
	e.passOn(w, r, requestID, access, func(out *http.Request) (*http.Response, error) {
		response, err := e.app.send(out, access.port, wantsHTTP2(r))
		if err != nil {
			return nil, err
		}
		answered()
		if response.ContentLength < 0 || response.StatusCode == http.StatusSwitchingProtocols {
			delivered() // a stream may never end, so no snapshot waits for it
		}
		return response, nil
	}, fail)
}

// passOn sends a request one hop nearer to the app, and its reply back.
func (e *endpoint) passOn(w http.ResponseWriter, r *http.Request, requestID string, access access, send passthrough.Transport, fail func(http.ResponseWriter, *http.Request, error)) {
	proxy := &httputil.ReverseProxy{
		Rewrite:       func(pr *httputil.ProxyRequest) { rewrite(pr, access, requestID) },
		Transport:     send,
		FlushInterval: -1,
		BufferPool:    buffers{},
		ErrorLog:      discardLog,
		ErrorHandler:  fail,
	}
	proxy.ModifyResponse = func(response *http.Response) error {
		response.Header.Set(requestIDHeader, requestID)
		response.Header.Del(ErrorHeader) // an app may not pass its answer off as ours
		if response.ContentLength == 0 {
			proxy.FlushInterval = 0 // gRPC's errors need their headers to end the stream
		} else if response.ContentLength > 0 && response.ContentLength <= smallReplyBytes {
			proxy.FlushInterval = smallReplyDelay
		}
		if response.StatusCode == http.StatusSwitchingProtocols && access.offer.ours && response.Header.Get(protocolHeader) == "" {
			response.Header.Set(protocolHeader, ownProtocol) // a browser insists on one of those that it offered
		}
		if access.visit != nil {
			access.visit.adaptResponse(response.Header)
		}
		e.Answered(e.vm, response.StatusCode, r)
		return nil
	}
	passthrough.Prepare(w)
	proxy.ServeHTTP(w, r)
}

func admit(ctx context.Context, vm *engine.MicroVM) (delivered func(), err error) {
	if delivered, ok := vm.BeginRequest(); ok {
		return delivered, nil
	}
	ctx, cancel := context.WithTimeout(ctx, holdTimeout)
	defer cancel()
	for {
		if err := vm.Admit(ctx); err != nil {
			return nil, err
		}
		if delivered, ok := vm.BeginRequest(); ok {
			return delivered, nil
		}
	}
}

func wantsHTTP2(r *http.Request) bool {
	// gRPC-Web, which a browser sends, is made for HTTP/1.1.
	contentType := r.Header.Get("Content-Type")
	isGRPC := strings.HasPrefix(contentType, "application/grpc") && !strings.HasPrefix(contentType, "application/grpc-web")
	return isGRPC || strings.EqualFold(r.Header.Get(forceHTTP2Header), "true")
}

func rewrite(pr *httputil.ProxyRequest, access access, requestID string) {
	pr.Out.URL.Scheme, pr.Out.URL.Host = "http", fmt.Sprint("127.0.0.1:", access.port)
	passthrough.Restore(pr)
	for name := range pr.Out.Header {
		if strings.HasPrefix(strings.ToLower(name), ownHeaderPrefix) {
			delete(pr.Out.Header, name)
		}
	}
	if access.offer.ours {
		pr.Out.Header.Del(protocolHeader)
		if len(access.offer.others) > 0 {
			pr.Out.Header.Set(protocolHeader, string(access.offer.others))
		}
	}
	if access.visit != nil {
		access.visit.adaptRequest(pr.Out.Header)
	}
	pr.Out.Header.Set(requestIDHeader, requestID)
}

func (e *endpoint) connectFailure(err error) refusal {
	if answer, ok := errors.AsType[workerRefusal](err); ok {
		return answer.refusal
	}
	if errors.Is(err, engine.ErrMoved) && e.forGateways {
		return refusal{status: http.StatusBadGateway, code: Moved}
	}
	if errors.Is(err, runtime.ErrRefused) || e.app != nil && e.vm.Status().State == engine.Running {
		return refusal{status: http.StatusBadGateway, code: AppConnectFailed}
	}
	return refusal{status: http.StatusBadGateway, code: MicroVMConnectFailed}
}

func (e *endpoint) refuse(w http.ResponseWriter, r *http.Request, requestID string, why refusal) {
	e.Answered(e.vm, why.status, r)
	why.write(w, requestID)
}

func (why refusal) write(w http.ResponseWriter, requestID string) {
	if why.status < http.StatusInternalServerError { // net/http would wait for ever for an unauthorised caller to send the body, or take the reply
		control := http.NewResponseController(w)
		_, _ = control.SetReadDeadline(time.Now().Add(headerTimeout)), control.SetWriteDeadline(time.Now().Add(2*headerTimeout))
	}
	w.Header().Set(requestIDHeader, requestID)
	w.Header().Set("Cache-Control", "private, no-store")
	w.Header().Set("Content-Type", "text/plain")
	if why.code != "" {
		w.Header().Set(ErrorHeader, why.code)
	}
	w.WriteHeader(why.status)
	_, _ = io.WriteString(w, why.message)
}

// discardLog takes net/http's complaints about a guest's or a caller's broken connection.
var discardLog = log.New(io.Discard, "", 0)

const bufferBytes = 64 << 10

var bufferPool = sync.Pool{New: func() any { return new([bufferBytes]byte) }}

// buffers implements [httputil.BufferPool].
type buffers struct{}

func (buffers) Get() []byte  { return bufferPool.Get().(*[bufferBytes]byte)[:] }
func (buffers) Put(b []byte) { bufferPool.Put((*[bufferBytes]byte)(b)) }
