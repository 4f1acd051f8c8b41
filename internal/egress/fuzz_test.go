package egress

import (
	"bufio"
	"bytes"
	"crypto/tls"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/miekg/dns"

	"github.com/sandpit/sandpit/internal/egress/rules"
	"github.com/sandpit/sandpit/internal/testkit"
)

// scriptedConn gives its bytes a few at a time, and keeps what is written to it.
type scriptedConn struct {
	halfCloser
	unread, written []byte
	step            int
}

func (c *scriptedConn) Read(p []byte) (int, error) {
	if len(c.unread) == 0 {
		return 0, io.EOF
	}
	n := copy(p, c.unread[:min(len(c.unread), c.step)])
	c.unread = c.unread[n:]
	return n, nil
}

func (c *scriptedConn) Write(p []byte) (int, error) {
	c.written = append(c.written, p...)
	return len(p), nil
}

func clientHello(name string) []byte {
	var conn scriptedConn
	// It fails because no reply comes. The curve keeps it short.
	_ = tls.Client(&conn, &tls.Config{ServerName: name, CurvePreferences: []tls.CurveID{tls.X25519}}).Handshake()
	return conn.written
}

// greet reads a preamble as the gateway does, and checks that doing so leaves no trace.
func greet(t *testing.T, sent []byte, step int) (isHTTP bool, serverName string) {
	conn := &scriptedConn{unread: sent, step: step}
	guest := &peekConn{halfCloser: conn}
	isHTTP, err := guest.isHTTP()
	if err == nil && guest.isTLS() {
		serverName, _ = guest.serverName()
	}
	if len(conn.written) > 0 || len(guest.ahead) > 2*maxPeekBytes {
		t.Errorf("the guest was sent %q, and %d bytes are held", conn.written, len(guest.ahead))
	}
	if passed := testkit.Must(io.ReadAll(guest))(t); !bytes.Equal(passed, sent) {
		t.Errorf("the server would get %q", passed)
	}
	return isHTTP, serverName
}

func FuzzGreeting(f *testing.F) {
	hello := clientHello("allowed.test")
	// The same, as two records.
	split := slices.Concat(hello[:3], []byte{0, 10}, hello[5:15], hello[:3], []byte{byte((len(hello) - 15) >> 8), byte(len(hello) - 15)}, hello[15:])
	for _, sent := range [][]byte{hello, split} {
		f.Add(sent, uint16(0))
	}
	for _, sent := range []string{
		string(hello[:50]), string(clientHello("192.0.2.1")), "", "SSH-2.0-client\r\n", "GET",
		"GET / HTTP/1.1\r\nHost: allowed.test\r\n\r\n", "\r\n\r\nPOST /a HTTP/1.0\r\n\r\n", "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n", "PURGE / HTTP/1.1\r\n\r\n",
	} {
		f.Add([]byte(sent), uint16(2))
	}
	f.Fuzz(func(t *testing.T, sent []byte, step uint16) {
		isHTTP, name := greet(t, sent, int(step)+1)
		if len(sent) >= maxPeekBytes {
			return
		}
		// However a guest cuts up its preamble, it cannot hide what a server would see in it.
		var seen string
		_ = tls.Server(&scriptedConn{unread: sent, step: len(sent)}, &tls.Config{GetConfigForClient: func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
			seen = hello.ServerName
			return nil, io.EOF
		}}).Handshake()
		if name != seen && bytes.HasPrefix(sent, []byte{tlsHandshakeRecord}) {
			t.Errorf("the name is %q, and a server would see %q", name, seen)
		}
		request, err := http.ReadRequest(bufio.NewReader(bytes.NewReader(sent)))
		if err == nil && slices.Contains(httpMethods, request.Method+" ") && !isHTTP {
			t.Errorf("a request of %s was not taken for HTTP", request.Method)
		}
	})
}

func TestAnEndlessPreambleIsCutOff(t *testing.T) {
	for _, sent := range []string{"GET /" + strings.Repeat("a", 1<<20), strings.Repeat("\n", 1<<20)} {
		if isHTTP, _ := greet(t, []byte(sent), 1000); isHTTP {
			t.Errorf("%.10q… was taken for HTTP", sent)
		}
	}
}

// FuzzDNS has rules that allow nothing, so no query leaves the test.
func FuzzDNS(f *testing.F) {
	for _, name := range []string{"a.test.", ".", `\000\.\255.test.`, strings.Repeat(strings.Repeat(`\001`, 61)+".", 4)} {
		for _, kind := range []uint16{dns.TypeA, dns.TypeAAAA, dns.TypeTXT} {
			query := new(dns.Msg).SetQuestion(name, kind).SetEdns0(kind, false)
			query.Id = 7
			f.Add(testkit.Must(query.Pack())(f), kind != dns.TypeTXT)
		}
	}
	f.Fuzz(func(t *testing.T, message []byte, overUDP bool) {
		none := rules.Rules{Restricted: true}
		n := &names{access: Access{Grant: rules.Grant{Rules: none}}, aliases: newAliases(none), report: func(refusal error) {
			text := refusal.Error()
			if len(text) > 2048 || strings.ContainsFunc(text, func(c rune) bool { return c < ' ' || c > '~' }) {
				t.Errorf("the log would get %q", text)
			}
		}}
		packed := n.answer(t.Context(), message, overUDP)
		if packed == nil {
			return
		}
		var query, reply dns.Msg
		testkit.Check(t, query.Unpack(message))
		testkit.Check(t, reply.Unpack(packed))
		if !reply.Response || reply.Id != query.Id || !slices.Equal(reply.Question, query.Question) || len(reply.Answer) > 0 || len(packed) > dns.MinMsgSize {
			t.Errorf("the query\n%s\ngot\n%s", &query, &reply)
		}
	})
}
