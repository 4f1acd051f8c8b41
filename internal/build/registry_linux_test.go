package build_test

import (
	"archive/tar"
	"bytes"
	"encoding/base64"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/static"
	"github.com/google/go-containerregistry/pkg/v1/types"

	"github.com/sandpit/sandpit/internal/artifact"
	"github.com/sandpit/sandpit/internal/build/buildspec"
	"github.com/sandpit/sandpit/internal/testkit"
)

type testRegistry struct {
	*httptest.Server
	t    *testing.T
	host string
}

// newRegistry starts a registry on loopback. It also hides the user's own logins.
func newRegistry(t *testing.T) *testRegistry {
	t.Setenv("DOCKER_CONFIG", t.TempDir())
	server := httptest.NewServer(registry.New(registry.Logger(log.New(io.Discard, "", 0))))
	t.Cleanup(server.Close)
	return &testRegistry{server, t, server.Listener.Addr().String()}
}

// push returns the full name of what it stored.
func (r *testRegistry) push(repository string, image remote.Taggable) string {
	r.t.Helper()
	ref, err := name.ParseReference(r.host + "/" + repository)
	testkit.Check(r.t, err)
	testkit.Check(r.t, remote.Push(ref, image))
	return ref.String()
}

// front returns the host of a server that passes on the requests that admit accepts.
func (r *testRegistry) front(admit func(http.ResponseWriter, *http.Request) bool) string {
	return fmt.Sprint("127.0.0.1:", serve(r.t, "127.0.0.1", func(w http.ResponseWriter, req *http.Request) {
		if admit(w, req) {
			r.Config.Handler.ServeHTTP(w, req)
		}
	}))
}

// A base describes an image with one file, /base, and the command "serve".
type base struct {
	content string
	owner   int
	// arch is this machine's if empty.
	arch string
	env  []string
}

func (b base) image(t *testing.T) v1.Image {
	t.Helper()
	var layer bytes.Buffer
	archive := tar.NewWriter(&layer)
	testkit.Check(t, archive.WriteHeader(&tar.Header{Name: "base", Mode: 0o644, Size: int64(len(b.content)), Uid: b.owner, Gid: b.owner}))
	_, err := io.WriteString(archive, b.content)
	testkit.Check(t, err)
	testkit.Check(t, archive.Close())
	if b.arch == "" {
		b.arch = runtime.GOARCH
	}
	image, err := mutate.ConfigFile(empty.Image, &v1.ConfigFile{
		OS: "linux", Architecture: b.arch, RootFS: v1.RootFS{Type: "layers"}, Config: v1.Config{Cmd: []string{"serve"}, Env: b.env},
	})
	testkit.Check(t, err)
	image, err = mutate.AppendLayers(image, static.NewLayer(layer.Bytes(), types.DockerUncompressedLayer))
	testkit.Check(t, err)
	return image
}

func index(t *testing.T, archs ...string) v1.ImageIndex {
	t.Helper()
	var index v1.ImageIndex = empty.Index
	for _, arch := range archs {
		index = mutate.AppendManifests(index, mutate.IndexAddendum{
			Add:        base{content: arch, arch: arch}.image(t),
			Descriptor: v1.Descriptor{Platform: &v1.Platform{OS: "linux", Architecture: arch}},
		})
	}
	return index
}

func TestBasesAreKeptUntilFresh(t *testing.T) {
	p, r := newProject(t), newRegistry(t)
	from := "FROM " + r.push("app:1", base{content: "old"}.image(t)) + "\n"
	built := p.build(from)
	built.wantFiles(map[string]string{"base": "old"})
	if !slices.Equal(built.image.Args, []string{"serve"}) {
		t.Errorf("the command is %q, want the base's", built.image.Args)
	}
	p.wantProgress("downloading layer")

	r.push("app:1", base{content: "new"}.image(t))
	p.build(from).wantFiles(map[string]string{"base": "old"})
	p.request.Fresh = true
	p.build(from).wantFiles(map[string]string{"base": "new"})
	p.request.Fresh = false
	p.build(from).wantFiles(map[string]string{"base": "new"})
}

