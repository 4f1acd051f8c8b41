package docker

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"net/http"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/containerd/errdefs"
	"github.com/moby/moby/api/types/container"
	"github.com/moby/moby/client"

	"github.com/sandpit/sandpit/internal/artifact"
	"github.com/sandpit/sandpit/internal/build"
	"github.com/sandpit/sandpit/internal/egress"
	"github.com/sandpit/sandpit/internal/runtime"
	"github.com/sandpit/sandpit/internal/runtime/runtimetest"
	"github.com/sandpit/sandpit/internal/testkit"
)

// withShell starts a Dockerfile whose image can run steps. It takes three lines.
const withShell = "FROM scratch\nCOPY sh /bin/sh\nCMD [\"/app\"]\n"

func newProject(t *testing.T) *project {
	p := &project{t: t, rt: newRuntime(t, egress.Policy{}), dir: t.TempDir()}
	testkit.Check(t, os.WriteFile(filepath.Join(p.dir, "sh"), testkit.Busybox(t), 0o755))
	return p
}

// uncached is a step that no earlier run has left in the engine's cache.
func uncached() string { return "RUN : " + newID() + "\n" }

// fail wants a failed build whose first line holds summary, and whose other lines hold details.
func (p *project) fail(dockerfile, summary string, details ...string) {
	p.t.Helper()
	p.prepare(dockerfile)
	_, err := p.rt.Build(p.t.Context(), p.request)
	if err == nil {
		p.t.Fatalf("the build succeeded, want %q", summary)
	}
	p.t.Log(err)
	first, rest, _ := strings.Cut(err.Error(), "\n")
	wantText(p.t, first, summary)
	wantText(p.t, rest, details...)
	if _, err := os.Stat(p.request.Disk); !errors.Is(err, fs.ErrNotExist) {
		p.t.Errorf("the failed build left its disk: %v", err)
	}
}

func (p *project) tag() string {
	tag, err := readDisk(p.request.Disk)
	testkit.Check(p.t, err)
	return tag
}

// serveOnHost starts a web server in the engine's own network, and returns its
// port. It has /hello, and an empty registry that only ann:secret may read.
func (p *project) serveOnHost() uint16 {
	p.build(withShell + "RUN mkdir -p /www/v2 && echo -n hello >/www/hello && echo /v2:ann:secret >/httpd.conf")
	port, name := uint16(20000+rand.N(10000)), "sandpit-test-"+newID()
	_, err := p.rt.engine.ContainerCreate(p.t.Context(), client.ContainerCreateOptions{
		Name:       name,
		Config:     &container.Config{Image: p.tag(), Cmd: []string{"sh", "-c", fmt.Sprint("httpd -f -h /www -c /httpd.conf -p ", port)}},
		HostConfig: &container.HostConfig{NetworkMode: "host"},
	})
	testkit.Check(p.t, err)
	p.t.Cleanup(func() { testkit.Check(p.t, removeDetached(p.rt.engine.Client, name)) })
	_, err = p.rt.engine.ContainerStart(p.t.Context(), name, client.ContainerStartOptions{})
	testkit.Check(p.t, err)
	return port
}

func TestBuildSeesOnlyTheListedFiles(t *testing.T) {
	p := newProject(t)
	testkit.WriteTree(t, p.dir, map[string]string{"a/file": "x", "a/unlisted": "x", "ignored": "x", ".dockerignore": "ignored"})
	testkit.Check(t, os.Mkdir(filepath.Join(p.dir, "empty"), 0o700))
	testkit.Check(t, os.Symlink("a/file", filepath.Join(p.dir, "link")))
	testkit.Check(t, os.Chmod(filepath.Join(p.dir, "a/file"), 0o640))
	if os.Geteuid() == 0 {
		testkit.Check(t, os.Chown(filepath.Join(p.dir, "a/file"), 1234, 1234))
	}
	p.prepare(withShell + uncached() + "COPY . /all/\r\nRUN cd /all && stat -c '%N %a %u:%g' * a/*\r\nENV A=b\nWORKDIR /w\nUSER x:y\nENTRYPOINT [\"run\"]\nCMD [\"-v\"]")
	p.request.Files.Entries = slices.DeleteFunc(p.request.Files.Entries, func(e artifact.Entry) bool { return e.Path == "a/unlisted" })
	p.request.Mirror = "mirror.invalid"
	image := p.buildPrepared()

	wantText(t, &p.progress, " a/file 640 0:0\n", " empty 700 0:0\n", " sh 755 0:0\n", "'link' -> 'a/file'", "warning: the registry mirror is not used")
	if listing := p.progress.String(); strings.Contains(listing, "unlisted") || strings.Contains(listing, "ignored") {
		t.Errorf("the build saw too much:\n%s", listing)
	}
	const path = "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
	if want := (build.Image{Args: []string{"run", "-v"}, Env: []string{path, "A=b"}, WorkingDir: "/w", User: "x:y"}); !reflect.DeepEqual(*image, want) {
		t.Errorf("got %+v, want %+v", *image, want)
	}
}

