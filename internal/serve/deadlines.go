package serve

import (
	"net/http"
	"time"
)

// strangerTimeout is how long a request that no route takes may hold its connection.
const strangerTimeout = time.Minute

// withDeadlines covers what answers before the API's gate does, such as a
// redirect. Even then net/http waits for the body, and for the reply to be taken.
func withDeadlines(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		control := http.NewResponseController(w)
		if r.ContentLength != 0 {
			_ = control.SetReadDeadline(time.Now().Add(strangerTimeout)) // every server that we use has deadlines
		}
		_ = control.SetWriteDeadline(time.Now().Add(2 * strangerTimeout))
		next.ServeHTTP(w, r)
	})
}