func TestBasesOutliveTheirRegistry(t *testing.T) {
	p, r := newProject(t), newRegistry(t)
	pinned := base{content: "pinned"}.image(t)
	digest, err := pinned.Digest()
	testkit.Check(t, err)
	bases := map[string]string{
		r.push("app:multi", index(t, "s390x", runtime.GOARCH)): runtime.GOARCH,
		r.push("app@"+digest.String(), pinned):                 "pinned",
		// These two share their layer.
		r.push("app:a", base{content: "shared"}.image(t)):                       "shared",
		r.push("app:b", base{content: "shared", env: []string{"A=b"}}.image(t)): "shared",
	}
	for name := range bases {
		p.build("FROM " + name)
	}
	r.Close()
	for name, content := range bases {
		p.build("FROM " + name + "\nCOPY sh /").wantFiles(map[string]string{"base": content})
	}
	p.request.Fresh = true
	p.fail("FROM "+r.host+"/app:a", "line 1: base image "+r.host+"/app:a cannot be pulled", "connection refused", "--registry-mirror")
}

func TestAReadyImagesFailureCitesNoDockerfile(t *testing.T) {
	p, r := newProject(t), newRegistry(t)
	p.prepare("")
	files, _, err := artifact.Select(artifact.Rules{Image: r.host + "/absent"})
	testkit.Check(t, err)
	p.request.Files = files
	_, err = p.builder.Build(t.Context(), p.request)
	if want := "base image " + r.host + "/absent:latest does not exist\nCheck its name and tag."; err == nil || err.Error() != want {
		t.Errorf("got %v, want %s", err, want)
	}
}

func TestUnusableBases(t *testing.T) {
	p, r := newProject(t), newRegistry(t)
	p.fail("FROM "+r.host+"/absent", "line 1: base image "+r.host+"/absent:latest does not exist", "Check its name")
	p.fail("FROM "+r.push("single", base{arch: "s390x"}.image(t)), "is for linux/s390x, but linux/"+runtime.GOARCH, "emulate")
	p.fail("FROM "+r.push("multi", index(t, "s390x", "ppc64le")), "no variant for this platform", "emulate")

	foreign := "FROM --platform=linux/s390x " + r.host + "/multi AS foreign\n"
	const copyFromIt = withShell + "COPY --from=foreign /base /\n"
	p.fail(foreign, "the image is for linux/s390x", "--platform")
	p.fail(foreign+"RUN x\n"+copyFromIt, "line 2: a RUN step is for linux/s390x", "--platform")
	p.build(foreign + copyFromIt).wantFiles(map[string]string{"base": "s390x"})
}

func TestMirror(t *testing.T) {
	p, mirror, origin := newProject(t), newRegistry(t), newRegistry(t)
	mirror.push("library/hub:1", base{content: "mirrored"}.image(t))
	mirror.push("prefix/team/app:1", base{content: "prefixed"}.image(t))
	mirror.push("both:1", base{content: "mirrored"}.image(t))

	p.request.Mirror = mirror.host
	p.build("FROM hub:1").wantFiles(map[string]string{"base": "mirrored"})
	p.build("FROM " + origin.push("both:1", base{content: "origin"}.image(t))).wantFiles(map[string]string{"base": "mirrored"})
	p.build("FROM " + origin.push("only:1", base{content: "origin"}.image(t))).wantFiles(map[string]string{"base": "origin"})

	p.fail("FROM registry.invalid/absent", "was not found", "The mirror lacks it")

	p.request.Mirror = mirror.URL + "/prefix/"
	p.build("FROM registry.invalid/team/app:1").wantFiles(map[string]string{"base": "prefixed"})

	mirror.Close()
	p.build("FROM " + origin.push("late:1", base{content: "late"}.image(t))).wantFiles(map[string]string{"base": "late"})

	p.request.Mirror = "ftp://mirror.invalid"
	p.fail("FROM hub:1", "registry mirror", "Write it like")
}

