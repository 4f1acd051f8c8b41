//go:build linux

// Package exec tests commands and files in real MicroVMs, under dev, under serve, and through the shell as on AWS.
package exec

import (
	"bytes"
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/lambdamicrovms"
	"github.com/aws/aws-sdk-go-v2/service/lambdamicrovms/types"

	"github.com/sandpit/sandpit/client"
	"github.com/sandpit/sandpit/internal/aws/arn"
	"github.com/sandpit/sandpit/internal/build"
	"github.com/sandpit/sandpit/internal/testkit"
	"github.com/sandpit/sandpit/internal/testkit/fleet"
	"github.com/sandpit/sandpit/internal/testkit/harness"
	"github.com/sandpit/sandpit/internal/testkit/probe"
	"github.com/sandpit/sandpit/internal/testkit/testrun"
)

const (
	service    = "service: shop\nprovider: { name: aws }\nsandboxes:\n  box: { artifact: ./app }\n"
	image      = "arn:aws:lambda:us-east-1:000000000000:microvm-image:shop-box-dev"
	dockerfile = "FROM scratch\nCOPY app /app\nCOPY sh /bin/sh\nENV MOOD=calm\nWORKDIR /work\nCMD [\"/app\"]\n"
)

func TestMain(m *testing.M) {
	build.Init()
	fleet.StandIn(onAFleet)
	os.Setenv("PATH", os.Getenv("PATH")+":"+os.Getenv(testkit.ProgramsVariable)) // where the Go package finds its helper
	os.Exit(testkit.Isolate(m))
}

// rig is a server whose one sandbox has a shell.
type rig struct {
	*testing.T
	ctx      context.Context
	project  harness.Project
	endpoint string
	client   *client.Client
	// flags aim a command at the server.
	flags []string
	// overShell says that the server passes for AWS.
	overShell bool
}

func newRig(t *testing.T) rig {
	shell := testkit.Busybox(t)
	project, ctx := testrun.NewProject(t, probe.Package, service)
	testkit.WriteTree(t, project.Dir, map[string]string{"app/Dockerfile": dockerfile})
	testkit.Check(t, os.WriteFile(filepath.Join(project.Dir, "app", "sh"), shell, 0o755))
	return rig{T: t, ctx: ctx, project: project}
}

func (r rig) run(name string, test func(rig)) {
	r.Run(name, func(t *testing.T) {
		r.T = t
		test(r)
	})
}

// awaitServer returns the URL of a `serve` that logs JSON.
func (r rig) awaitServer(server *harness.Process) string {
	testkit.Check(r, server.Await(r.ctx, `"msg":"ready"`, 1))
	return regexp.MustCompile(`"endpoint":"([^"]+)"`).FindStringSubmatch(server.Stderr.String())[1]
}

func (r rig) launch(autoResume bool) *client.MicroVM {
	input := &lambdamicrovms.RunMicrovmInput{ImageIdentifier: aws.String(image), IdlePolicy: &types.IdlePolicy{
		MaxIdleDurationSeconds: aws.Int32(600), SuspendedDurationSeconds: aws.Int32(600), AutoResumeEnabled: &autoResume,
	}}
	if r.overShell {
		input.IngressNetworkConnectors = []string{arn.ManagedConnector("us-east-1", arn.ShellIngress)}
	}
	vm := testkit.Must(r.client.Run(r.ctx, input))(r.T)
	r.Cleanup(func() { testkit.Check(r, vm.Terminate(r.ctx)) })
	return vm
}

func (r rig) suspend(vm *client.MicroVM) {
	testkit.Check(r, vm.Suspend(r.ctx))
	testkit.Check(r, vm.Await(r.ctx, types.MicrovmStateSuspended))
}

func shell(script string) []string { return []string{"sh", "-c", script} }

// sh returns the output of a script that must succeed.
func (r rig) sh(vm *client.MicroVM, script string) string {
	r.Helper()
	var output bytes.Buffer
	result, err := vm.Exec(r.ctx, client.Command{Args: shell(script), Stdout: &output, Stderr: &output})
	if err != nil || result.ExitCode != 0 {
		r.Fatalf("%s: %+v, %v\n%s", script, result, err, &output)
	}
	return output.String()
}

// sandpit runs a command, which must have that exit code.
func (r rig) sandpit(code int, stdin string, args ...string) (stdout, stderr string) {
	r.Helper()
	cmd := r.project.Command(r.ctx, append(append(args[:1:1], r.flags...), args[1:]...)...)
	cmd.Stdin = strings.NewReader(stdin)
	process := testkit.Must(harness.Start(cmd))(r.T)
	if err := process.Wait(); cmd.ProcessState.ExitCode() != code {
		r.Fatalf("sandpit %s ended with %v, want exit code %d\n%s", args, err, code, process.Stderr.String())
	}
	return process.Stdout.String(), process.Stderr.String()
}

// refuses checks a command's exit code and its complaint.
func (r rig) refuses(code int, complaint string, args ...string) {
	r.Helper()
	if _, stderr := r.sandpit(code, "", args...); !strings.Contains(stderr, complaint) {
		r.Errorf("sandpit %s did not say %q, but:\n%s", args, complaint, stderr)
	}
}

func (r rig) equal(got, want string) {
	r.Helper()
	if got != want {
		r.Errorf("got %.300q (%d bytes), want %.300q (%d bytes)", got, len(got), want, len(want))
	}
}

func (r rig) is(err, want error) {
	r.Helper()
	if !errors.Is(err, want) {
		r.Errorf("got the error %v, want %v", err, want)
	}
}

// begin runs a command, whose error ends the output.
func (r rig) begin(ctx context.Context, vm *client.MicroVM, command client.Command) (stdout *io.PipeReader) {
	stdout, writer := io.Pipe()
	r.Cleanup(func() { stdout.Close() })
	command.Stdout = writer
	go func() {
		_, err := vm.Exec(ctx, command)
		writer.CloseWithError(err)
	}()
	return stdout
}

func (r rig) take(from io.Reader, n int) string {
	r.Helper()
	taken := make([]byte, n)
	testkit.Must(io.ReadFull(from, taken))(r.T)
	return string(taken)
}
