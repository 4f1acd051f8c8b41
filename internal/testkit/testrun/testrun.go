//go:build linux

// Package testrun ties package harness's projects and processes to the life of a test. It is separate from testkit to avoid
// an import cycle: harness imports packages whose tests use testkit.
package testrun

import (
	"context"
	"os/exec"
	"testing"
	"time"

	"github.com/sandpit/sandpit/internal/testkit"
	"github.com/sandpit/sandpit/internal/testkit/harness"
)

// NewProject is [harness.NewScratchProject] for a test that runs guests. The
// context guards against a hang, and lasts through the cleanups that are added later.
func NewProject(t testing.TB, app, config string) (harness.Project, context.Context) {
	t.Helper()
	testkit.NeedGuests(t)
	project := testkit.Must(harness.NewScratchProject(testkit.Programs(t), app, config))(t)
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Minute)
	t.Cleanup(func() {
		cancel()
		testkit.Check(t, project.Remove())
	})
	return project, ctx
}

// Start starts a process that is interrupted when the test ends. A test that has failed shows its stderr.
func Start(t testing.TB, cmd *exec.Cmd) *harness.Process {
	t.Helper()
	process := testkit.Must(harness.Start(cmd))(t)
	t.Cleanup(func() {
		_ = process.Interrupt() // a test that cares how it ends has looked
		if t.Failed() {
			t.Logf("%s:\n%s", cmd, process.Stderr.String())
		}
	})
	return process
}