func TestPlainHTTPBeyondLoopbackMustBeAskedFor(t *testing.T) {
	p, r := newProject(t), newRegistry(t)
	r.push("app:1", base{content: "plain"}.image(t))
	const ip = "203.0.113.8"
	testkit.AddRemoteAddress(t, ip)
	host := fmt.Sprint(ip, ":", serve(t, ip, r.Config.Handler.ServeHTTP))

	p.fail("FROM "+host+"/app:1", "cannot be pulled", "HTTP response to HTTPS client")
	p.request.Mirror = "http://" + host
	p.build("FROM " + host + "/app:1").wantFiles(map[string]string{"base": "plain"})
}

func TestLogins(t *testing.T) {
	hasLogin := func(req *http.Request) bool {
		user, password, _ := req.BasicAuth()
		return user == "ann" && password == "secret"
	}
	for scheme, admit := range map[string]func(http.ResponseWriter, *http.Request) bool{
		"basic": func(w http.ResponseWriter, req *http.Request) bool {
			if hasLogin(req) {
				return true
			}
			w.Header().Set("WWW-Authenticate", `Basic realm="test"`)
			w.WriteHeader(http.StatusUnauthorized)
			return false
		},
		"bearer": func(w http.ResponseWriter, req *http.Request) bool {
			switch {
			case req.Header.Get("Authorization") == "Bearer granted":
				return true
			case req.URL.Path == "/token" && hasLogin(req):
				fmt.Fprint(w, `{"token": "granted"}`)
			default:
				w.Header().Set("WWW-Authenticate", `Bearer realm="http://`+req.Host+`/token",service="test"`)
				w.WriteHeader(http.StatusUnauthorized)
			}
			return false
		},
	} {
		t.Run(scheme, func(t *testing.T) {
			p, r := newProject(t), newRegistry(t)
			r.push("private:1", base{content: "private"}.image(t))
			host := r.front(admit)
			from := "FROM " + host + "/private:1"
			p.request.Fresh = true

			p.fail(from, "denied", "docker login "+host)
			storeLogin(t, host, "ann:wrong")
			p.fail(from, "denied", "docker login "+host)
			p.request.Spec.Login = buildspec.Login{Host: "another.example", User: "ann", Password: "secret"}
			p.fail(from, "denied")
			p.request.Spec.Login.Host = host
			p.build(from).wantFiles(map[string]string{"base": "private"})
			p.request.Spec.Login = buildspec.Login{}
			storeLogin(t, host, "ann:secret")
			p.build(from).wantFiles(map[string]string{"base": "private"})

			configureDocker(t, `{"credsStore": "sandpit-test"}`)
			p.fail(from, "docker-credential-sandpit-test")
			installCredentialHelper(t, "sandpit-test", `{"Username": "ann", "Secret": "secret"}`)
			p.build(from).wantFiles(map[string]string{"base": "private"})
		})
	}
}

func configureDocker(t *testing.T, config string) {
	testkit.WriteTree(t, os.Getenv("DOCKER_CONFIG"), map[string]string{"config.json": config})
}

func storeLogin(t *testing.T, host, login string) {
	configureDocker(t, fmt.Sprintf(`{"auths": {%q: {"auth": %q}}}`, host, base64.StdEncoding.EncodeToString([]byte(login))))
}

func installCredentialHelper(t *testing.T, name, answer string) {
	t.Helper()
	dir := t.TempDir()
	testkit.Check(t, os.WriteFile(filepath.Join(dir, "docker-credential-"+name), []byte("#!/bin/sh\necho '"+answer+"'\n"), 0o755))
	t.Setenv("PATH", strings.Join([]string{dir, os.Getenv("PATH")}, ":"))
}
