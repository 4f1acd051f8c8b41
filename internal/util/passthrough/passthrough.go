// Package passthrough undoes what [httputil.ReverseProxy] and net/http change
// on their own, for proxies that must leave requests and replies as they are.
package passthrough

import (
	"net/http"
	"net/http/httputil"
	"strings"
)

// Restore is for a proxy's Rewrite. It puts back the path as it was spelled,
// the query, and the caller's forwarding headers.
func Restore(pr *httputil.ProxyRequest) {
	// Go spells a whole path anew if it dislikes one character, and %2F becomes a slash.
	// An opaque path that starts with two slashes would be taken for a host.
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

// Prepare comes before the proxy serves a request. It lets the reply begin while the body is still arriving.
func Prepare(w http.ResponseWriter) {
	_ = http.NewResponseController(w).EnableFullDuplex() // HTTP/2 always is
	w.Header()["Content-Type"] = nil                     // or net/http would guess one
}

// Abandon is for a proxy's ErrorHandler. The rest of an unread body stands in
// the way of a next request, so it tells the caller not to send one.
func Abandon(w http.ResponseWriter, r *http.Request) {
	if r.ProtoMajor == 1 && r.ContentLength != 0 {
		w.Header().Set("Connection", "close")
	}
}
