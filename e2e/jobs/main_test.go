//go:build linux

// Package jobs tests `sandpit run` with real guests: in an engine of its own, under dev and on a server.
package jobs

import (
	"archive/tar"
	"bytes"
	"context"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-containerregistry/pkg/v1/static"
	"github.com/google/go-containerregistry/pkg/v1/types"

	"github.com/sandpit/sandpit/internal/testkit"
	"github.com/sandpit/sandpit/internal/testkit/bases"
	"github.com/sandpit/sandpit/internal/testkit/fleet"
	"github.com/sandpit/sandpit/internal/testkit/harness"
	"github.com/sandpit/sandpit/internal/testkit/testrun"
)

func TestMain(m *testing.M) {
	fleet.StandIn(onAFleet)
	os.Exit(testkit.Isolate(m))
}

// user has a registry whose image "tools" is BusyBox.
type user struct {
	testrun.CLI
	registry *bases.Registry
}

func newUser(t *testing.T) user {
	u := user{testrun.NewCLI(t), bases.NewRegistry(t)}
	u.Env = []string{"SANDPIT_REGISTRY_MIRROR=" + u.registry.Address}
	u.push("first")
	return u
}

// push moves the tag to an image whose $EDITION is edition.
func (u user) push(edition string) {
	var layer bytes.Buffer
	files, busybox := tar.NewWriter(&layer), testkit.Busybox(u.T)
	testkit.Check(u.T, files.WriteHeader(&tar.Header{Name: "bin/sh", Mode: 0o755, Size: int64(len(busybox))}))
	testkit.Must(files.Write(busybox))(u.T)
	testkit.Check(u.T, files.Close())
	u.registry.Add("library/tools:latest", []string{"PATH=/bin", "EDITION=" + edition}, static.NewLayer(layer.Bytes(), types.OCIUncompressedLayer))
}

func (u user) step(name string, test func(user)) {
	u.T.Run(name, func(t *testing.T) {
		u.T = t
		test(u)
	})
}

// start runs a script with `sandpit run`, or with an empty one gives no command.
func (u user) start(flags, script string) *harness.Process {
	args := append([]string{"run"}, strings.Fields(flags)...)
	if u.Endpoint != "" {
		args = append(args, "--endpoint", u.Endpoint)
	}
	if script != "" {
		args = append(args, "--", "sh", "-c", script)
	}
	ctx, cancel := context.WithTimeout(context.Background(), 3*time.Minute) // guards against a hang
	u.T.Cleanup(cancel)
	cmd := u.Command(ctx, args...)
	cmd.Stdin = strings.NewReader("input")
	return testrun.Start(u.T, cmd)
}

func (u user) ends(process *harness.Process, code int) (stdout, stderr string) {
	u.T.Helper()
	if err := process.Wait(); process.Cmd.ProcessState.ExitCode() != code {
		u.T.Fatalf("%s ended with %v, want exit code %d", process.Cmd, err, code)
	}
	return process.Stdout.String(), process.Stderr.String()
}

// prints requires that a job succeeds, and that sandpit adds nothing to its output.
func (u user) prints(want, flags, script string) {
	u.T.Helper()
	if stdout, stderr := u.ends(u.start(flags, script), 0); stdout != want || stderr != "" {
		u.T.Errorf("%s printed %q and %q, want only %q", script, stdout, stderr, want)
	}
}

func (u user) fails(code int, complaint, flags, script string) {
	u.T.Helper()
	_, stderr := u.ends(u.start(flags, script), code)
	testkit.Contains(u.T, stderr, complaint)
}

// busy returns a job that has written the file "partial", and does not end.
func (u user) busy(flags string) *harness.Process {
	process := u.start(flags, "echo so far > partial; echo started; sleep 600")
	testkit.Eventually(u.T, "the job has started", func() bool { return process.Stdout.String() != "" })
	return process
}

func (u user) read(name string) string {
	u.T.Helper()
	return string(testkit.Must(os.ReadFile(filepath.Join(u.Dir, name)))(u.T))
}

func (u user) with(env ...string) user {
	u.Env = slices.Concat(u.Env, env)
	return u
}
