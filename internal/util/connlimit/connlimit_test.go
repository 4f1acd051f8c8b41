package connlimit

import (
	"bufio"
	"bytes"
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"

	"github.com/sandpit/sandpit/internal/testkit"
)

var small = Limits{Unauthenticated: 8, Idle: 4, HeaderBytes: 2 << 20, BodyBytes: 1 << 20, OwnerRequests: 20, OwnerBytes: 8 << 20}

var serverTLS = func() *tls.Config {
	server := httptest.NewTLSServer(nil)
	server.Close()
	return &tls.Config{Certificates: server.TLS.Certificates, SessionTicketsDisabled: true}
}()

// rig is a server that reads a body and then takes the header Key on trust. The path /hold never ends, and /echo is an upgrade.
type rig struct {
	*Listener
	t      *testing.T
	server *http.Server
	pipes  testkit.Pipes
}

func eachTransport(t *testing.T, test func(*testing.T, *rig)) {
	for name, config := range map[string]*tls.Config{"plain": nil, "TLS": serverTLS} {
		t.Run(name, func(t *testing.T) { synctest.Test(t, func(t *testing.T) { test(t, newRig(t, config)) }) })
	}
}

func newRig(t *testing.T, config *tls.Config) *rig {
	r := &rig{t: t, pipes: make(testkit.Pipes), server: &http.Server{Handler: http.HandlerFunc(serve), Protocols: &http.Protocols{}}}
	r.server.Protocols.SetHTTP1(true)
	r.server.Protocols.SetHTTP2(true)
	r.server.Protocols.SetUnencryptedHTTP2(true)
	r.Listener = NewListener(r.pipes, config, small, slog.New(slog.DiscardHandler))
	go func() { _ = r.Serve(r.server) }()
	t.Cleanup(func() {
		// Evicted connections go first. Close would write their refusals to a pipe under a mutex, which stops the clock.
		time.Sleep(10 * time.Second)
		r.server.Close()
		time.Sleep(time.Minute)
		if left := r.open() + len(r.owners) + r.headers.total + r.bodies.total + r.headers.draining + r.bodies.draining + r.headers.large.Len() + r.bodies.large.Len(); left != 0 {
			t.Errorf("%d connections, owners and bytes are still counted", left)
		}
	})
	return r
}

func serve(w http.ResponseWriter, r *http.Request) {
	_, err := ReadAll(r, 4<<20)
	if key := r.Header.Get("Key"); err == nil && key != "" {
		err = Authenticated(r.Context(), key)
	}
	if err != nil {
		http.Error(w, err.Error(), http.StatusTooManyRequests)
	} else if r.URL.Path == "/hold" {
		_ = http.NewResponseController(w).Flush()
		<-r.Context().Done()
	} else if r.URL.Path == "/echo" {
		conn, _, _ := http.NewResponseController(w).Hijack()
		defer conn.Close()
		_, _ = io.Copy(conn, conn)
	}
}

// open counts connections, once evictions are over.
func (r *rig) open() int {
	time.Sleep(2 * evictTimeout)
	synctest.Wait()
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.unauthenticated.Len() + r.idle.Len() + r.active.Len()
}

func (r *rig) socket() net.Conn {
	ours, theirs := net.Pipe()
	r.pipes <- theirs
	return ours
}

func (r *rig) dial(protocol string) net.Conn {
	if r.tls == nil {
		return r.socket()
	}
	conn := tls.Client(r.socket(), &tls.Config{InsecureSkipVerify: true, NextProtos: []string{protocol}})
	testkit.Check(r.t, conn.Handshake())
	return conn
}

// send returns a function that waits for the status and the body of a reply to HTTP/1.
func (r *rig) send(text string) (reply func() string) {
	conn, got := r.dial("http/1.1"), make(chan string, 1)
	go func() {
		response, err := http.ReadResponse(bufio.NewReader(conn), nil)
		if err != nil {
			got <- err.Error()
			return
		}
		body, _ := io.ReadAll(response.Body)
		got <- response.Status + " " + string(body)
	}()
	go func() { _, _ = io.WriteString(conn, text) }()
	synctest.Wait()
	return func() string { return <-got }
}

func post(path, key string, length, sent int) string {
	return fmt.Sprintf("POST %s HTTP/1.1\r\nHost: x\r\nKey: %s\r\nContent-Length: %d\r\n\r\n%s", path, key, length, strings.Repeat("b", sent))
}

func TestNewConnectionsEvictOnlyTheOldestUnauthenticated(t *testing.T) {
	eachTransport(t, func(t *testing.T, r *rig) {
		for range small.OwnerRequests {
			r.send(post("/hold", "a", 0, 0))
		}
		oldest := r.send("GET / HT")
		for range 5 * small.Unauthenticated {
			r.socket()
		}
		testkit.Contains(t, oldest(), "503", "Send it again")
		if got, want := r.open(), small.OwnerRequests+small.Unauthenticated; got != want {
			t.Errorf("%d connections are open, want %d", got, want)
		}
		testkit.Contains(t, r.send(post("/", "b", 0, 0))(), "200")
	})
}

