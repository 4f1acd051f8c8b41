//go:build linux

package examples

import (
	"strings"
	"testing"

	"github.com/sandpit/sandpit/internal/testkit"
)

func TestInit(t *testing.T) {
	p := newDirectory(t)
	run := func(exitCode int, args ...string) (stderr string) {
		t.Helper()
		process := p.start(append([]string{"init"}, args...)...)
		if err := process.Wait(); process.Cmd.ProcessState.ExitCode() != exitCode {
			t.Errorf("init %s ended with %v, want exit code %d", args, err, exitCode)
		}
		return process.Stderr.String()
	}
	testkit.Contains(t, run(1, "my-app"), `no example named "my-app"`, "minimal", "complete", "self-hosted-webhook")
	testkit.Contains(t, run(0), "the example minimal", "sandpit dev", "sandpit invoke --sandbox app", "sandpit deploy")
	testkit.Contains(t, run(1, "complete"), "already has", "serverless.yml")
	testkit.Contains(t, p.succeed("print", "--path", "sandboxes"), "app:")

	testkit.Contains(t, run(0, "complete", "Ann's shop"), `cd 'Ann'\''s shop'`)
	testkit.Contains(t, p.succeed("print", "--config", "Ann's shop/serverless.yml"), "service: ann-s-shop")

	if advice := run(0, "e2b", "agent"); !strings.Contains(advice, "node chart.mjs") || strings.Contains(advice, "deploy") {
		t.Errorf("the example that AWS cannot run has this advice:\n%s", advice)
	}
}
