package serve

import (
	"net/http"
	"time"
)

// unroutedTimeout is how long a request that no route takes may hold its connection.
const unroutedTimeout = time.Minute

// withDeadlines covers what answers before the API's gate does, such as a
// redirect. Even then net/http waits for the body, and for the reply to be taken.
func withDeadlines(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		response := http.NewResponseController(w)
		if r.ContentLength != 0 {
			_ = response.SetReadDeadline(time.Now().Add(unroutedTimeout)) // every server that we use has deadlines
		}
		_ = response.SetWriteDeadline(time.Now().Add(2 * unroutedTimeout))
		next.ServeHTTP(w, r)
	})
}
