//go:build linux

package e2e

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"io"
	"net/http"
	"path/filepath"
	"strings"
	"testing"

	"github.com/coder/websocket"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	health "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/metadata"
	reflection "google.golang.org/grpc/reflection/grpc_reflection_v1"
	"google.golang.org/grpc/status"

	"github.com/sandpit/sandpit/internal/testkit"
	"github.com/sandpit/sandpit/internal/testkit/fleet"
)

const tokenHeader, portHeader = "X-aws-proxy-auth", "X-aws-proxy-port"

// with returns the app with one more header on each request.
func with(app testkit.App, name, value string) testkit.App {
	app.Header = app.Header.Clone()
	app.Header.Set(name, value)
	return app
}

func TestProtocols(t *testing.T) {
	p := newProject(t, sandboxWith())
	testkit.GoBuild(t, testkit.Module+"/internal/testkit/probe/protocols", filepath.Join(p.Dir, "app", "app"))
	vm := p.dev("--spares", "1").launch("local")
	for name, test := range map[string]func(*testing.T, *project, *microVM){
		"HTTP versions and TLS": testHTTPVersions,
		"bodies pass unchanged": testBodies,
		"streams":               testStreams,
		"gRPC":                  testGRPC,
		"WebSocket":             testWebSocket,
		"forward":               testForward,
	} {
		t.Run(name, func(t *testing.T) {
			vm, p := *vm, *p
			vm.T, p.t = t, t
			test(t, &p, &vm)
		})
	}
}

func testHTTPVersions(t *testing.T, _ *project, vm *microVM) {
	http2 := vm.App
	transport := &http.Transport{Protocols: &http.Protocols{}}
	transport.Protocols.SetUnencryptedHTTP2(true)
	http2.Client = &http.Client{Transport: transport}
	forced := with(vm.App, "X-aws-proxy-force-h2", "true")

	for _, tt := range []struct {
		app  testkit.App
		size int
		want string
	}{
		{http2, 1, "HTTP/1.1 tls=false /a%2Fb?x=1;y 1"},
		{with(forced, portHeader, "8082"), 1, "HTTP/2.0 tls=false /a%2Fb?x=1;y 1"},
		{with(vm.App, portHeader, "8443"), 1, "HTTP/2.0 tls=true /a%2Fb?x=1;y 1"},
		{with(vm.App, portHeader, "8444"), 1 << 20, "HTTP/2.0 tls=true /a%2Fb?x=1;y 1048576"},
		{forced, 1, ""}, // the app knows only HTTP/1.1
	} {
		response, got := tt.app.Do(http.MethodPost, "/a%2Fb?x=1;y", strings.Repeat("x", tt.size))
		if got != tt.want || (tt.want == "") != (response.StatusCode == http.StatusBadGateway) {
			t.Errorf("got %s %q, want %q", response.Status, got, tt.want)
		}
	}
}

