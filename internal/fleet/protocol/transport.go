package protocol

import (
	"context"
	"crypto/tls"
	"net"
	"net/http"
	"time"

	"github.com/sandpit/sandpit/internal/fleet/identity"
	"github.com/sandpit/sandpit/internal/ingress"
)

const (
	dialTimeout = 2 * time.Second
	// A connection that has been quiet for pingAfter is closed if a ping then goes unanswered for pingTimeout.
	pingAfter, pingTimeout = 5 * time.Second, 10 * time.Second
	// maxStreams is room for a call on each of a worker's MicroVMs.
	maxStreams = 2000
)

// NewClient returns a client that connects to what address returns, whatever a URL's host. That is only checked
// against the certificate. Its connections are closed when ctx ends.
func NewClient(ctx context.Context, credentials *identity.Credentials, address func() string, http2 bool) *http.Client {
	transport := &http.Transport{
		DialContext: func(dialing context.Context, network, _ string) (net.Conn, error) {
			conn, err := (&net.Dialer{Timeout: dialTimeout}).DialContext(dialing, network, address())
			if err != nil {
				return nil, err
			}
			return boundConn{conn, context.AfterFunc(ctx, func() { conn.Close() })}, nil
		},
		TLSClientConfig: credentials.Client(), TLSHandshakeTimeout: 2 * dialTimeout,
		Protocols: &http.Protocols{}, HTTP2: &http.HTTP2Config{SendPingTimeout: pingAfter, PingTimeout: pingTimeout},
		DisableCompression: true, MaxIdleConnsPerHost: 256, IdleConnTimeout: time.Minute,
	}
	transport.Protocols.SetHTTP1(!http2)
	transport.Protocols.SetHTTP2(http2)
	return &http.Client{Transport: transport}
}

type boundConn struct {
	net.Conn
	unbind func() bool
}

func (c boundConn) Close() error {
	c.unbind()
	return c.Conn.Close()
}

// Serve answers on a listener until stop is called.
func Serve(listener net.Listener, config *tls.Config, handler http.Handler) (stop func()) {
	server := ingress.NewServer(handler)
	server.TLSConfig, server.IdleTimeout, server.DisableGeneralOptionsHandler = config, 2*time.Minute, true
	server.MaxHeaderBytes *= 2 // a gateway adds to those of the largest request
	server.HTTP2 = &http.HTTP2Config{SendPingTimeout: pingAfter, PingTimeout: pingTimeout, MaxConcurrentStreams: maxStreams}
	server.Protocols.SetUnencryptedHTTP2(false)
	server.Protocols.SetHTTP2(true)
	go func() { _ = server.ServeTLS(listener, "", "") }() // it ends when it is closed
	return func() { server.Close() }
}
