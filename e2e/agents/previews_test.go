//go:build linux

package agents

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"io/fs"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/coder/websocket"

	"github.com/sandpit/sandpit/client"
	"github.com/sandpit/sandpit/internal/testkit"
)

// visitor takes every host name for the loopback, and follows no redirect.
var visitor = &http.Client{
	CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	Transport: &http.Transport{DisableKeepAlives: true, DialContext: func(ctx context.Context, network, address string) (net.Conn, error) {
		_, port, _ := net.SplitHostPort(address)
		return new(net.Dialer).DialContext(ctx, network, "127.0.0.1:"+port)
	}},
}

const (
	works    = "200 "
	notFound = "404 PREVIEW_NOT_FOUND"
)

func decode[T any](t *testing.T, text string) (value T) {
	t.Helper()
	testkit.Check(t, json.Unmarshal([]byte(text), &value))
	return value
}

func visit(t *testing.T, link string) testkit.App {
	return testkit.App{T: t, Client: visitor, URL: link, Header: http.Header{}}
}

// answers checks a link's status, and the name of its error.
func answers(t *testing.T, link, want string) {
	t.Helper()
	response, _ := visit(t, link).Do(http.MethodGet, "", "")
	equal(t, "the link's answer", fmt.Sprint(response.StatusCode, " ", response.Header.Get(client.ErrorHeader)), want)
}

// holdOpen opens a WebSocket and an endless reply, and returns a function that waits until both are cut.
func (s server) holdOpen(t *testing.T, link string) (awaitCut func()) {
	socket, _, err := websocket.Dial(s.ctx, link+"socket", &websocket.DialOptions{HTTPClient: visitor})
	testkit.Check(t, err)
	stream := testkit.Must(visitor.Do(testkit.Must(http.NewRequestWithContext(s.ctx, http.MethodGet, link+"stream", nil))(t)))(t)
	return func() {
		t.Helper()
		defer stream.Body.Close()
		_, _, socketErr := socket.Read(s.ctx)
		if _, err := io.ReadAll(stream.Body); err == nil || socketErr == nil || s.ctx.Err() != nil {
			t.Errorf("the reply ended with %v, and the socket with %v", err, socketErr)
		}
	}
}

func (s server) testPreviews(t *testing.T) {
	vm := s.launch(t, client.Launch{Sandbox: "app", Idle: time.Hour})
	link, _ := s.run(t, 0, "preview", vm.ID, "8080")
	brief := testkit.Must(vm.CreatePreview(s.ctx, 8080, 3*time.Second))(t)
	s.holdOpen(t, brief.URL)()
	answers(t, brief.URL, "410 PREVIEW_EXPIRED")

	app := visit(t, link)
	app.Header = http.Header{"X-Aws-Proxy-Port": {"7000"}, "X-Forwarded-Proto": {"gopher"}}
	testkit.Contains(t, app.Must(http.MethodGet, "headers", ""), "Host: "+strings.Trim(strings.TrimPrefix(link, "http:"), "/"), "X-Forwarded-Proto: http\r")
	response, _ := app.Do(http.MethodGet, "login", "")
	equal(t, "the redirect", response.Header.Get("Location"), link+"headers")
	equal(t, "the cookie", response.Header.Get("Set-Cookie"), "session=1; Path=/")
	_, said := app.Do(http.MethodGet, "dashboard/", "")
	equal(t, "the dashboard's path", said, "404 page not found\n")
	id, _, _ := strings.Cut(link, "-")
	_, secret, _ := strings.Cut(brief.URL, "-")
	answers(t, id+"-"+secret, notFound)
	_, said = visit(t, testkit.Must(vm.CreatePreview(s.ctx, 7001, 0))(t).URL).Do(http.MethodGet, "", "")
	testkit.Contains(t, said, "Nothing answered on port 7001")

	listed, _ := s.run(t, 0, "preview", "list", vm.ID, "--json")
	previews := decode[[]client.Preview](t, listed)
	if len(previews) != 2 || previews[0].URL != link {
		t.Fatalf("listed %+v", previews)
	}
	child := testkit.Must(vm.Fork(s.ctx, client.Fork{Suspended: true}))(t)[0]
	defer child.Close()
	equal(t, "the number of a fork's links", len(testkit.Must(child.Previews(s.ctx))(t)), 0)
	is(t, child.RevokePreview(s.ctx, previews[0].ID), client.ErrNoPreview)
	s.suspend(t, vm)
	answers(t, link, works)

	awaitCut := s.holdOpen(t, link)
	s.run(t, 0, "preview", "revoke", vm.ID, link)
	awaitCut()
	answers(t, link, notFound)
	s.terminate(t, vm)
	answers(t, previews[1].URL, notFound)
	is(t, errorOf(vm.CreatePreview(s.ctx, 8080, 0)), client.ErrTerminated)

	sleeper := s.launch(t, theApp)
	s.suspend(t, sleeper)
	answers(t, testkit.Must(sleeper.CreatePreview(s.ctx, 8080, 0))(t).URL, "502 MICROVM_CONNECT_FAILED")
}

func TestPortsUnderServe(t *testing.T) {
	p, address := newSite(t), freeAddress(t)
	p.signAsNewKey(t, "admin")
	s := p.serve(t, address, "--preview-domain", "previews.test")
	s.run(t, 0, "deploy", "--endpoint", s.endpoint)
	app := client.Launch{Service: "shop", Sandbox: "app"}
	s.testDial(t, s.launch(t, app))

	vm := testkit.Must(s.client.Launch(s.ctx, app))(t)
	kept, revoked := testkit.Must(vm.CreatePreview(s.ctx, 8080, 0))(t), testkit.Must(vm.CreatePreview(s.ctx, 8080, 0))(t)
	testkit.Check(t, vm.RevokePreview(s.ctx, revoked.ID))
	p.signAsNewKey(t, "tenant", "--image", "shop-app-dev")
	asTenant := testkit.Must(testkit.Must(client.Connect(s.ctx, s.endpoint))(t).Find(s.ctx, vm.ID))(t)
	tenants := testkit.Must(asTenant.CreatePreview(s.ctx, 8080, 0))(t)

	testkit.Check(t, s.process.Cmd.Process.Kill())
	_ = s.process.Wait() // it was killed
	log := s.process.Stderr.String()
	testkit.Contains(t, log, `"operation":"ConnectPort"`, `"operation":"RevokePreview"`, vm.ID+":8080 "+kept.ID)
	_, secret, _ := strings.Cut(strings.Split(kept.URL, ".")[0], "-")
	equal(t, "whether the log has a link's secret", strings.Contains(log, secret), false)
	testkit.Check(t, filepath.WalkDir(p.Home, func(path string, entry fs.DirEntry, _ error) error {
		if strings.HasPrefix(entry.Name(), "records.db") && strings.Contains(string(testkit.Must(os.ReadFile(path))(t)), secret) {
			t.Errorf("%s has a link's secret", path)
		}
		return nil
	}))

	s = p.serve(t, address, "--preview-domain", "previews.test")
	answers(t, kept.URL, works)
	answers(t, strings.Replace(kept.URL, "previews.test", "vm.test", 1), notFound)
	answers(t, revoked.URL, notFound)

	awaitCut, conn := s.holdOpen(t, tenants.URL), greeted(t, testkit.Must(asTenant.Dial(s.ctx, 7000))(t))
	s.run(t, 0, "keys", "revoke", "tenant")
	answers(t, tenants.URL, notFound)
	awaitCut()
	testkit.Contains(t, fmt.Sprint(errorOf(io.ReadAll(conn))), "key was revoked")
	if listed := testkit.Must(vm.Previews(s.ctx))(t); len(listed) != 1 || listed[0] != kept {
		t.Errorf("listed %+v", listed)
	}
}