func testBodies(t *testing.T, _ *project, vm *microVM) {
	plain := vm.App
	plain.Client = &http.Client{
		Transport:     &http.Transport{DisableCompression: true},
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
	response, body := plain.Do(http.MethodGet, "/gzip", "")
	text := testkit.Must(io.ReadAll(testkit.Must(gzip.NewReader(strings.NewReader(body)))(t)))(t)
	if string(text) != "squeezed" || response.Header.Get("Content-Encoding") != "gzip" || response.Header.Get("Content-Type") != "" {
		t.Errorf("got %q with %v", text, response.Header)
	}
	if response, _ := plain.Do(http.MethodGet, "/moved", ""); response.StatusCode != http.StatusFound {
		t.Errorf("a redirect became %s", response.Status)
	}
	odd := testkit.Must(http.NewRequest(http.MethodGet, vm.URL, nil))(t)
	odd.URL.Opaque, odd.Header = "/a%2Fb|c[0]", vm.Header
	response = testkit.Must(http.DefaultClient.Do(odd))(t)
	testkit.Contains(t, string(testkit.Must(io.ReadAll(response.Body))(t)), " /a%2Fb|c[0] ")
	response.Body.Close()
	if response, _ := with(plain, portHeader, "9").Do(http.MethodPost, "/", strings.Repeat("x", 70000)); !response.Close {
		t.Errorf("after a body that was not read, %s leaves the connection open", response.Status)
	}
	for range 5 {
		if response, _ := plain.Do(http.MethodPost, "/refuse", strings.Repeat("x", 20<<20)); response.StatusCode != http.StatusRequestEntityTooLarge {
			t.Errorf("an early refusal became %s", response.Status)
		}
	}
}

// testStreams would hang on an endpoint that held a body back.
func testStreams(t *testing.T, p *project, vm *microVM) {
	open := func(method, path string, body io.Reader) *bufio.Reader {
		request := testkit.Must(http.NewRequestWithContext(p.ctx, method, vm.URL+path, body))(t)
		request.Header = vm.Header.Clone()
		response := testkit.Must(http.DefaultClient.Do(request))(t)
		t.Cleanup(func() { response.Body.Close() })
		return bufio.NewReader(response.Body)
	}
	events := open(http.MethodGet, "/events", nil)
	testkit.Contains(t, testkit.Must(events.ReadString('\n'))(t), "data: first")
	vm.Must(http.MethodGet, "/release", "")
	testkit.Contains(t, string(testkit.Must(io.ReadAll(events))(t)), "data: second")

	upload, sender := io.Pipe()
	defer sender.Close()
	echoes := open(http.MethodPost, "/duplex", io.MultiReader(strings.NewReader("ping\n"), upload))
	testkit.Contains(t, testkit.Must(echoes.ReadString('\n'))(t), "ping")
	testkit.Must(io.WriteString(sender, "pong\n"))(t)
	testkit.Contains(t, testkit.Must(echoes.ReadString('\n'))(t), "pong")
}

func testGRPC(t *testing.T, p *project, vm *microVM) {
	conn := testkit.Must(grpc.NewClient(strings.TrimPrefix(vm.URL, "http://"), grpc.WithTransportCredentials(insecure.NewCredentials())))(t)
	defer conn.Close()
	ctx := metadata.AppendToOutgoingContext(p.ctx, tokenHeader, vm.Header.Get(tokenHeader), portHeader, "50051")

	if reply := testkit.Must(health.NewHealthClient(conn).Check(ctx, &health.HealthCheckRequest{}))(t); reply.Status != health.HealthCheckResponse_SERVING {
		t.Errorf("the unary call gave %v", reply)
	}
	if _, err := health.NewHealthClient(conn).Check(ctx, &health.HealthCheckRequest{Service: "absent"}); status.Code(err) != codes.NotFound {
		t.Errorf("an error became %v", err)
	}
	stream := testkit.Must(reflection.NewServerReflectionClient(conn).ServerReflectionInfo(ctx))(t)
	for range 2 {
		testkit.Check(t, stream.Send(&reflection.ServerReflectionRequest{MessageRequest: &reflection.ServerReflectionRequest_ListServices{}}))
		testkit.Contains(t, testkit.Must(stream.Recv())(t).String(), "grpc.health.v1.Health")
	}
	testkit.Check(t, stream.CloseSend())
	if _, err := stream.Recv(); err != io.EOF {
		t.Errorf("the stream ended with %v", err)
	}
}

// converse returns the subprotocol that was agreed and the app's greeting, once a binary frame has come back whole.
func converse(t *testing.T, p *project, url string, options websocket.DialOptions) string {
	t.Helper()
	conn, response, err := websocket.Dial(p.ctx, url+"/socket", &options)
	if err != nil && response != nil {
		return response.Status
	}
	testkit.Check(t, err)
	defer func() { _ = conn.CloseNow() }()
	_, greeting, err := conn.Read(p.ctx)
	testkit.Check(t, err)
	testkit.Check(t, conn.Write(p.ctx, websocket.MessageBinary, []byte{0, 255}))
	if kind, echo, err := conn.Read(p.ctx); kind != websocket.MessageBinary || !bytes.Equal(echo, []byte{0, 255}) {
		t.Errorf("the echo was %v %v, %v", kind, echo, err)
	}
	return conn.Subprotocol() + "; " + string(greeting)
}

func testWebSocket(t *testing.T, p *project, vm *microVM) {
	const ours = "lambda-microvms"
	token := ours + ".authentication." + vm.Header.Get(tokenHeader)
	for want, options := range map[string]websocket.DialOptions{
		"; offered: ":                {HTTPHeader: vm.Header},
		ours + "; offered: ":         {Subprotocols: []string{token, ours, ours + ".port.8080"}},
		"chat; offered: other, chat": {Subprotocols: []string{"other", ours, "chat", token}},
		"403 Forbidden":              {Subprotocols: []string{ours}},
		"400 Bad Request":            {Subprotocols: []string{token}},
		"502 Bad Gateway":            {Subprotocols: []string{ours, token, ours + ".port.81"}},
	} {
		if got := converse(t, p, vm.URL, options); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func testForward(t *testing.T, p *project, vm *microVM) {
	args := []string{"forward", vm.short, "8080"}
	if fleet.StandsIn() {
		args = append(args, "--endpoint", vm.server.endpoint)
	}
	forward := p.start(args...)
	testkit.Check(t, forward.Await(p.ctx, "Forwarding", 1))
	testkit.Eventually(t, "it prints its URL", func() bool { return forward.Stdout.String() == "http://127.0.0.1:8080\n" })
	browser := testkit.App{T: t, Client: http.DefaultClient, URL: "http://127.0.0.1:8080", Header: http.Header{}}

	testkit.Contains(t, browser.Must(http.MethodGet, "/moved", ""), "/there")
	if got := converse(t, p, browser.URL, websocket.DialOptions{HTTPHeader: http.Header{"Origin": {browser.URL}}}); got != "; offered: " {
		t.Errorf("its own page's WebSocket got %q", got)
	}
	if response, _ := with(browser, "Origin", "https://elsewhere.example").Do(http.MethodPost, "/", ""); response.StatusCode != http.StatusForbidden {
		t.Errorf("another site got %s", response.Status)
	}
	testkit.Check(t, forward.Interrupt())
}