func TestAnUpgradedConnectionStaysAuthenticated(t *testing.T) {
	eachTransport(t, func(t *testing.T, r *rig) {
		conn := r.dial("http/1.1")
		testkit.Must(io.WriteString(conn, post("/echo", "a", 0, 0)))(t)
		synctest.Wait()
		for range 2 * small.Unauthenticated {
			r.socket()
		}
		sent := make([]byte, 2*small.HeaderBytes)
		go func() { _, _ = conn.Write(sent) }() // a failure shows in the echo
		testkit.Must(io.CopyN(io.Discard, conn, int64(len(sent))))(t)
	})
}

func TestIdleConnectionsOfAKeyAreBounded(t *testing.T) {
	eachTransport(t, func(t *testing.T, r *rig) {
		for range 3 * small.Idle {
			testkit.Contains(t, r.send(post("/", "a", 0, 0))(), "200")
		}
		if got := r.open(); got != small.Idle {
			t.Errorf("%d connections are open", got)
		}
	})
}

func TestUnfinishedHeadersGiveWayToFinishedOnes(t *testing.T) {
	eachTransport(t, func(t *testing.T, r *rig) {
		large := "GET / HTTP/1.1\r\nHost: x\r\nKey: a\r\nX: " + strings.Repeat("a", 1_000_000)
		r.send("GET / HT") // too small to be worth evicting
		oldest := r.send(large)
		for range 4 {
			r.send(large)
		}
		testkit.Contains(t, oldest(), "503")
		if got := r.open(); got != 3 {
			t.Errorf("%d connections are open, want the small one and two large", got)
		}
		testkit.Contains(t, r.send(large+"\r\n\r\n")(), "200")
	})
}

func TestHeaderLinesCountForMoreThanTheirLength(t *testing.T) {
	eachTransport(t, func(t *testing.T, r *rig) {
		r.headers.limit = 50 << 10
		lines := "GET / HTTP/1.1\r\n" + strings.Repeat("a:\r\n", 490)
		oldest := r.send(lines)
		r.send(lines)
		testkit.Contains(t, oldest(), "503")
	})
}

func TestUnfinishedBodiesGiveWayToFinishedOnes(t *testing.T) {
	eachTransport(t, func(t *testing.T, r *rig) {
		stalled := r.send(post("/", "", 4<<20, 900_000))
		testkit.Contains(t, r.send(post("/", "a", 900_000, 900_000))(), "200")
		testkit.Contains(t, stalled(), "429", "Send it again")
	})
}

func (r *rig) client(useHTTP2 bool) *http.Client {
	protocol, transport := "http/1.1", &http.Transport{Protocols: &http.Protocols{}}
	if useHTTP2 {
		protocol = "h2"
	}
	transport.Protocols.SetHTTP1(!useHTTP2)
	transport.Protocols.SetUnencryptedHTTP2(useHTTP2)
	transport.DialContext = func(context.Context, string, string) (net.Conn, error) {
		return struct{ net.Conn }{r.dial(protocol)}, nil
	}
	return &http.Client{Transport: transport}
}

func status(client *http.Client, path, key string, body io.Reader) string {
	request, _ := http.NewRequest(http.MethodPost, "http://x"+path, body)
	request.Header.Set("Key", key)
	response, err := client.Do(request)
	if err != nil {
		return err.Error()
	}
	return response.Status
}

func TestABurstOfBodiesTakesTurns(t *testing.T) {
	for _, useHTTP2 := range []bool{false, true} {
		eachTransport(t, func(t *testing.T, r *rig) {
			client := r.client(useHTTP2)
			var calls sync.WaitGroup
			for range 4 {
				// The pause has all four arriving at once.
				rest, sender := io.Pipe()
				time.AfterFunc(time.Second, func() { sender.Close() })
				calls.Go(func() {
					testkit.Contains(t, status(client, "/", "a", io.MultiReader(bytes.NewReader(make([]byte, 400_000)), rest)), "200")
				})
			}
			calls.Wait()
		})
	}
}

// This needs sockets: a client that is blocked on a pipe holds a mutex, which stops synctest's clock.
func TestABurstOfHTTP2ConnectionsTakesTurns(t *testing.T) {
	inner := testkit.Must(net.Listen("tcp", "127.0.0.1:0"))(t)
	server := &http.Server{Handler: http.HandlerFunc(serve)}
	listener := NewListener(inner, serverTLS, DefaultLimits(), slog.New(slog.DiscardHandler))
	listener.bodies.grace = time.Minute // the clock is real, and the machine may be slow
	go func() { _ = listener.Serve(server) }()
	defer server.Close()

	clients := make([]*http.Client, 100)
	for i := range clients {
		transport := &http.Transport{Protocols: &http.Protocols{}}
		transport.Protocols.SetUnencryptedHTTP2(true) // TLS is the dialer's
		transport.DialContext = func(context.Context, string, string) (net.Conn, error) {
			conn, err := tls.Dial("tcp", inner.Addr().String(), &tls.Config{InsecureSkipVerify: true, NextProtos: []string{"h2"}})
			return struct{ net.Conn }{conn}, err
		}
		clients[i] = &http.Client{Transport: transport, Timeout: 5 * time.Minute}
	}
	body := make([]byte, 2<<20)
	for _, round := range []string{"new", "known"} {
		var calls sync.WaitGroup
		for _, client := range clients {
			calls.Go(func() {
				if got := status(client, "/", "a", bytes.NewReader(body)); got != "200 OK" {
					t.Errorf("a %s connection got %s", round, got)
				}
			})
		}
		calls.Wait()
	}
}

