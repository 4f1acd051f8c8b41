//go:build linux

package serve

import (
	"context"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	sdk "github.com/aws/aws-sdk-go-v2/service/lambdamicrovms"
	"github.com/aws/aws-sdk-go-v2/service/lambdamicrovms/types"

	"github.com/sandpit/sandpit/client"
	"github.com/sandpit/sandpit/internal/serve/backup"
	"github.com/sandpit/sandpit/internal/testkit"
	"github.com/sandpit/sandpit/internal/testkit/harness"
)

// echoKeyHost returns the environment in which a server finds, at https://example.com, a host that echoes X-Key.
func echoKeyHost(t *testing.T) []string {
	host := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, "key of ", len(r.Header.Get("X-Key"))) }))
	t.Cleanup(host.Close)
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		far := testkit.Must(net.Dial("tcp", host.Listener.Addr().String()))(t)
		defer far.Close()
		near, _, _ := http.NewResponseController(w).Hijack()
		defer near.Close()
		fmt.Fprint(near, "HTTP/1.1 200 OK\r\n\r\n")
		go func() { _, _ = io.Copy(far, near) }()
		_, _ = io.Copy(near, far)
	}))
	t.Cleanup(proxy.Close)
	roots := filepath.Join(t.TempDir(), "roots.pem")
	testkit.Check(t, os.WriteFile(roots, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: host.Certificate().Raw}), 0o600))
	return []string{"HTTPS_PROXY=" + proxy.URL, "SSL_CERT_FILE=" + roots}
}

// churn launches, suspends, forks, resumes, saves and terminates until ctx ends.
func (s *site) churn(ctx context.Context, c *client.Client, began func()) {
	defer began()
	for ctx.Err() == nil {
		vm, err := c.Launch(s.ctx, client.Launch{Image: "shop-app-dev"})
		if err != nil {
			s.t.Error(err)
			return
		}
		began()
		var forks []*client.MicroVM
		for _, step := range []func(context.Context) error{
			vm.Suspend,
			func(ctx context.Context) (err error) { forks, err = vm.Fork(ctx, client.Fork{Count: 1}); return err },
			vm.Resume,
			func(ctx context.Context) error { _, err := vm.Save(ctx, "saved"); return err },
			vm.Terminate,
			func(ctx context.Context) error { return forks[0].Terminate(ctx) },
		} {
			if err := step(s.ctx); err != nil {
				s.t.Errorf("during the backup: %v", err)
				return
			}
		}
	}
}

func TestABusyServerIsRestoredElsewhere(t *testing.T) {
	s := newSite(t, sandbox("app", "egress: { secrets: [{ host: example.com, header: X-Key, value: swordfish }] }"))
	s.operator.Env = echoKeyHost(t)
	s.serve()
	s.exit(0, "deploy")
	connect := func() *client.Client { return testkit.Must(client.New(s.settings(s.admin), s.endpoint))(t) }
	get := func(vm *client.MicroVM, path string) string { return testkit.Must(harness.Get(s.ctx, vm, path))(t) }
	c := connect()
	launch := func() *client.MicroVM {
		vm := testkit.Must(c.Launch(s.ctx, client.Launch{Image: "shop-app-dev"}))(t)
		testkit.Check(t, vm.WriteFile(s.ctx, "/work", strings.NewReader(vm.ID), 0o600))
		get(vm, "/count")
		return vm
	}
	running, suspended := launch(), launch()
	testkit.Check(t, suspended.Suspend(s.ctx))
	token := testkit.Must(s.api(s.admin).CreateMicrovmAuthToken(s.ctx, &sdk.CreateMicrovmAuthTokenInput{
		MicrovmIdentifier: &running.ID, ExpirationInMinutes: new(int32(30)), AllowedPorts: []types.PortSpecification{&types.PortSpecificationMemberPort{Value: 8080}},
	}))(t).AuthToken
	host := *testkit.Must(s.api(s.admin).GetMicrovm(s.ctx, &sdk.GetMicrovmInput{MicrovmIdentifier: &running.ID}))(t).Endpoint

	busy, calm := context.WithCancel(s.ctx)
	began := make(chan struct{})
	var work sync.WaitGroup
	work.Go(func() { s.churn(busy, c, sync.OnceFunc(func() { close(began) })) })
	<-began
	archive := filepath.Join(t.TempDir(), "sandpit.tar")
	backingUp := s.start(s.operator, "backup", archive, "--json")
	err := backingUp.Wait()
	calm()
	work.Wait()
	testkit.Check(t, err)
	var summary backup.Summary
	testkit.Check(t, json.Unmarshal([]byte(backingUp.Stdout.String()), &summary))
	testkit.Contains(t, get(running, "/count"), "2")

	const tokensKey = "serve/gvisor/tokens.key"
	if key := testkit.Must(exec.Command("tar", "-xOf", archive, tokensKey).Output())(t); string(key) != string(testkit.Must(os.ReadFile(filepath.Join(s.operator.Home, tokensKey)))(t)) {
		t.Error("tar gives another key")
	}
	refusal, _ := s.operator.Command(s.ctx, "restore", archive).CombinedOutput()
	testkit.Contains(t, string(refusal), "is running")

	testkit.Check(t, s.server.Interrupt())
	s.server = nil
	testkit.Check(t, os.Rename(s.operator.Home, s.operator.Home+".lost"))
	s.operator.Home += "-elsewhere"
	s.serve() // by mistake
	testkit.Check(t, s.server.Interrupt())
	restoring := s.operator.Command(s.ctx, "restore", "-")
	restoring.Stdin = testkit.Must(os.Open(archive))(t)
	testkit.Contains(t, string(testkit.Must(restoring.Output())(t)), "Restored 1 access key")
	s.serve()
	lacks(t, s.server.Stderr.String(), `"level":"WARN"`)

	c = connect()
	resumed := 0
	for _, item := range testkit.Must(c.List(s.ctx, ""))(t) {
		if item.State == types.MicrovmStateSuspended {
			vm := testkit.Must(c.Find(s.ctx, *item.MicrovmId))(t)
			testkit.Check(t, vm.Resume(s.ctx))
			testkit.Contains(t, get(vm, "/"), "from shop-app-dev")
			resumed++
		}
	}
	if resumed < 2 || resumed != summary.MicroVMs {
		t.Errorf("%d MicroVMs came back suspended from %+v", resumed, summary)
	}
	for _, id := range []string{running.ID, suspended.ID} {
		vm := testkit.Must(c.Find(s.ctx, id))(t)
		file := testkit.Must(vm.OpenFile(s.ctx, "/work"))(t)
		if work, count := string(testkit.Must(io.ReadAll(file))(t)), get(vm, "/count"); work != id || count != "2" {
			t.Errorf("%s has the file %q, and counts %s", id, work, count)
		}
		file.Close()
	}
	request := s.request(http.MethodGet, "/count", "")
	request.Host = host
	for name, value := range token {
		request.Header.Set(name, value)
	}
	testkit.Contains(t, s.send(request), "200  3")
	testkit.Contains(t, get(launch(), "/fetch?url=https://example.com"), "key of 9")
	testkit.Contains(t, s.exit(0, "deploy"), "No changes")
}
