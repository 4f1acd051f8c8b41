//go:build linux

package main

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/sandpit/sandpit/internal/testkit"
	"github.com/sandpit/sandpit/internal/testkit/harness"
	"github.com/sandpit/sandpit/internal/testkit/testrun"
)

// timeout guards against a hang, and measures nothing.
const timeout = 4 * time.Minute

// makeTestAWS leaves out the build, which would replace programs that other tests are running.
const makeTestAWS = `make -o build SANDPIT_TEST_PROGRAMS="$PROGRAMS" test-aws`

func TestMain(m *testing.M) { os.Exit(testkit.Isolate(m)) }

// terminal runs command lines in the checkout. They get none of the caller's AWS settings, and every endpoint is on the loopback.
type terminal struct {
	t   *testing.T
	env []string
}

func newTerminal(t *testing.T) terminal {
	const nowhere = "http://127.0.0.1:1"
	env := []string{
		"PATH=" + os.Getenv("PATH"), "HOME=" + t.TempDir(), "TMPDIR=" + t.TempDir(), "PROGRAMS=" + testkit.Programs(t),
		"AWS_EC2_METADATA_DISABLED=true", "AWS_ENDPOINT_URL=" + nowhere, "AWS_ENDPOINT_URL_STS=" + nowhere,
		"GOPROXY=off", "XDG_CONFIG_HOME=" + testkit.Must(os.UserConfigDir())(t),
	}
	for _, name := range []string{"GOCACHE", "GOMODCACHE", "GOFLAGS", "CGO_ENABLED"} {
		value := testkit.Must(exec.Command("go", "env", name).Output())(t)
		env = append(env, name+"="+strings.TrimSpace(string(value)))
	}
	return terminal{t, env}
}

// terminal has its keys and region in a profile, which the Makefile's own keys would override.
func (s *standIn) terminal() terminal {
	term := newTerminal(s.t)
	dir := testkit.WriteTree(s.t, s.t.TempDir(), map[string]string{"config": fmt.Sprintf(
		"[profile trial]\nregion = %s\naws_access_key_id = %s\naws_secret_access_key = %s\n", region, s.key.AccessKeyID, s.key.SecretAccessKey)})
	term.env = append(term.env, "AWS_CONFIG_FILE="+filepath.Join(dir, "config"), "AWS_PROFILE=trial", "SLS_AWS_MONITORING_FREQUENCY=5",
		"AWS_ENDPOINT_URL="+s.url, "AWS_ENDPOINT_URL_STS="+s.url, "AWS_ENDPOINT_URL_LAMBDA_MICROVMS="+s.front.URL)
	return term
}

func (term terminal) start(line string) *harness.Process {
	ctx, cancel := context.WithTimeout(term.t.Context(), timeout)
	term.t.Cleanup(cancel)
	cmd := exec.CommandContext(ctx, "sh", "-c", line)
	cmd.Dir, cmd.Env, cmd.WaitDelay = "../..", term.env, timeout
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	return testrun.Start(term.t, cmd)
}

// pressCtrlC signals the whole process group, as a terminal does.
func (term terminal) pressCtrlC(process *harness.Process) {
	testkit.Check(term.t, syscall.Kill(-process.Cmd.Process.Pid, syscall.SIGINT))
}

// succeeds returns stdout and stderr, as fails does.
func (term terminal) succeeds(line string) string {
	term.t.Helper()
	return term.wait(term.start(line), true)
}

func (term terminal) fails(line string) string {
	term.t.Helper()
	return term.wait(term.start(line), false)
}

func (term terminal) wait(process *harness.Process, wantSuccess bool) string {
	term.t.Helper()
	if err := process.Wait(); (err == nil) != wantSuccess {
		term.t.Fatalf("%s: %v", process.Cmd, process.Cmd.ProcessState)
	}
	return process.Stdout.String() + process.Stderr.String()
}

// find returns the pattern's group, in its first match.
func find(t *testing.T, pattern, text string) string {
	t.Helper()
	match := regexp.MustCompile(pattern).FindStringSubmatch(text)
	if match == nil {
		t.Fatalf("nothing matches %s in:\n%s", pattern, text)
	}
	return match[1]
}
