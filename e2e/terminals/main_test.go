//go:build linux

// Package terminals tests pseudo-terminals in real gvisor guests: against the host's Linux, and through shell and exec.
package terminals

import (
	"context"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/sandpit/sandpit/client"
	"github.com/sandpit/sandpit/internal/build"
	"github.com/sandpit/sandpit/internal/testkit"
	"github.com/sandpit/sandpit/internal/testkit/harness"
	"github.com/sandpit/sandpit/internal/testkit/testrun"
)

const (
	service    = "service: shop\nprovider: { name: aws }\nsandboxes:\n  box: { artifact: ./app }\n"
	dockerfile = "FROM scratch\nCOPY app /scenarios\nCOPY sh /bin/sh\nCMD [\"sh\", \"-c\", \"sleep 3600\"]\n"
)

// timeout guards against a hang, and measures nothing.
const timeout = time.Minute

func TestMain(m *testing.M) {
	build.Init()
	os.Exit(testkit.Isolate(m))
}

// rig is a `sandpit dev` whose one sandbox has a shell and the scenarios.
type rig struct {
	ctx     context.Context
	project harness.Project
	client  *client.Client
}

func TestTerminals(t *testing.T) {
	var r rig
	shell := testkit.Busybox(t)
	r.project, r.ctx = testrun.NewProject(t, testkit.Module+"/e2e/terminals/scenarios", service)
	testkit.WriteTree(t, r.project.Dir, map[string]string{"app/Dockerfile": dockerfile})
	testkit.Check(t, os.WriteFile(filepath.Join(r.project.Dir, "app", "sh"), shell, 0o755))
	dev := testrun.Start(t, r.project.Command(r.ctx, "dev", "--port", "0", "--spares", "0"))
	r.client = testkit.Must(client.NewLocal(testkit.Must(dev.AwaitReady(r.ctx))(t)))(t)

	t.Run("as on Linux", r.testAsOnLinux)
	t.Run("through a fork and a suspend", r.testSnapshots)
	t.Run("exec", r.testExec)
	t.Run("shell", r.testShell)
}

func (r rig) launch(t *testing.T) *client.MicroVM {
	vm := testkit.Must(r.client.Launch(r.ctx, client.Launch{Sandbox: "box", Shell: true}))(t)
	t.Cleanup(func() { vm.Close() })
	return vm
}
