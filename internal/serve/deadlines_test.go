package serve

import (
	"io"
	"net"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sandpit/sandpit/internal/testkit"
	"github.com/sandpit/sandpit/internal/util/paced"
)

func TestAStrangerCannotHoldAConnection(t *testing.T) {
	for _, request := range []string{
		"GET / HTTP/1.1\r\nHost: x\r\n",
		"GET / HTTP/1.1\r\nHost: x\r\n\r\n", // and its reply is never read
		"POST //a/../b HTTP/1.1\r\nHost: x\r\nContent-Length: 9\r\n\r\n",
		"OPTIONS * HTTP/1.1\r\nHost: x\r\nContent-Length: 9\r\n\r\n",
	} {
		synctest.Test(t, func(t *testing.T) {
			web, listener := newWebServer(paced.Handler(http.NewServeMux())), make(testkit.Pipes)
			defer web.Close()
			go func() { _ = web.Serve(listener) }()
			ours, theirs := net.Pipe()
			listener <- theirs
			_, err := io.WriteString(ours, request)
			testkit.Check(t, err)
			time.Sleep(3 * paced.Timeout)
			if err := ours.SetDeadline(time.Time{}); err == nil {
				t.Errorf("the connection is still open after %q", request)
			}
		})
	}
}
