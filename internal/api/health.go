package api

import (
	"net/http"
	"time"
)

type healthOutput struct {
	Status string `json:"status"`
}

// health needs no key, and so does not say what is wrong.
func (s *server) health(w http.ResponseWriter, r *http.Request) {
	if r.ContentLength != 0 {
		_ = http.NewResponseController(w).SetReadDeadline(time.Now().Add(ioTimeout)) // net/http waits for the body
	}
	if s.Health() != nil {
		writeJSON(w, http.StatusServiceUnavailable, healthOutput{"failing"})
		return
	}
	writeJSON(w, http.StatusOK, healthOutput{"ok"})
}
