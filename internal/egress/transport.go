package egress

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/sandpit/sandpit/internal/egress/rules"
)

// errorPageBytes is how much of an error page is searched for the proxy's password.
const errorPageBytes = 64 << 10

// Transport returns a transport like base that reaches what a guest would, and with its secrets.
// It fails with a [Refusal] where a guest would be refused, and where the proxy fails.
func (a Access) Transport(base *http.Transport) http.RoundTripper {
	dialling := func(dial dialFunc) *http.Transport {
		transport := base.Clone()
		transport.Proxy = nil
		transport.DialContext = func(ctx context.Context, _, address string) (net.Conn, error) {
			host, port, err := destinationIn(&url.URL{Host: address})
			if err != nil {
				return nil, err
			}
			return dial(ctx, host, port)
		}
		return transport
	}
	secure := a.withSecrets(dialling(a.dialOut))
	plain := &plainTransport{access: a, direct: dialling(a.dialDirect)}
	if plain.needsProxy() {
		plain.useProxy(base.Clone(), a.Policy.Proxy.plain.dial)
	}
	return roundTripper(func(r *http.Request) (*http.Response, error) {
		if r.URL.Scheme == "http" {
			return plain.RoundTrip(r)
		}
		return secure.RoundTrip(r)
	})
}

func destinationIn(u *url.URL) (host string, port uint16, err error) {
	number, err := strconv.ParseUint(PortOf(u), 10, 16)
	if err != nil {
		return "", 0, fmt.Errorf("bad port in %q", u.Host)
	}
	return rules.Canonical(u.Hostname()), uint16(number), nil
}

// plainTransport sends plain HTTP to its server, or with an absolute URL to the proxy, since proxies open no tunnel to port 80.
type plainTransport struct {
	access Access
	// The proxy has a transport of its own, so that trusting its address does not open that address to direct requests.
	direct, proxied *http.Transport
	// report, unless nil, is told of an error reply that could be from the proxy or the server. The reply is then passed on.
	report func(error)
}

func (t *plainTransport) needsProxy() bool {
	return t.access.Policy.Proxy != nil && t.access.Policy.Proxy.plain != nil
}

// useProxy takes over transport.
func (t *plainTransport) useProxy(transport *http.Transport, dial func(context.Context) (halfCloser, error)) {
	// Dial knows the address, and handles any TLS.
	proxy := &url.URL{Scheme: "http", Host: "proxy"}
	if known := t.access.Policy.Proxy.plain.url; known != nil {
		proxy.User = known.User
	}
	transport.Proxy = http.ProxyURL(proxy)
	transport.DialContext = func(ctx context.Context, _, _ string) (net.Conn, error) { return dial(ctx) }
	t.proxied = transport
}

func (t *plainTransport) CloseIdleConnections() {
	t.direct.CloseIdleConnections()
	if t.proxied != nil {
		t.proxied.CloseIdleConnections()
	}
}

func (t *plainTransport) RoundTrip(r *http.Request) (*http.Response, error) {
	if t.proxied == nil {
		return t.direct.RoundTrip(r)
	}
	var proxied bool
	host, port, err := destinationIn(r.URL)
	if err == nil {
		proxied, err = t.access.isProxied(r.Context(), host, port)
	}
	if proxied && !isForwardable(r) {
		err = refuseName(rules.Request, host, port, "it has no path, or its method is for the proxy itself")
	}
	if err != nil {
		if r.Body != nil {
			r.Body.Close()
		}
		return nil, err
	}
	if !proxied {
		return t.direct.RoundTrip(r)
	}

	// The absolute URL is made from Host, which must lead nowhere but to what was checked.
	sent := r.WithContext(r.Context())
	sent.Host = strings.TrimSuffix(net.JoinHostPort(host, fmt.Sprint(port)), ":80")
	response, err := t.proxied.RoundTrip(sent)
	if err == nil {
		response.Request = r
		err = t.checkReply(response, host, port)
	}
	if err != nil {
		return nil, asRefusal(err, rules.Request, host, port)
	}
	return response, nil
}

// isForwardable leaves out TRACE, to which a proxy answers with the request and so with its password.
func isForwardable(r *http.Request) bool {
	return strings.HasPrefix(r.URL.RequestURI(), "/") && r.URL.Opaque == "" &&
		!slices.Contains([]string{http.MethodConnect, http.MethodTrace, "TRACK"}, strings.ToUpper(r.Method))
}

// checkReply fails for the proxy's own error page, and closes it. Such a page may quote the request: Squid's do.
func (t *plainTransport) checkReply(response *http.Response, host string, port uint16) error {
	proxy, status := t.access.Policy.Proxy.plain, response.StatusCode
	if status < http.StatusBadRequest {
		return nil
	}
	isOwn := status == http.StatusProxyAuthRequired || response.Header.Get("X-Squid-Error") != ""
	if !isOwn && proxy.url.User != nil {
		page, _ := io.ReadAll(io.LimitReader(response.Body, errorPageBytes)) // a permanent error recurs on the next read
		isOwn = bytes.Contains(bytes.ToLower(page), []byte("proxy-authorization")) || bytes.Contains(page, []byte(proxy.basicToken()))
		response.Body = struct {
			io.Reader
			io.Closer
		}{io.MultiReader(bytes.NewReader(page), response.Body), response.Body}
	}
	if isOwn {
		response.Body.Close()
		return proxy.statusError(status)
	}
	if status != http.StatusForbidden && status < http.StatusInternalServerError {
		return nil
	}
	err := proxy.errorf("answered %d %s, for itself or for the server", status, http.StatusText(status))
	if t.report == nil {
		response.Body.Close()
		return err
	}
	t.report(asRefusal(err, rules.Request, host, port))
	return nil
}

// withSecrets sets the secrets of a request's host, if it goes over TLS.
// Next must verify the server. The caller's own request never holds them.
func (a Access) withSecrets(next http.RoundTripper) http.RoundTripper {
	return roundTripper(func(r *http.Request) (*http.Response, error) {
		secrets := a.Grant.Rules.SecretsFor(r.URL.Hostname())
		if r.URL.Scheme != "https" || len(secrets) == 0 {
			return next.RoundTrip(r)
		}
		sent := r.WithContext(r.Context()) // shallow, as trailers are filled in while the body is read
		sent.Header = r.Header.Clone()
		for _, secret := range secrets {
			sent.Header.Set(secret.Header, secret.Value)
		}
		response, err := next.RoundTrip(sent)
		if err == nil {
			response.Request = r
		}
		return response, err
	})
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }
