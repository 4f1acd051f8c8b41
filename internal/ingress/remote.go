package ingress

import (
	"context"
	"errors"
	"io"
	"net/http"
	"strconv"
	"strings"

	"github.com/google/uuid"

	"github.com/sandpit/sandpit/internal/engine"
	"github.com/sandpit/sandpit/internal/util/fault"
	"github.com/sandpit/sandpit/internal/util/hostname"
	"github.com/sandpit/sandpit/internal/util/passthrough"
	"github.com/sandpit/sandpit/internal/util/relay"
)

// In a fleet, a gateway's endpoint authorises a request, and the worker's [Proxy.Deliverer] makes the last hop.
// Neither a caller nor an app can set the headers between them, since the endpoint removes all that begin as they do.
const (
	// MicroVMHeader has the id of the MicroVM that a request is delivered to.
	MicroVMHeader = "X-aws-proxy-microvm"
	shellHeader   = "X-aws-proxy-shell"
	// Moved is the [ErrorHeader] of a request that was not delivered, since its MicroVM is elsewhere.
	Moved = "MOVED"

	maxRefusalBytes = 16 << 10
)

// Remote is the [engine.Driver] of a MicroVM on another machine.
type Remote interface {
	// Send passes a request to its worker's Deliverer.
	Send(r *http.Request, http2 bool) (*http.Response, error)
	// Connect is [Connect], made there.
	Connect(ctx context.Context, port uint16) (relay.Conn, error)
}

// Deliverer returns the handler for the requests that gateways have authorised for one MicroVM.
func (p Proxy) Deliverer(vm *engine.MicroVM) http.Handler {
	e := p.newEndpoint(vm.Handle())
	e.forGateways = true
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		port, _ := strconv.ParseUint(r.Header.Get(PortHeader), 10, 16) // nothing listens on zero
		e.serve(w, r, r.Header.Get(requestIDHeader), access{port: uint16(port), shell: r.Header.Get(shellHeader) != ""})
	})
}

// RefuseMoved answers a request to deliver to a MicroVM that is not here.
func RefuseMoved(w http.ResponseWriter, r *http.Request) {
	passthrough.Abandon(w, r)
	refusal{status: http.StatusBadGateway, code: Moved}.write(w, "")
}

// errUndelivered is a [Moved] that Send has given up on, or a refusal that would pass for a success.
var errUndelivered = errors.New("the worker did not deliver the request")

// workerRefusal is the answer of the Deliverer's own.
type workerRefusal struct{ refusal }

func (r workerRefusal) Error() string { return r.code }

// sendRemote takes a request that has been rewritten.
func sendRemote(vm Remote, r *http.Request, access access, http2 bool) (*http.Response, error) {
	r.Header.Set(PortHeader, strconv.Itoa(int(access.port)))
	r.Header.Set(forceHTTP2Header, strconv.FormatBool(http2))
	if access.shell {
		r.Header.Set(shellHeader, "true")
	}
	response, err := vm.Send(r, http2)
	if err != nil || response.Header.Get(ErrorHeader) == "" {
		return response, err
	}
	defer response.Body.Close()
	if response.Header.Get(ErrorHeader) == Moved || response.StatusCode < http.StatusBadRequest {
		return nil, errUndelivered
	}
	message, _ := io.ReadAll(io.LimitReader(response.Body, maxRefusalBytes)) // the code says enough
	return nil, workerRefusal{refusal{response.StatusCode, response.Header.Get(ErrorHeader), string(message)}}
}

// AroundRemote is [Hosts.Around] for a fleet. Find returns nil for a host name that no MicroVM has.
func (p Proxy) AroundRemote(domain string, find func(host string) (*engine.Handle, error), next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		host := hostname.Of(r.Host)
		if !strings.HasSuffix(host, "."+domain) {
			next.ServeHTTP(w, r)
		} else if vm, err := find(host); err != nil {
			cannotFind(err).write(w, uuid.NewString())
		} else if vm == nil {
			wrongMicroVM.write(w, uuid.NewString())
		} else {
			p.Endpoint(vm).ServeHTTP(w, r)
		}
	})
}

func cannotFind(err error) *refusal {
	why := &refusal{status: http.StatusBadGateway, code: MicroVMConnectFailed}
	if known, ok := errors.AsType[*fault.Error](err); ok {
		why.message = known.Message + "\n"
	}
	return why
}