func TestBodiesKeepTheirTurnWhileOthersFinish(t *testing.T) {
	eachTransport(t, func(t *testing.T, r *rig) {
		var calls sync.WaitGroup
		for i := range 6 {
			rest, sender := io.Pipe()
			time.AfterFunc(time.Duration(i+1)*bodyGrace/2, func() { sender.Close() })
			calls.Go(func() {
				testkit.Contains(t, status(r.client(false), "/", "a", io.MultiReader(bytes.NewReader(make([]byte, 900_000)), rest)), "200")
			})
			synctest.Wait()
		}
		calls.Wait()
	})
}

func TestAnUnauthenticatedBodyDoesNotCostAProxyItsConnection(t *testing.T) {
	eachTransport(t, func(t *testing.T, r *rig) {
		proxy := r.client(true)
		testkit.Contains(t, status(proxy, "/hold", "a", nil), "200")
		rest, sender := io.Pipe()
		defer sender.Close()
		stalled := make(chan string)
		go func() {
			stalled <- status(proxy, "/", "", io.MultiReader(bytes.NewReader(make([]byte, 900_000)), rest))
		}()
		synctest.Wait()
		testkit.Contains(t, status(proxy, "/", "a", bytes.NewReader(make([]byte, 900_000))), "200")
		testkit.Contains(t, <-stalled, "429")
		if r.open() != 1 || r.owners["a"].requests != 1 {
			t.Error("the other stream was cut")
		}
	})
}

func TestAnOwnerHasLimitsOfItsOwn(t *testing.T) {
	eachTransport(t, func(t *testing.T, r *rig) {
		for range small.OwnerRequests {
			r.send(post("/hold", "a", 0, 0))
		}
		testkit.Contains(t, r.send(post("/", "a", 0, 0))(), "429", "20 requests")
		for range 2 {
			r.send(post("/hold", "b", 3<<20, 3<<20))
		}
		testkit.Contains(t, r.send(post("/", "b", 3<<20, 3<<20))(), "429", "8 MiB")
		testkit.Contains(t, r.send(post("/", "c", 3<<20, 3<<20))(), "200")
	})
}

func TestHTTP2HeadersCountAsTheyAreDecompressed(t *testing.T) {
	eachTransport(t, func(t *testing.T, r *rig) {
		var sent, block bytes.Buffer
		sent.WriteString(http2.ClientPreface)
		frames, encoder := http2.NewFramer(&sent, nil), hpack.NewEncoder(&block)
		testkit.Check(t, frames.WriteSettings(http2.Setting{ID: http2.SettingInitialWindowSize})) // so no reply can be sent
		for stream := range uint32(5) {
			block.Reset()
			fields := []hpack.HeaderField{{Name: ":method", Value: "GET"}, {Name: ":scheme", Value: "http"}, {Name: ":path", Value: "/"}}
			for range 400 { // too much, so that net/http answers and no handler sees it
				fields = append(fields, hpack.HeaderField{Name: "cookie", Value: strings.Repeat("a", 3500)})
			}
			for _, field := range fields {
				testkit.Check(t, encoder.WriteField(field))
			}
			testkit.Check(t, frames.WriteHeaders(http2.HeadersFrameParam{StreamID: 2*stream + 1, BlockFragment: block.Bytes(), EndHeaders: true, EndStream: true}))
		}
		conn := r.dial("h2")
		go func() { _, _ = io.Copy(io.Discard, conn) }()
		_, _ = conn.Write(sent.Bytes()) // it may be cut
		if r.open() != 0 {
			t.Errorf("%d bytes hold 5 MiB", sent.Len())
		}
	})
}

func TestTLSHandshakesCount(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, serverTLS)
		r.headers.limit = 100 << 10
		record := append([]byte{22, 3, 1, 0x40, 0}, make([]byte, 0x4000)...)
		hello := bytes.Repeat(record, 3)
		copy(hello[5:], []byte{1, 0, 0xff, 0xff}) // which is longer than what follows
		for range small.Unauthenticated {
			_, _ = r.socket().Write(hello) // it may be cut
		}
		if got := r.open(); got != 3 {
			t.Errorf("%d connections are open", got)
		}
	})
}

func TestCloseDoesNotWaitForClients(t *testing.T) {
	eachTransport(t, func(t *testing.T, r *rig) {
		for range small.Unauthenticated {
			r.dial("http/1.1") // and never read
		}
		synctest.Wait()
		began := time.Now()
		r.server.Close()
		if waited := time.Since(began); waited > 0 {
			t.Errorf("it waited %s", waited)
		}
	})
}
