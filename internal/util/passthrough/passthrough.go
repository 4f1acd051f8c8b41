// Package passthrough undoes the changes that [httputil.ReverseProxy] and net/http make to requests and replies.
package passthrough

import (
	"net/http"
	"net/http/httputil"
	"strings"
)

// Restore is called from a proxy's Rewrite. It restores the original path, query and forwarding headers.
func Restore(pr *httputil.ProxyRequest) {
	// Go re-encodes the whole path if one character needs escaping, which turns %2F into a slash. An opaque path avoids
	// that, but one that starts with two slashes would be taken for a host.
	if path, _, _ := strings.Cut(pr.In.RequestURI, "?"); strings.HasPrefix(path, "/") && !strings.HasPrefix(path, "//") {
		pr.Out.URL.Opaque = path
	}
	pr.Out.URL.RawQuery = pr.In.URL.RawQuery
	for _, name := range []string{"Forwarded", "X-Forwarded-For", "X-Forwarded-Host", "X-Forwarded-Proto"} {
		if values, ok := pr.In.Header[name]; ok {
			pr.Out.Header[name] = values
		}
	}
}

// Prepare is called before the proxy serves a request. It lets the reply begin while the body is still arriving.
func Prepare(w http.ResponseWriter) {
	_ = http.NewResponseController(w).EnableFullDuplex() // HTTP/2 is always full duplex
	w.Header()["Content-Type"] = nil                     // or net/http would guess one
}

// Abandon is called from a proxy's ErrorHandler. An unread body blocks the next request, so it closes the connection.
func Abandon(w http.ResponseWriter, r *http.Request) {
	if r.ProtoMajor == 1 && r.ContentLength != 0 {
		w.Header().Set("Connection", "close")
	}
}

// Transport lets a function make a proxy's next hop.
type Transport func(*http.Request) (*http.Response, error)

func (f Transport) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }
