//go:build linux

package e2e

import (
	"encoding/json"
	"io"
	"strings"
	"testing"

	"github.com/aws/aws-sdk-go-v2/aws"
	sdk "github.com/aws/aws-sdk-go-v2/service/lambdamicrovms"
	"github.com/aws/aws-sdk-go-v2/service/lambdamicrovms/types"
	"github.com/coder/websocket"
	"github.com/creack/pty"

	"github.com/sandpit/sandpit/internal/testkit"
	"github.com/sandpit/sandpit/internal/testkit/harness"
)

func TestMicroVMCommands(t *testing.T) {
	t.Run("dev", func(t *testing.T) {
		p := newProject(t, sandboxWith())
		p.dev("--spares", "1")
		microVMCommands(t, p, []string{"--sandbox", "app"})
	})
	t.Run("serve", func(t *testing.T) {
		p := newProject(t, sandboxWith())
		uri := p.newBucket().putProbe(nil)
		s := p.serve()
		s.createImage(imageInput("shop-app-dev", uri))
		microVMCommands(t, p, []string{"--image", "shop-app-dev"}, "--endpoint", s.endpoint)
		testkit.Contains(t, p.succeed("invoke", "--sandbox", "app", "-p", "/state", "--endpoint", s.endpoint), `.vm.test"`)
	})
}

func microVMCommands(t *testing.T, p *project, what []string, target ...string) {
	sandpit := func(args ...string) string { return p.succeed(append(args, target...)...) }
	states := func(flags ...string) (listed string) {
		var rows []struct{ State string }
		testkit.Check(t, json.Unmarshal([]byte(sandpit(append([]string{"ps", "--json"}, flags...)...)), &rows))
		for _, row := range rows {
			listed += row.State + " "
		}
		return listed
	}
	older := strings.TrimSuffix(sandpit(append([]string{"run"}, what...)...), "\n")
	newer := strings.TrimSuffix(sandpit(append([]string{"run", "--idle", "5m"}, what...)...), "\n")

	sandpit("suspend", strings.TrimPrefix(older, "microvm-")[:8])
	if got := states(); got != "RUNNING SUSPENDED " {
		t.Errorf("after suspend: %s", got)
	}
	sandpit("resume", older)
	sandpit("terminate", newer)
	if live, all := states(), states("--all"); live != "RUNNING " || all != "TERMINATED RUNNING " {
		t.Errorf("after resume and terminate: %s; in all: %s", live, all)
	}
	testkit.Contains(t, strings.Join(strings.Fields(sandpit("ps")), " "), "ID STATE IMAGE VERSION AGE NAME OWNER PARENT DEADLINE "+older+" RUNNING shop-app-dev 1.0")
	testkit.Contains(t, p.fail(append([]string{"resume", newer, "0123abcd"}, target...)...), "has been terminated", "not found: microvm-0123abcd")
	testkit.Contains(t, p.fail(append([]string{"shell", older}, target...)...), "neither /bin/bash nor /bin/sh")
}

func TestSuspendThatTrafficUndoes(t *testing.T) {
	p := newProject(t, allHooks)
	dev := p.dev("--spares", "1")
	vm := dev.launchWith(&sdk.RunMicrovmInput{ImageIdentifier: aws.String("local"), IdlePolicy: &types.IdlePolicy{
		MaxIdleDurationSeconds: aws.Int32(60), SuspendedDurationSeconds: aws.Int32(60), AutoResumeEnabled: aws.Bool(true),
	}})
	suspend := p.start("suspend", *vm.id)
	// Either outcome is right, as long as it does not wait on.
	testkit.Eventually(t, "suspend has answered", func() bool {
		testkit.Check(t, vm.randomTraffic())
		return strings.Contains(suspend.Stderr.String(), "is SUSPENDED") || strings.Contains(suspend.Stderr.String(), "is RUNNING again")
	})
}

func TestShell(t *testing.T) {
	p := newProject(t, sandboxWith())
	uri := p.newBucket().putProbe(map[string]string{"bin/sh": string(testkit.Busybox(t))})
	s := p.serve()
	image := s.createImage(imageInput("shop", uri))
	vm := s.launchWith(&sdk.RunMicrovmInput{ImageIdentifier: &image, IngressNetworkConnectors: []string{managedConnector("SHELL_INGRESS")}})

	t.Run("protocol", func(t *testing.T) {
		issued := testkit.Must(s.api.CreateMicrovmShellAuthToken(s.ctx, &sdk.CreateMicrovmShellAuthTokenInput{MicrovmIdentifier: vm.id, ExpirationInMinutes: aws.Int32(5)}))(t)
		conn, _, err := websocket.Dial(s.ctx, vm.URL+"/shell", &websocket.DialOptions{
			HTTPClient: s.endpoints, Subprotocols: []string{"lambda-microvms", "lambda-microvms.authentication." + issued.AuthToken[tokenHeader]},
		})
		testkit.Check(t, err)
		for _, text := range []string{`{"type":"resize","cols":120,"rows":40}`, "stty size; exit 7\n"} {
			testkit.Check(t, conn.Write(s.ctx, websocket.MessageText, []byte(text)))
		}
		var heard, message []byte
		for err == nil {
			_, message, err = conn.Read(s.ctx)
			heard = append(heard, message...)
		}
		testkit.Contains(t, string(heard)+err.Error(), `{"type":"session_init","session_id":"`, "40 120\r\n", `StatusNormalClosure and reason = "shell exited"`)

		plain, _ := with(vm.App, tokenHeader, issued.AuthToken[tokenHeader]).Do("GET", "/shell", "")
		if app, _ := vm.Do("GET", "/state", ""); plain.StatusCode != 502 || app.StatusCode != 403 {
			t.Errorf("plain HTTP got %s with the shell's token, and %s with another", plain.Status, app.Status)
		}
	})

	t.Run("terminal", func(t *testing.T) {
		cmd := p.command("shell", *vm.id, "--endpoint", s.endpoint)
		terminal := testkit.Must(pty.StartWithSize(cmd, &pty.Winsize{Cols: 100, Rows: 30}))(t)
		defer terminal.Close()
		screen := testkit.Watch(t, terminal)
		screen.Await("λ $ ")
		testkit.Must(io.WriteString(terminal, "stty size; sh -c 'echo $((6*7)); exec sleep 3600'\r"))(t)
		screen.Await("30 100\r\n42\r\n")
		testkit.Must(io.WriteString(terminal, "\x03"))(t)
		screen.Await("^C")
		testkit.Check(t, pty.Setsize(terminal, &pty.Winsize{Cols: 90, Rows: 20}))
		testkit.Must(io.WriteString(terminal, "until stty size | grep '20 90'; do sleep 0.1; done; exit\r"))(t)
		testkit.Check(t, cmd.Wait())
	})

	t.Run("script", func(t *testing.T) {
		cmd := p.command("shell", *vm.id, "--endpoint", s.endpoint)
		cmd.Stdin = strings.NewReader("echo $((8*9))")
		script := testkit.Must(harness.Start(cmd))(t)
		testkit.Check(t, script.Wait())
		testkit.Contains(t, script.Stdout.String(), "72\r\n")
	})
}
