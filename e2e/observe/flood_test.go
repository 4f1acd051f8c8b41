//go:build linux

package observe

import (
	"context"
	"database/sql"
	"os"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/lambdamicrovms/types"
	_ "modernc.org/sqlite" // to lock the log store

	"github.com/sandpit/sandpit/client"
	"github.com/sandpit/sandpit/internal/testkit"
	"github.com/sandpit/sandpit/internal/testkit/harness"
	"github.com/sandpit/sandpit/internal/testkit/probe"
	"github.com/sandpit/sandpit/internal/testkit/testrun"
)

func TestAFloodOfBlankLinesHoldsUpNoStop(t *testing.T) {
	t.Parallel()
	// Storing a flood's backlog line by line takes minutes.
	const hang = 30 * time.Second
	shell := testkit.Busybox(t)
	project, ctx := testrun.NewProject(t, probe.Package, "service: shop\nprovider: { name: aws }\nsandboxes:\n  app: { artifact: ./app }\n")
	testkit.WriteTree(t, project.Dir, map[string]string{"app/Dockerfile": harness.ScratchDockerfile + "COPY sh /bin/sh\n"})
	testkit.Check(t, os.WriteFile(filepath.Join(project.Dir, "app", "sh"), shell, 0o755))
	dev := testkit.Must(harness.StartDev(ctx, project.Command(ctx, "dev", "--port", "0")))(t)
	defer func() { _ = dev.Interrupt() }()

	flood := func() *client.MicroVM {
		vm := testkit.Must(dev.Client.Launch(ctx, client.Launch{Sandbox: "app"}))(t)
		testkit.Must(vm.Start(ctx, client.Command{Args: []string{"sh", "-c", "yes '' >/proc/1/fd/1"}}))(t)
		return vm
	}
	reach := func(state types.MicrovmState, call func(context.Context) error, vm *client.MicroVM) {
		t.Helper()
		ctx, cancel := context.WithTimeout(ctx, hang)
		defer cancel()
		testkit.Check(t, call(ctx))
		testkit.Check(t, vm.Await(ctx, state))
	}

	// The init lets its backlog grow to megabytes only once the host has lagged for a while.
	vm := flood()
	testkit.Check(t, dev.Cmd.Process.Signal(syscall.SIGSTOP))
	time.Sleep(2500 * time.Millisecond)
	testkit.Check(t, dev.Cmd.Process.Signal(syscall.SIGCONT))
	reach(types.MicrovmStateTerminated, vm.Terminate, vm)

	// Nor does a log store that takes nothing.
	store := testkit.Must(sql.Open("sqlite", filepath.Join(project.Home, "logs.db")+"?_txlock=immediate&_pragma=busy_timeout(120000)"))(t)
	defer store.Close()
	lock := testkit.Must(store.BeginTx(ctx, nil))(t)
	defer func() { _ = lock.Rollback() }()
	vm = flood()
	reach(types.MicrovmStateSuspended, vm.Suspend, vm)
	reach(types.MicrovmStateTerminated, vm.Terminate, vm)
	testkit.Check(t, dev.Interrupt())
	said := dev.Stderr.String()
	testkit.Contains(t, said[max(len(said)-4096, 0):], "could not be stored before the stop")
}
