package dashboard

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"testing"

	"github.com/sandpit/sandpit/internal/testkit"
)

func TestRepliesBecomeBoundedText(t *testing.T) {
	nested := strings.Repeat("[", 9000) + strings.Repeat("]", 9000)
	long := strings.Repeat("€", maxReplyBytes)
	for name, c := range map[string]struct{ body, shown, note string }{
		"JSON":                 {`{"n":12345678901234567890}`, "{\n  \"n\": 12345678901234567890\n}", ""},
		"deep JSON":            {nested, nested, ""},
		"binary":               {"\xff\x00", "00000000  ff 00" + strings.Repeat(" ", 45) + "|..|\n", "It is not text, so its first bytes are shown in hexadecimal."},
		"cut within character": {long, long[:maxReplyBytes], "The reply was cut off at 256 KiB."},
	} {
		got := &recording{header: http.Header{}, status: http.StatusOK}
		_, _ = got.Write([]byte(c.body))
		if answer := replyOf(got, 8080, false); answer.Body != c.shown || answer.Note != c.note {
			t.Errorf("%s: shown as %.100q, with the note %q", name, answer.Body, answer.Note)
		}
	}
}

func TestAReplyThatBreaksOffSaysSo(t *testing.T) {
	for want, raw := range map[string]string{
		"its Content-Length is 5000, but only 4 bytes came": "Content-Length: 5000\r\n\r\npart",
		"the connection closed before its end":              "Transfer-Encoding: chunked\r\n\r\n4\r\npart\r\n",
		"":                                                  "Connection: close\r\n\r\npart",
	} {
		app := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			if conn, _, err := http.NewResponseController(w).Hijack(); err == nil {
				fmt.Fprint(conn, "HTTP/1.1 200 OK\r\n"+raw)
				conn.Close()
			}
		}))
		proxy := httputil.NewSingleHostReverseProxy(testkit.Must(url.Parse(app.URL))(t))
		got := testkit.Must(record(proxy, httptest.NewRequest(http.MethodGet, "/", nil), "192.0.2.1:1"))(t)
		app.Close()
		if answer := replyOf(got, 8080, false); answer.Body != "part" || answer.Incomplete != (want != "") || !strings.Contains(answer.Note, want) {
			t.Errorf("%q gave %+v", raw, answer)
		}
	}
}
