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
		_ = http.NewResponseController(w).SetReadDeadline(time.Now().Add(ioPatience)) // net/http waits for the body
	}
	if s.Engine.IsClosed() || s.Platform.Health() != nil {
		writeJSON(w, http.StatusServiceUnavailable, healthOutput{"failing"})
		return
	}
	writeJSON(w, http.StatusOK, healthOutput{"ok"})
}
