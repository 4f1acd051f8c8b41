package api

import (
	"net/http"

	"github.com/sandpit/sandpit/internal/util/hostname"
)

// LocalOnly keeps web pages away from a handler that checks no signature. Besides the loopback's names it answers to hosts.
func LocalOnly(next http.Handler, hosts ...string) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if refusal := hostname.LocalRefusal(r, hosts...); refusal != "" {
			denial(refusal).write(w)
		} else {
			next.ServeHTTP(w, r)
		}
	})
}
