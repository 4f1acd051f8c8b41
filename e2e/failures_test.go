//go:build linux

package e2e

import (
	"net/http"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/aws/aws-sdk-go-v2/service/lambdamicrovms/types"

	"github.com/sandpit/sandpit/internal/testkit"
	"github.com/sandpit/sandpit/internal/testkit/harness"
)

func TestFailedStartIsExplained(t *testing.T) {
	tests := []struct {
		name, config, dockerfile string
		want                     []string
	}{
		{
			name:   "configuration",
			config: sandboxWith("minimumMemory: 3000", "hoks: {}"),
			want:   []string{"2 mistakes", "serverless.yml:4: sandboxes.app.minimumMemory", `serverless.yml:5: sandboxes.app.hoks`, `"hooks"`},
		},
		{
			name: "build step", config: sandboxWith(),
			dockerfile: "FROM scratch\nCOPY app /app\nENV CRASH=no-such-package\nRUN [\"/app\"]\nCMD [\"/app\"]\n",
			want:       []string{"Dockerfile line 4", "code 3", "no-such-package"},
		},
		{
			name: "missing base", config: sandboxWith(),
			dockerfile: "FROM 127.0.0.1:1/absent:1\nCMD [\"/app\"]\n",
			want:       []string{"127.0.0.1:1/absent:1"},
		},
		{
			name: "missing command", config: sandboxWith(),
			dockerfile: "FROM scratch\nCOPY app /app\nCMD [\"/server\"]\n",
			want:       []string{"no file /server", "CMD"},
		},
		{
			name:   "exit before ready",
			config: sandboxWith("environment: { CRASH: cannot find module }", "hooks: { ready: true }"),
			want:   []string{"exited with code 3 before it was ready", "last output:\n  probe starting\n  cannot find module\n", "keep running"},
		},
		{
			name:   "a script's program is for another processor",
			config: sandboxWith("environment: { CRASH: 'exec ./server: Exec format error' }", "hooks: { ready: true }"),
			want:   []string{"exited with code 3", "does not emulate other processors"},
		},
		{
			name:   "wrong hook port",
			config: sandboxWith("environment: { HOOK_PORT: 9001 }", "hooks: { ready: { timeout: 2 } }"),
			want:   []string{"Ready hook invocation timed out after PT2S", "hook port, 9000; the app listens on 8080, 9001", "hooks.port"},
		},
		{
			name:   "ready never answers",
			config: sandboxWith("environment: { HOOK_READY: hang }", "hooks: { port: 8080, ready: { timeout: 2 } }"),
			want:   []string{"timed out after PT2S", "last output:", "hook ready", "raise hooks.ready.timeout"},
		},
		{
			name:   "validate fails",
			config: sandboxWith("environment: { HOOK_VALIDATE: 500 }", "hooks: { port: 8080, validate: { timeout: 30 } }"),
			want:   []string{"Validate hook check failed: the application returned a server error (HTTP 5xx) response", "answered 500"},
		},
		{
			name:   "artifact in S3",
			config: "sandboxes:\n  app: { artifact: 's3://bucket/app.zip' }\n",
			want:   []string{"cannot run locally", "directory with a Dockerfile"},
		},
	}
	for _, tt := range tests {
		t.Run(tt.name, func(t *testing.T) {
			p := newProject(t, tt.config)
			if tt.dockerfile != "" {
				p.write("app/Dockerfile", tt.dockerfile)
			}
			_, message, _ := strings.Cut(p.fail("dev", "--port", "0"), "Error: ")
			testkit.Contains(t, message, tt.want...)
		})
	}
}

func TestAnAppForAnotherProcessorIsNamed(t *testing.T) {
	p := newProject(t, sandboxWith())
	foreign, platform := testkit.ForeignProgram()
	p.write("app/server", foreign)
	p.write("app/Dockerfile", "FROM scratch\nCOPY --chmod=755 server /server\nCMD [\"/server\"]\n")
	testkit.Contains(t, p.fail("dev", "--port", "0"), "/server is for another processor: it is built for "+platform)
}

func TestFailedHookEndsTheMicroVM(t *testing.T) {
	const checkLogs = " Please check your hook endpoint and application logs for more details."
	p := newProject(t, `sandboxes:
  slow:    { artifact: ./app, environment: { HOOK_RUN: hang }, hooks: { port: 8080, run: true } }
  clinging: { artifact: ./app, environment: { HOOK_SUSPEND: 500 }, hooks: { port: 8080, suspend: { timeout: 30 } } }
`)
	dev := p.dev("--spares", "1")

	slow := dev.launch("slow")
	if response, _ := slow.Do(http.MethodGet, "/state", ""); response.StatusCode == http.StatusOK {
		t.Error("a request got past a run hook that failed")
	}
	if reason := slow.endReason(); reason != "Run lifecycle hook timed out."+checkLogs {
		t.Errorf("the reason is %q", reason)
	}
	dev.printed("✕ "+slow.short+" terminated — run hook timed out\n  The app did not answer", 1)
	testkit.Contains(t, p.fail("invoke", "--sandbox", "slow"), "Run lifecycle hook timed out", "hook run {", "raise hooks.run.timeout")

	clinging := dev.launch("clinging")
	clinging.suspend()
	if reason := clinging.endReason(); reason != "Suspend lifecycle hook returned HTTP status 500."+checkLogs {
		t.Errorf("the reason is %q", reason)
	}
	dev.printed("✕ "+clinging.short+" terminated — suspend hook returned HTTP status 500\n", 1)
}

func TestAppExitEndsTheMicroVM(t *testing.T) {
	vm := newProject(t, sandboxWith()).dev().launch("local")
	testkit.Contains(t, vm.Must(http.MethodPost, "/exit?code=7", ""), "goodbye")
	if reason := vm.endReason(); reason != "Container Stopped with Exit Code: 7" {
		t.Errorf("the reason is %q", reason)
	}
}

func TestAppWithoutReadyHook(t *testing.T) {
	dev := newProject(t, `sandboxes:
  slow:   { artifact: ./app, environment: { START_DELAY: 8s } }
  silent: { artifact: ./app, environment: { NO_APP_PORT: 1 } }
`).dev("--spares", "1")
	// Its snapshot came before it listened, so the endpoint waits for it.
	if hooks := dev.launch("slow").State().Hooks; len(hooks) > 0 {
		t.Errorf("it got hooks that it did not ask for: %v", hooks)
	}
	dev.launch("silent").await(types.MicrovmStateRunning)
}

func TestHostThatForbidsUserNamespaces(t *testing.T) {
	p := newProject(t, sandboxWith())
	// The limit is set inside a user namespace made for the purpose, and binds only that.
	cmd := p.command()
	cmd.Path, cmd.Args = "/bin/sh", []string{"sh", "-c", `echo 0 >/proc/sys/user/max_user_namespaces && exec "$0" dev --port 0`, filepath.Join(p.Programs, "sandpit")}
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags:  syscall.CLONE_NEWUSER,
		UidMappings: []syscall.SysProcIDMap{{HostID: syscall.Getuid(), Size: 1}},
		GidMappings: []syscall.SysProcIDMap{{HostID: syscall.Getgid(), Size: 1}},
	}
	process, err := harness.Start(cmd)
	testkit.Check(t, err)
	if _, failed := process.Wait().(*exec.ExitError); !failed {
		t.Error("dev did not fail")
	}
	testkit.Contains(t, process.Stderr.String(), "user namespaces", "user.max_user_namespaces is 0", "sudo sysctl -w")
}
