//go:build linux

package agents

import (
	"bufio"
	"errors"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"

	"github.com/aws/aws-sdk-go-v2/service/lambdamicrovms"
	"github.com/coder/websocket"

	"github.com/sandpit/sandpit/client"
	"github.com/sandpit/sandpit/internal/api/wire"
	"github.com/sandpit/sandpit/internal/aws/arn"
	"github.com/sandpit/sandpit/internal/testkit"
	"github.com/sandpit/sandpit/internal/testkit/fleet"
	"github.com/sandpit/sandpit/internal/testkit/harness"
	"github.com/sandpit/sandpit/internal/testkit/testrun"
	"github.com/sandpit/sandpit/internal/util/relay"
)

// newSite is a project whose app has a web page on 8080, and on 7000 a server that greets and then counts what it is sent.
func newSite(t *testing.T) *project {
	p := &project{}
	p.Project, p.ctx = testrun.NewProject(t, testkit.Module+"/internal/testkit/probe/site", "service: shop\nprovider: { name: aws }\nsandboxes:\n  app: { artifact: ./app }\n")
	return p
}

func TestPortsUnderDev(t *testing.T) {
	t.Parallel()
	s := newSite(t).dev(t)
	t.Run("dial", func(t *testing.T) { s.testDial(t, s.launch(t, theApp)) })
	t.Run("forward", s.testForward)
	t.Run("previews", s.testPreviews)
	t.Run("closed connectors", s.testClosedConnectors)

	if fleet.StandsIn() { // TestPortsUnderServe restarts that
		return
	}
	link := testkit.Must(testkit.Must(s.client.Launch(s.ctx, client.Launch{Sandbox: "app", Name: "kept"}))(t).CreatePreview(s.ctx, 8080, 0))(t)
	testkit.Check(t, s.process.Interrupt())
	s.dev(t, "--port", strings.TrimPrefix(s.endpoint, "http://127.0.0.1:"))
	answers(t, link.URL, works)
}

func is(t *testing.T, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Errorf("got the error %v, want %v", err, want)
	}
}

// greeted waits for the server to speak first.
func greeted(t *testing.T, conn net.Conn) net.Conn {
	t.Helper()
	t.Cleanup(func() { conn.Close() })
	equal(t, "the greeting", testkit.Must(bufio.NewReader(conn).ReadString('\n'))(t), "hello\n")
	return conn
}

func countsAfterAHalfClose(t *testing.T, conn net.Conn) {
	t.Helper()
	testkit.Must(conn.Write(make([]byte, 3_000_000)))(t)
	testkit.Check(t, conn.(relay.Conn).CloseWrite())
	equal(t, "the answer", string(testkit.Must(io.ReadAll(conn))(t)), "got 3000000\n")
}

func errorOf[T any](_ T, err error) error { return err }

func (s server) testDial(t *testing.T, vm *client.MicroVM) {
	dial := func() net.Conn { return greeted(t, testkit.Must(vm.Dial(s.ctx, 7000))(t)) }
	countsAfterAHalfClose(t, dial())
	is(t, errorOf(vm.Dial(s.ctx, 7001)), client.ErrPortClosed)

	open := dial()
	s.suspend(t, vm)
	is(t, errorOf(io.ReadAll(open)), client.ErrInterrupted)
	is(t, errorOf(vm.Dial(s.ctx, 7000)), client.ErrNotRunning)
	testkit.Check(t, vm.Resume(s.ctx))

	open = dial()
	s.terminate(t, vm)
	is(t, errorOf(io.ReadAll(open)), client.ErrTerminated)
	is(t, errorOf(vm.Dial(s.ctx, 7000)), client.ErrTerminated)
}

func (s server) testForward(t *testing.T) {
	vm := s.launch(t, theApp)
	forward := func(args ...string) (_ *harness.Process, address string) {
		process := s.start(t, append([]string{"forward", vm.ID}, args...)...)
		testkit.Eventually(t, "it prints its address", func() bool { return strings.HasSuffix(process.Stdout.String(), "\n") })
		return process, strings.TrimPrefix(strings.TrimSpace(process.Stdout.String()), "http://")
	}
	connect := func(address string) net.Conn { return testkit.Must(net.Dial("tcp", address))(t) }
	for _, args := range [][]string{{"0:7000"}, {"0:7000", "--tcp"}} {
		_, address := forward(args...)
		countsAfterAHalfClose(t, greeted(t, connect(address)))
	}

	process, address := forward("0:7001")
	failsWith := func(overTCP, overHTTP string) {
		conn := connect(address)
		defer conn.Close()
		testkit.Must(conn.Write([]byte("PING\r\n")))(t)
		testkit.Check(t, process.Await(s.ctx, overTCP, 1))
		response, said := testkit.App{T: t, Client: http.DefaultClient, URL: "http://" + address}.Do(http.MethodGet, "/", "")
		equal(t, "the status", response.StatusCode, http.StatusBadGateway)
		testkit.Contains(t, said, overHTTP)
		testkit.Check(t, process.Await(s.ctx, overHTTP, 1))
	}
	failsWith("Nothing listens on port 7001", "nothing listens on port 7001")
	s.suspend(t, vm)
	failsWith("Resume it first", "sandpit resume")
	s.terminate(t, vm)
	failsWith(wire.Terminated, "has terminated")
}

func (s server) testClosedConnectors(t *testing.T) {
	vm := testkit.Must(s.client.Run(s.ctx, &lambdamicrovms.RunMicrovmInput{
		ImageIdentifier: new("app"), IngressNetworkConnectors: []string{arn.ManagedConnector("us-east-1", arn.ShellIngress)},
	}))(t)
	defer vm.Close()
	for _, err := range []error{errorOf(vm.Dial(s.ctx, 7000)), errorOf(vm.CreatePreview(s.ctx, 8080, 0))} {
		if err == nil || !strings.Contains(err.Error(), "IngressDeniedException") {
			t.Errorf("got %v", err)
		}
	}
}

// callPortRoutes is testOpenAPI's part for the ports of a MicroVM.
func (s server) callPortRoutes(c *contract) {
	created := c.call("CreatePreview", "", `{"port": 8080, "durationSeconds": 60}`)
	c.call("ListPreviews", "", "")
	c.values["preview"], c.values["port"] = decode[wire.Preview](c.T, created).ID, "8080"
	c.call("RevokePreview", "", "")
	c.callAs("", http.StatusNotFound, "RevokePreview", "", "")

	c.callAs("", http.StatusBadRequest, "ConnectPort", "", "")
	o := c.operations["ConnectPort"]
	path := strings.NewReplacer("{microvm}", c.values["microvm"], "{port}", c.values["port"]).Replace(o.path)
	socket, _, err := websocket.Dial(s.ctx, c.endpoint+wire.Prefix+path, nil)
	testkit.Check(c.T, err)
	o.called = socket.CloseNow() == nil
}