func TestBuildCachesUntilFresh(t *testing.T) {
	p := newProject(t)
	p.build(withShell)
	dockerfile := "FROM " + p.tag() + "\n" + uncached() + "RUN --mount=type=cache,target=/cache echo $((6*7))\n"
	p.build(dockerfile)
	wantText(t, &p.progress, " 42\n")
	p.build(dockerfile)
	wantText(t, &p.progress, "$((6*7)) (cached)\n")

	p.request.Fresh = true
	p.build(dockerfile)
	wantText(t, &p.progress, " 42\n", "cannot be pulled again")
}

func TestBuildSeesAnEditThatKeepsTheDockerfilesSize(t *testing.T) {
	p := newProject(t)
	for _, user := range []string{"1000", "2000"} {
		p.prepare(withShell + "USER " + user)
		if image := testkit.Must(p.rt.Build(t.Context(), p.request))(t); image.User != user {
			t.Errorf("the user is %s, want %s", image.User, user)
		}
	}
}

func TestBuildExplainsMistakes(t *testing.T) {
	for name, test := range map[string]struct {
		dockerfile, summary string
		details             []string
	}{
		"syntax":         {withShell + "RNU x", "line 4: unknown instruction: RNU", []string{"Correct the Dockerfile"}},
		"other frontend": {"# syntax=example.invalid/frontend\n" + withShell, "only the built-in", nil},
		"no command":     {"FROM scratch\nCOPY sh /", "no CMD or ENTRYPOINT", []string{`CMD ["/app"]`, "command: none"}},
		"no files":       {"FROM scratch\nCMD x", "no files", []string{"COPY"}},
		"missing source": {withShell + "COPY absent /", "the source /absent does not exist", []string{"COPY absent /", ".dockerignore"}},
		"failed step": {
			withShell + `RUN printf '\033[31mlast\033[0m words' && exit 7`, "RUN failed with exit code 7", []string{"RUN printf", "\n  last words\n"},
		},
		"no registry": {"FROM 127.0.0.1:1/app", "base image 127.0.0.1:1/app:latest cannot be pulled", []string{"dial tcp"}},
	} {
		t.Run(name, func(t *testing.T) { newProject(t).fail(test.dockerfile, test.summary, test.details...) })
	}
}

func TestBuildEndsWithItsContext(t *testing.T) {
	p := newProject(t)
	p.prepare(withShell + "RUN echo $((6*7)) && sleep 3600")
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	p.request.Progress = func(line string) {
		if strings.HasSuffix(line, " 42") {
			cancel()
		}
	}
	if _, err := p.rt.Build(ctx, p.request); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v, want a cancellation", err)
	}
}

func TestBuildUsesStoredLogins(t *testing.T) {
	p := newProject(t)
	registry := fmt.Sprint("127.0.0.1:", p.serveOnHost())
	p.fail("FROM "+registry+"/private", "was denied", "docker login")

	login := base64.StdEncoding.EncodeToString([]byte("ann:secret"))
	testkit.WriteTree(t, os.Getenv("DOCKER_CONFIG"), map[string]string{"config.json": fmt.Sprintf(`{"auths": {%q: {"auth": %q}}}`, registry, login)})
	p.fail("FROM "+registry+"/private", "does not exist", "Check its name")
}

func TestHostNameReachesTheEnginesHost(t *testing.T) {
	p := newProject(t)
	port := p.serveOnHost()
	url := fmt.Sprintf("http://%s:%d/hello", egress.HostName, port)
	p.request.Network = egress.Policy{HostPorts: []uint16{port}}
	p.build(withShell + uncached() + "RUN wget -qO- " + url)
	wantText(t, &p.progress, " hello\n")

	g := runtimetest.Start(t, newRuntime(t, p.request.Network), runtimetest.ProbeSpec(t, imageOf(""), nil))
	if reply := g.Must(http.MethodGet, "/fetch?url="+url, ""); reply != "hello" {
		t.Errorf("the guest got %q", reply)
	}
}

func TestDiscardFreesAnImageWithItsLastDisk(t *testing.T) {
	p := newProject(t)
	dockerfile := withShell + uncached()
	inspect := func(name string) client.ImageInspectResult {
		image, err := p.rt.engine.ImageInspect(t.Context(), name)
		testkit.Check(t, err)
		return image
	}
	p.build(dockerfile)
	image, first := inspect(p.tag()), filepath.Join(t.TempDir(), "moved")
	testkit.Check(t, os.Rename(p.request.Disk, first))
	p.build(dockerfile)

	p.rt.Discard(first)
	if second := inspect(p.tag()); second.ID != image.ID || second.Config.Labels[managedLabel] == "" {
		t.Errorf("the builds gave %s and %s, labelled %v", image.ID, second.ID, second.Config.Labels)
	}
	_, err := p.rt.Start(t.Context(), runtime.Spec{Disk: first})
	wantText(t, err, "no longer in the Docker engine", "--rebuild")

	foreign := testkit.WriteTree(t, t.TempDir(), map[string]string{"disk": image.ID}) + "/disk"
	p.rt.Discard(foreign)
	inspect(image.ID)
	_, err = p.rt.Start(t.Context(), runtime.Spec{Disk: foreign})
	wantText(t, err, "not built for the Docker runtime")

	p.rt.Discard(p.request.Disk)
	if _, err := p.rt.engine.ImageInspect(t.Context(), image.ID); !errdefs.IsNotFound(err) {
		t.Errorf("the image outlived its disks: %v", err)
	}
}
