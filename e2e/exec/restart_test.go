//go:build linux

package exec

import (
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/sandpit/sandpit/client"
	"github.com/sandpit/sandpit/internal/testkit"
	"github.com/sandpit/sandpit/internal/testkit/harness"
)

// newServedRig has a deployed sandbox. Restart replaces the server, and leaves its guests running.
func newServedRig(t *testing.T, flags ...string) (r rig, restart func()) {
	r = newRig(t)
	const address = "127.0.0.1:9177" // the tests have a network of their own
	var server *harness.Process
	start := func(flags ...string) {
		args := append([]string{"serve", "--listen", address, "--no-auth", "--spares", "0", "--accept-no-limits", "--log-format", "json"}, flags...)
		server = testkit.Must(harness.Start(r.project.Command(r.ctx, args...)))(t)
		testkit.Check(t, server.Await(r.ctx, `"msg":"ready"`, 1))
	}
	start(flags...)
	restart = func() {
		testkit.Check(t, server.Interrupt())
		start("--terminate-on-stop")
	}
	t.Cleanup(func() { testkit.Check(t, server.Interrupt()) })
	r.endpoint = "http://" + address
	r.client, r.flags = testkit.Must(client.NewLocal(r.endpoint))(t), []string{"--endpoint", r.endpoint}
	r.sandpit(0, "", "deploy")
	return r, restart
}

func TestFilesAndShellsOutliveTheApp(t *testing.T) {
	r, restart := newServedRig(t)
	vm := testkit.Must(r.client.Launch(r.ctx, client.Launch{Image: image, Shell: true, Env: []string{"MOOD=keen"}, KeepAfterExit: time.Hour}))(t)
	defer vm.Close()
	r.sh(vm, "echo report >result")
	app := testkit.App{T: t, URL: vm.URL().String(), Client: vm.HTTPClient()}
	app.Must(http.MethodPost, "/exit?code=7", "")
	var before client.Description
	testkit.Eventually(t, "the exit shows", func() bool {
		before = testkit.Must(vm.Describe(r.ctx))(t)
		return before.AppExitCode != nil
	})
	testkit.Contains(t, before.Reason, "The app exited with code 7")

	restart()
	r.equal(testkit.Must(vm.Describe(r.ctx))(t).Reason, before.Reason)
	if response, _ := app.Do(http.MethodGet, "/state", ""); response.StatusCode != http.StatusBadGateway {
		t.Errorf("its endpoint answered %s", response.Status)
	}
	r.suspend(vm)
	testkit.Check(t, errors.Join(vm.Resume(r.ctx), vm.Await(r.ctx, client.Running)))
	local := filepath.Join(t.TempDir(), "result")
	testkit.Check(t, vm.Download(r.ctx, "result", local))
	r.equal(string(testkit.Must(os.ReadFile(local))(t)), "report\n")
	r.refuses(1, "its app has exited", "fork", vm.ID)

	screen, _ := r.sandpit(0, "echo $(id -u) $MOOD", "shell", vm.ID, "--user", "1234")
	testkit.Contains(t, screen, "1234 keen")
	r.refuses(1, "stranger", "shell", vm.ID, "--user", "stranger")

	brief := testkit.Must(r.client.Launch(r.ctx, client.Launch{Image: image, KeepAfterExit: time.Second}))(t)
	_, _ = brief.Exec(r.ctx, client.Command{Args: shell("kill -9 -1"), Stdout: io.Discard}) // it may be killed in turn
	testkit.Contains(t, fmt.Sprint(brief.Await(r.ctx, client.Suspended)), "Container Stopped with Exit Code: 137")
}

func TestALaunchsRulesOutlastTheServer(t *testing.T) {
	const allowed, closed = "203.0.113.7", "203.0.113.8"
	for _, ip := range []string{allowed, closed} {
		testkit.AddRemoteAddress(t, ip)
		listener := testkit.Must(net.Listen("tcp", ip+":8000"))(t)
		t.Cleanup(func() { listener.Close() })
		go func() {
			_ = http.Serve(listener, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "got through") }))
		}()
	}
	r, restart := newServedRig(t)
	launch := client.Launch{Image: image, Egress: &client.Egress{Allow: []string{allowed}}}
	running, suspended := testkit.Must(r.client.Launch(r.ctx, launch))(t), testkit.Must(r.client.Launch(r.ctx, launch))(t)
	r.suspend(suspended)
	restart()
	testkit.Check(t, suspended.Resume(r.ctx))
	for _, vm := range []*client.MicroVM{running, suspended} {
		testkit.Contains(t, testkit.Must(harness.Get(r.ctx, vm, "/fetch?url=http://"+allowed+":8000"))(t), "got through")
		_, err := harness.Get(r.ctx, vm, "/fetch?url=http://"+closed+":8000")
		testkit.Contains(t, fmt.Sprint(err), "refused")
	}
}
