package forward

import (
	"errors"
	"io"
	"net"
	"strings"
	"testing"

	"github.com/sandpit/sandpit/internal/testkit"
	"github.com/sandpit/sandpit/internal/util/relay"
)

func connected(t *testing.T) (near, far *net.TCPConn) {
	listener := testkit.Must(net.Listen("tcp", "127.0.0.1:0"))(t)
	defer listener.Close()
	near = testkit.Must(net.Dial("tcp", listener.Addr().String()))(t).(*net.TCPConn)
	far = testkit.Must(listener.Accept())(t).(*net.TCPConn)
	t.Cleanup(func() { near.Close(); far.Close() })
	return near, far
}

// answer reads to the end, and sends it all back after a label.
func answer(conn net.Conn, label string) {
	all, _ := io.ReadAll(conn)
	_, _ = io.WriteString(conn, label+string(all))
	conn.Close()
}

// sorted returns a client's connection to a sorter whose server sends a greeting, and a channel that tells of each dial.
func sorted(t *testing.T, greeting string) (*net.TCPConn, chan struct{}) {
	dials := make(chan struct{}, 2)
	s := &sorter{warn: func(err error) { t.Error(err) }, serveHTTP: func(conn net.Conn) { answer(conn, "http:") }}
	s.dial = func() (relay.Conn, error) {
		near, far := connected(t)
		_, err := io.WriteString(far, greeting)
		go answer(far, "tcp:")
		dials <- struct{}{}
		return near, err
	}
	near, far := connected(t)
	go s.sort(far)
	return near, dials
}

func converse(t *testing.T, conn *net.TCPConn, text, want string) {
	t.Helper()
	go func() {
		_, _ = io.WriteString(conn, text)
		_ = conn.CloseWrite()
	}()
	if got := string(testkit.Must(io.ReadAll(conn))(t)); got != want+text {
		t.Errorf("%.40q was answered with %.40q, want it after %q", text, got, want)
	}
}

func TestOnlyHTTPIsTakenForHTTP(t *testing.T) {
	for text, want := range map[string]string{
		"GET / HTTP/1.1\r\n\r\n":                             "http:",
		"OPTIONS * HTTP/1.0\r\n\r\n":                         "http:",
		"odd /" + strings.Repeat("x", 3<<20):                 "http:",
		strings.Repeat("M", 100_000) + " / HTTP/1.1\r\n\r\n": "http:",
		"GET /key\r\n":                                       "tcp:",
		"*1\r\n$4\r\nPING\r\n":                               "tcp:",
		"\x00\x00\x00\x08\x04\xd2\x16\x2f":                   "tcp:",
		"SSH-2.0-OpenSSH_9.2 Debian\r\n":                     "tcp:",
		"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n":                   "tcp:",
		"ping":                                               "tcp:",
		"":                                                   "tcp:",
	} {
		conn, _ := sorted(t, "")
		converse(t, conn, text, want)
	}
}

func TestAServerMaySpeakFirst(t *testing.T) {
	conn, _ := sorted(t, "220 ")
	testkit.Must(io.ReadFull(conn, make([]byte, 4)))(t)
	converse(t, conn, "HELO", "tcp:")
}

// A browser opens connections before it has a request for them.
func TestALateRequestIsStillHTTP(t *testing.T) {
	conn, dials := sorted(t, "")
	<-dials
	converse(t, conn, "POST / HTTP/1.1\r\n\r\n", "http:")
}

func TestASilentClientIsToldOfAFailedDial(t *testing.T) {
	refused, warned := errors.New("refused"), make(chan error, 1)
	s := &sorter{dial: func() (relay.Conn, error) { return nil, refused }, warn: func(err error) { warned <- err }}
	near, far := connected(t)
	s.sort(far)
	if _, err := near.Read(make([]byte, 1)); err != io.EOF || !errors.Is(<-warned, refused) {
		t.Errorf("the client got %v", err)
	}
}

// A server such as nc takes only one connection.
func TestALateClientKeepsTheConnectionThatWasMadeForIt(t *testing.T) {
	conn, dials := sorted(t, "")
	<-dials
	converse(t, conn, "typed by hand\n", "tcp:")
	if len(dials) != 0 {
		t.Error("it was dialled again")
	}
}
