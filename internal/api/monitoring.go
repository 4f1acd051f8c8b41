package api

import (
	"crypto/sha256"
	"crypto/subtle"
	"errors"
	"net/http"
	"strings"
	"time"

	"github.com/sandpit/sandpit/internal/util/connlimit"
	"github.com/sandpit/sandpit/internal/util/paced"
)

// metrics is open to the bearer of the token, and to a key that is not limited.
// On a server with neither keys nor a token it is as open as the API.
func (s *server) metrics() http.HandlerFunc {
	signed := s.gate(route{Operation: own("GetMetrics", http.MethodGet, "/metrics"), serve: func(w http.ResponseWriter, c call) error {
		s.Metrics.ServeHTTP(w, c.request)
		return nil
	}})
	wanted := sha256.Sum256([]byte(s.MetricsToken)) // so that not even its length shows in the time taken
	return func(w http.ResponseWriter, r *http.Request) {
		scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " ")
		given := sha256.Sum256([]byte(strings.TrimSpace(token)))
		switch {
		case s.Keys == nil && s.MetricsToken == "",
			s.MetricsToken != "" && strings.EqualFold(scheme, "Bearer") && subtle.ConstantTimeCompare(given[:], wanted[:]) == 1:
			if err := connlimit.Authenticated(r.Context(), "the metrics token"); err != nil {
				http.Error(w, err.Error(), http.StatusTooManyRequests)
				return
			}
			s.Metrics.ServeHTTP(w, r)
		case s.Keys != nil && (strings.HasPrefix(scheme, "AWS4-") || r.URL.Query().Has("X-Amz-Signature")):
			signed(w, r)
		default:
			s.refuseMetrics(w, r)
		}
	}
}

func (s *server) refuseMetrics(w http.ResponseWriter, r *http.Request) {
	const advice = "Send the token in the server's --metrics-token-file as a bearer token, or sign with a key that is not limited."
	s.logRefusal(w, r, "GetMetrics", errors.New("the bearer token is missing or wrong"))
	if s.failures.Add(r.RemoteAddr) {
		w.Header().Set("Retry-After", "1")
		http.Error(w, "Too many requests from this address have failed to authenticate. "+advice, http.StatusTooManyRequests)
		return
	}
	w.Header().Set("WWW-Authenticate", `Bearer realm="sandpit metrics"`)
	http.Error(w, advice, http.StatusUnauthorized)
}

type healthOutput struct {
	Status string `json:"status"`
}

// health needs no key, and so does not say what is wrong.
func (s *server) health(w http.ResponseWriter, r *http.Request) {
	if r.ContentLength != 0 {
		_ = http.NewResponseController(w).SetReadDeadline(time.Now().Add(paced.Timeout)) // net/http waits for the body
	}
	if s.Health() != nil {
		writeJSON(w, http.StatusServiceUnavailable, healthOutput{"failing"})
		return
	}
	writeJSON(w, http.StatusOK, healthOutput{"ok"})
}
