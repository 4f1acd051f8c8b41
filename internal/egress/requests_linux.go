package egress

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/http/httputil"
	"regexp"
	"strings"
	"time"

	"github.com/sandpit/sandpit/internal/egress/rules"
)

const (
	// maxRequests bounds the requests that a guest has under way through the gateway's own HTTP.
	maxRequests = 256
	// maxLargeRequests is how many requests at once get a large buffer for their reply.
	maxLargeRequests = 64
	maxHeaderBytes   = 64 << 10
	idleTimeout      = 90 * time.Second
)

var portSuffix = regexp.MustCompile(`:\d+$`)

// terminateTLS accepts the guest's TLS as the host of a secret, so that the gateway can add the secret.
func (f *namedFlow) terminateTLS(guest *peekConn, host string) {
	certificate, err := issueCertificate(f.access.Grant.Authority, host)
	if err != nil {
		f.refused(refuseName(rules.Connection, host, f.alias.Port(), err.Error()))
		return
	}
	closed := make(chan struct{})
	conn := tls.Server(notifyOnClose(guest, func() { close(closed) }), &tls.Config{
		Certificates:           []tls.Certificate{*certificate},
		NextProtos:             []string{"h2", "http/1.1"},
		SessionTicketsDisabled: true, // the next connection has other keys
	})
	ctx, cancel := context.WithTimeout(f.ctx, preambleTimeout)
	defer cancel()
	if err := conn.HandshakeContext(ctx); err != nil {
		const reason = "its TLS handshake failed; for the host of a secret, a client must speak HTTP and trust the CA in SSL_CERT_FILE"
		f.refused(refuseName(rules.Connection, host, f.alias.Port(), reason))
		return
	}
	f.serveRequests(conn, closed, host)
}

// servePlain passes on plain HTTP, which never gets a secret.
func (f *namedFlow) servePlain(guest *peekConn) {
	closed := make(chan struct{})
	f.serveRequests(notifyOnClose(guest, func() { close(closed) }), closed, "")
}

// serveRequests checks and passes on each request. SecretHost is the SNI, or empty without TLS.
func (f *namedFlow) serveRequests(conn net.Conn, closed chan struct{}, secretHost string) {
	large, closeLarge := f.newTransports(secretHost, 2*receiveWindowBytes)
	defer closeLarge()
	small, closeSmall := f.newTransports(secretHost, smallBufferBytes)
	defer closeSmall()
	uploadBytes := smallBufferBytes
	if f.guestSide.large {
		uploadBytes = receiveWindowBytes
	}

	proxy := &httputil.ReverseProxy{
		Rewrite: func(r *httputil.ProxyRequest) { f.rewrite(r, secretHost) },
		Transport: f.access.withSecrets(roundTripper(func(r *http.Request) (*http.Response, error) {
			if len(f.requests) > maxLargeRequests {
				return small.RoundTrip(r)
			}
			return large.RoundTrip(r)
		})),
		FlushInterval: -1,
		ErrorLog:      discardLog,
		ErrorHandler:  f.fail,
	}
	server := http.Server{
		Handler:           f.guard(proxy, secretHost),
		BaseContext:       func(net.Listener) context.Context { return f.ctx },
		ReadHeaderTimeout: preambleTimeout,
		MaxHeaderBytes:    maxHeaderBytes,
		ErrorLog:          discardLog,
		Protocols:         new(http.Protocols),
		HTTP2:             &http.HTTP2Config{MaxConcurrentStreams: 100, MaxReadFrameSize: 16 << 10, MaxReceiveBufferPerConnection: uploadBytes},

		DisableGeneralOptionsHandler: true,
	}
	server.Protocols.SetHTTP1(true)
	server.Protocols.SetHTTP2(true)
	server.Protocols.SetUnencryptedHTTP2(true)
	_ = server.Serve(&singleConnListener{conn: conn, ended: closed}) // always fails, at the second Accept
}

// newTransports speaks HTTP/2 without TLS only for a guest that does.
func (f *namedFlow) newTransports(secretHost string, streamBytes int) (_ http.RoundTripper, closeIdle func()) {
	if secretHost != "" {
		secure := newTransport(streamBytes)
		secure.DialContext = func(ctx context.Context, _, _ string) (net.Conn, error) {
			return f.dial(ctx, secretHost, f.access.dialOut)
		}
		return secure, secure.CloseIdleConnections
	}
	dialling := func(dial dialFunc) *http.Transport {
		transport := newTransport(streamBytes)
		transport.DialContext = func(ctx context.Context, _, address string) (net.Conn, error) {
			return f.dial(ctx, f.serverFor(hostOf(address)), dial)
		}
		return transport
	}
	usual := &plainTransport{access: f.access, direct: dialling(f.access.dialDirect), report: f.report}
	if usual.needsProxy() {
		toProxy := func(ctx context.Context, _ string, _ uint16) (halfCloser, error) {
			return f.access.Policy.Proxy.plain.dial(ctx)
		}
		usual.useProxy(newTransport(streamBytes), func(ctx context.Context) (halfCloser, error) { return f.dialCounted(ctx, f.name, toProxy) })
	}
	plainHTTP2 := dialling(f.access.dialOut)
	plainHTTP2.Protocols = new(http.Protocols)
	plainHTTP2.Protocols.SetUnencryptedHTTP2(true)
	either := roundTripper(func(r *http.Request) (*http.Response, error) {
		if r.ProtoMajor == 2 {
			return plainHTTP2.RoundTrip(r)
		}
		return usual.RoundTrip(r)
	})
	return either, func() {
		usual.CloseIdleConnections()
		plainHTTP2.CloseIdleConnections()
	}
}

