package ingress

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/http"
	"net/netip"
	"sync"
	"time"

	"github.com/sandpit/sandpit/internal/engine"
	"github.com/sandpit/sandpit/internal/runtime"
)

const (
	idleConns = 256
	// idleConnTimeout is below the keep-alive time of common servers, such as
	// gunicorn's two seconds, so that no request is sent on a connection that the app is closing.
	idleConnTimeout = 1500 * time.Millisecond
	// maxRepeatableBytes is the largest body that is kept in case the port turns out to want TLS.
	maxRepeatableBytes = 64 << 10
	probeTimeout       = time.Second
)

// appTransport makes the last hop, in whatever protocol the app's port speaks.
type appTransport struct {
	vm *engine.MicroVM
	// standard is HTTP/1.1, or HTTP/2 if an app with TLS offers it.
	standard, cleartextHTTP2 *http.Transport
	usesTLS                  sync.Map // from a port to a bool, once that is known
}

func newAppTransport(vm *engine.MicroVM) *appTransport {
	t := &appTransport{vm: vm}
	newTransport := func() *http.Transport {
		return &http.Transport{
			DialContext: func(ctx context.Context, _, address string) (net.Conn, error) {
				return dial(ctx, vm, netip.MustParseAddrPort(address).Port())
			},
			TLSClientConfig:        anyCertificate(),
			Protocols:              &http.Protocols{},
			DisableCompression:     true,
			MaxIdleConnsPerHost:    idleConns,
			IdleConnTimeout:        idleConnTimeout,
			MaxResponseHeaderBytes: maxHeaderBytes,
		}
	}
	t.standard, t.cleartextHTTP2 = newTransport(), newTransport()
	t.standard.Protocols.SetHTTP1(true)
	t.standard.Protocols.SetHTTP2(true)
	t.cleartextHTTP2.Protocols.SetUnencryptedHTTP2(true)
	return t
}

// anyCertificate is safe because the connection goes nowhere but into the guest.
func anyCertificate() *tls.Config { return &tls.Config{InsecureSkipVerify: true} }

func dial(ctx context.Context, vm *engine.MicroVM, port uint16) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, holdTimeout)
	defer cancel()
	conn, err := vm.Dial(ctx, port)
	if err != nil {
		return nil, err
	}
	return activeConn{conn, vm}, nil
}

// send finds out, at a port's first request, whether it speaks TLS. AWS always
// probes, which leaves an error in a plain server's log. We first try plain
// text if the request can be repeated, and probe only if that looks refused.
func (t *appTransport) send(r *http.Request, port uint16, http2 bool) (*http.Response, error) {
	if usesTLS, known := t.usesTLS.Load(port); known {
		response, err := t.sendAs(r, usesTLS.(bool), http2)
		if err != nil && r.Context().Err() == nil {
			t.usesTLS.Delete(port) // another server may have the port by now
		}
		return response, err
	}
	if r.ContentLength < 0 || r.ContentLength > maxRepeatableBytes {
		return t.sendAs(r, t.probe(r.Context(), port), http2)
	}

	again := r.Clone(r.Context())
	if r.Body != nil {
		body, err := io.ReadAll(r.Body)
		if err != nil {
			return nil, err
		}
		r.Body, again.Body = io.NopCloser(bytes.NewReader(body)), io.NopCloser(bytes.NewReader(body))
	}
	response, err := t.sendAs(r, false, http2)
	if err == nil && response.StatusCode != http.StatusBadRequest {
		t.usesTLS.Store(port, false)
		return response, nil
	}
	if errors.Is(err, runtime.ErrRefused) {
		return response, err
	}
	if usesTLS := t.probe(r.Context(), port); !usesTLS {
		return response, err
	}
	if err == nil {
		response.Body.Close()
	}
	return t.sendAs(again, true, http2)
}

func (t *appTransport) sendAs(r *http.Request, usesTLS, http2 bool) (*http.Response, error) {
	if usesTLS {
		r.URL.Scheme = "https"
	} else if http2 {
		return t.cleartextHTTP2.RoundTrip(r)
	}
	return t.standard.RoundTrip(r)
}

// probe reports whether the port completes a TLS handshake, and remembers that if it listens at all.
func (t *appTransport) probe(ctx context.Context, port uint16) bool {
	conn, err := dial(ctx, t.vm, port)
	if err != nil {
		return false
	}
	defer conn.Close()
	handshake, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	usesTLS := tls.Client(conn, anyCertificate()).HandshakeContext(handshake) == nil
	if ctx.Err() == nil {
		t.usesTLS.Store(port, usesTLS)
	}
	return usesTLS
}

// activeConn counts the bytes that cross it as activity.
type activeConn struct {
	net.Conn
	vm *engine.MicroVM
}

func (c activeConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if n > 0 {
		c.vm.Touch()
	}
	return n, err
}

func (c activeConn) Write(p []byte) (int, error) {
	c.vm.Touch()
	return c.Conn.Write(p)
}
