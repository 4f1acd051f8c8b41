//go:build linux

// Package settings tests a sandbox's image, command, build and setuid with real guests, under every runtime.
package settings

import (
	"archive/tar"
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"io"
	"io/fs"
	"log"
	"net/http/httptest"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	docker "github.com/moby/moby/client"

	"github.com/sandpit/sandpit/internal/build"
	"github.com/sandpit/sandpit/internal/runtime/vm/linux"
	"github.com/sandpit/sandpit/internal/runtime/vm/qemu"
	"github.com/sandpit/sandpit/internal/testkit"
	"github.com/sandpit/sandpit/internal/testkit/harness"
	"github.com/sandpit/sandpit/internal/testkit/testrun"
)

func TestMain(m *testing.M) {
	build.Init()
	os.Exit(testkit.Isolate(m))
}

// site is a project, and the dev or serve that runs it.
type site struct {
	harness.Project
	t       *testing.T
	ctx     context.Context
	runtime string
	server  *harness.Process
	// endpoint is the server's, once it has started.
	endpoint string
}

func newSite(t *testing.T, runtime string) *site {
	s := &site{t: t, runtime: runtime}
	s.Project, _ = testrun.NewProject(t, testkit.Module+"/e2e/settings/testdata/app", "")
	ctx, cancel := context.WithTimeout(context.Background(), 15*time.Minute) // guards against a hang
	t.Cleanup(cancel)
	s.ctx = ctx
	switch runtime {
	case "docker":
		s.Env = []string{"DOCKER_HOST=" + testkit.Docker(t)}
	case "vm":
		_, noQEMU := qemu.Find(t.Context())
		k, noKernel := linux.Find()
		if err := errors.Join(noQEMU, noKernel); err != nil {
			testkit.Skip(t, err.Error())
		}
		s.Env = []string{linux.Variable + "=" + k.Path}
	}
	return s
}

func (s *site) write(name, content string) {
	testkit.WriteTree(s.t, s.Dir, map[string]string{name: content})
}

// configure takes each sandbox as "name: settings".
func (s *site) configure(sandboxes ...string) {
	config := "service: shop\nprovider: {name: aws}\nsandboxes:\n"
	for _, sandbox := range sandboxes {
		config += "  " + strings.Replace(sandbox, ": ", ": {minimumMemory: 512, ", 1) + "}\n"
	}
	s.write("serverless.yml", config)
}

// start starts dev or serve, in place of any earlier one.
func (s *site) start(command string) {
	s.t.Helper()
	if s.server != nil {
		testkit.Check(s.t, s.server.Interrupt())
	}
	s.server = testrun.Start(s.t, s.Command(s.ctx, strings.Fields(command+" --spares 0 --runtime "+s.runtime)...))
	s.endpoint = testkit.Must(s.server.AwaitReady(s.ctx))(s.t)
}

// try runs a command against the server, and returns its stdout and then its stderr.
func (s *site) try(command string) (stdout, stderr string, err error) {
	verb, rest, _ := strings.Cut(command, " ")
	process := testkit.Must(harness.Start(s.Command(s.ctx, strings.Fields(verb+" --endpoint "+s.endpoint+" "+rest)...)))(s.t)
	err = process.Wait()
	return process.Stdout.String(), process.Stderr.String(), err
}

func (s *site) sandpit(command string) string {
	s.t.Helper()
	stdout, stderr, err := s.try(command)
	if err != nil {
		s.t.Fatalf("sandpit %s: %v\n%s", command, err, stderr)
	}
	return stdout
}

// expect runs commands in a new MicroVM of a sandbox, and checks what each prints.
func (s *site) expect(sandbox string, outputs map[string]string) {
	s.t.Helper()
	id := strings.TrimSpace(s.sandpit("run --sandbox " + sandbox))
	for command, want := range outputs {
		if got := s.sandpit("exec " + id + " -- " + command); got != want {
			s.t.Errorf("in %s, %s printed %q, want %q", sandbox, command, got, want)
		}
	}
	s.sandpit("terminate " + id)
}

// checkHidden looks for a secret in some output, in the server's, and in every file of the state directory.
func (s *site) checkHidden(secret, output string) {
	s.t.Helper()
	if output += s.server.Stderr.String(); strings.Contains(output, secret) {
		s.t.Errorf("the secret is shown:\n%s", output)
	}
	testkit.Check(s.t, filepath.WalkDir(s.Home, func(path string, entry fs.DirEntry, err error) error {
		if err != nil {
			return nil //nolint:nilerr // the server is still at work
		}
		// The larger files are guests' sparse disks and memory.
		if info, err := entry.Info(); err == nil && info.Mode().IsRegular() && info.Size() < 64<<20 {
			if data, _ := os.ReadFile(path); bytes.Contains(data, []byte(secret)) {
				s.t.Errorf("the secret is in %s", path)
			}
		}
		return nil
	}))
}

// publish returns the name of a new image that holds the app, where the runtime will find it.
func (s *site) publish(config v1.Config) string {
	t := s.t
	app := testkit.Must(os.ReadFile(filepath.Join(s.Dir, "app", "app")))(t)
	var files bytes.Buffer
	archive := tar.NewWriter(&files)
	testkit.Check(t, archive.WriteHeader(&tar.Header{Name: "app", Mode: 0o755, Size: int64(len(app))}))
	testkit.Must(archive.Write(app))(t)
	testkit.Check(t, archive.Close())
	layer := testkit.Must(tarball.LayerFromOpener(func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(files.Bytes())), nil }))(t)
	image := testkit.Must(mutate.ConfigFile(empty.Image, &v1.ConfigFile{OS: "linux", Architecture: runtime.GOARCH, RootFS: v1.RootFS{Type: "layers"}, Config: config}))(t)
	image = testkit.Must(mutate.AppendLayers(image, layer))(t)

	server := httptest.NewServer(registry.New(registry.Logger(log.New(io.Discard, "", 0))))
	t.Cleanup(server.Close)
	tag := testkit.Must(name.NewTag(server.Listener.Addr().String() + "/ready:" + rand.Text()))(t)
	if s.runtime != "docker" {
		testkit.Check(t, remote.Write(tag, image))
		return tag.String()
	}

	// The engine is on another network than the registry.
	engine := testkit.Must(docker.New(docker.WithHost(testkit.Docker(t))))(t)
	var saved bytes.Buffer
	testkit.Check(t, tarball.Write(tag, image, &saved))
	loading := testkit.Must(engine.ImageLoad(s.ctx, &saved))(t)
	testkit.Must(io.Copy(io.Discard, loading))(t)
	loading.Close()
	t.Cleanup(func() {
		testkit.Must(engine.ImageRemove(s.ctx, tag.String(), docker.ImageRemoveOptions{Force: true}))(t)
		engine.Close()
	})
	return tag.String()
}