// newTransport verifies servers against this machine's roots.
func newTransport(streamBytes int) *http.Transport {
	return &http.Transport{
		ForceAttemptHTTP2:      true,
		DisableCompression:     true,
		TLSHandshakeTimeout:    dialTimeout,
		ExpectContinueTimeout:  time.Second,
		IdleConnTimeout:        idleTimeout,
		MaxResponseHeaderBytes: 4 * maxHeaderBytes,
		// What a guest is slow to read waits here.
		HTTP2: &http.HTTP2Config{MaxReceiveBufferPerStream: streamBytes},
	}
}

func hostOf(authority string) string {
	return rules.Canonical(portSuffix.ReplaceAllString(authority, ""))
}

// hostFor returns the host that a request is for.
func (f *namedFlow) hostFor(r *http.Request) string {
	if f.byAddress || r.Host == "" && !f.hasRules() {
		return f.name
	}
	return hostOf(r.Host)
}

func (f *namedFlow) guard(next http.Handler, secretHost string) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		host := f.hostFor(r)
		refuse := func(status int, format string, args ...any) {
			f.deny(w, status, refuseName(rules.Request, host, f.alias.Port(), fmt.Sprintf(format, args...)))
		}
		notAllowed := f.access.checkName(rules.Request, host, f.alias.Port())
		switch {
		case secretHost != "" && host != secretHost:
			refuse(http.StatusMisdirectedRequest, "its Host is not %s, the name in the TLS handshake", secretHost)
		case notAllowed != nil && !f.byAddress:
			f.deny(w, http.StatusForbidden, notAllowed)
		case r.Method == http.MethodConnect, r.URL.Opaque != "":
			refuse(http.StatusForbidden, "it asks for a tunnel, or has no path")
		case secretHost != "" && (strings.EqualFold(r.Method, http.MethodTrace) || strings.EqualFold(r.Method, "TRACK")):
			refuse(http.StatusForbidden, "its method would echo the secret")
		default:
			select {
			case f.requests <- struct{}{}:
				defer func() { <-f.requests }()
				_ = http.NewResponseController(w).EnableFullDuplex() // HTTP/2 always is
				next.ServeHTTP(w, r)
			default:
				refuse(http.StatusServiceUnavailable, "the guest already has %d requests under way", maxRequests)
			}
		}
	})
}

func (f *namedFlow) rewrite(r *httputil.ProxyRequest, secretHost string) {
	url := r.Out.URL
	url.Scheme, url.User, url.RawQuery = "http", nil, r.In.URL.RawQuery
	url.Host = fmt.Sprint(f.hostFor(r.In), ":", f.alias.Port())
	if secretHost != "" {
		url.Scheme = "https"
	}
	// After any other upgrade, such as to h2c, the guest could send requests that go unchecked.
	if !strings.EqualFold(r.Out.Header.Get("Upgrade"), "websocket") {
		r.Out.Header.Del("Upgrade")
		r.Out.Header.Del("Connection")
	}
}

func (f *namedFlow) deny(w http.ResponseWriter, status int, refusal error) {
	f.report(refusal)
	http.Error(w, "sandpit: "+refusal.Error(), status)
}

// fail tells the guest only of known errors, since others may quote what the server sent.
func (f *namedFlow) fail(w http.ResponseWriter, r *http.Request, err error) {
	refusal, isRefusal := errors.AsType[rules.Refusal](err)
	untrusted, isUntrusted := errors.AsType[*tls.CertificateVerificationError](err)
	switch {
	case isRefusal && refusal.ByProxy:
		f.deny(w, http.StatusBadGateway, refusal)
	case isRefusal:
		f.deny(w, http.StatusForbidden, refusal)
	case isUntrusted:
		reason := fmt.Sprintf("this machine does not trust the server's certificate, so the secret was not sent: %.300q", untrusted.Err)
		f.deny(w, http.StatusBadGateway, refuseName(rules.Request, hostOf(r.Host), f.alias.Port(), reason))
	default:
		http.Error(w, "sandpit: the server could not be reached, or gave no valid reply", http.StatusBadGateway)
	}
}
