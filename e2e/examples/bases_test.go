//go:build linux

package examples

import (
	"archive/tar"
	"bytes"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/static"
	"github.com/google/go-containerregistry/pkg/v1/types"

	"github.com/sandpit/sandpit/internal/testkit"
	"github.com/sandpit/sandpit/internal/testkit/bases"
)

// mirror is a registry that stands in for the examples' bases. Each is Debian, which has Node, and at most one more layer.
type mirror struct {
	*bases.Registry
	t      *testing.T
	debian v1.Layer
}

func newMirror(t *testing.T) *mirror {
	testkit.NeedGuests(t)
	return &mirror{bases.NewRegistry(t), t, bases.Debian.Layer(t)}
}

func (m *mirror) add(repository string, env []string, layers ...v1.Layer) {
	m.Add("docker/library/"+repository, append(env, "PATH=/usr/local/go/bin:/usr/local/bin:/usr/sbin:/usr/bin"), append([]v1.Layer{m.debian}, layers...)...)
}

func (m *mirror) addNode() {
	layer := newLayer(m.t)
	layer.write("/etc/passwd", []byte("root:x:0:0::/root:/bin/bash\nnode:x:1000:1000::/home/node:/bin/bash\n"))
	m.add("node:24-slim", nil, layer.finish())
}

// addGo adds this machine's toolchain, with the worker's dependencies fetched and
// compiled. So the Dockerfile needs no network, and compiles only the worker's own packages.
func (m *mirror) addGo() {
	t, layer := m.t, newLayer(m.t)
	root, modules, cache := goEnv(t, "GOROOT"), goEnv(t, "GOMODCACHE"), goEnv(t, "GOCACHE")
	// The cache's keys have the modules' paths in them, so those stay as they are.
	layer.roots = map[string]string{root: "/usr/local/go", modules: modules, cache: "/root/.cache/go-build"}
	for _, pattern := range []string{"VERSION", "go.env", "bin/go", "src/go.mod", "src/vendor/modules.txt", "pkg/include/*", "pkg/tool/*/asm", "pkg/tool/*/compile", "pkg/tool/*/link"} {
		layer.copy(root, pattern)
	}

	for listing := json.NewDecoder(strings.NewReader(runGo(t, webhookModule, "list", "-export", "-deps", "-json", "./worker"))); listing.More(); {
		var pkg struct {
			Dir, Export, BuildID                           string
			GoFiles, SFiles, HFiles, SysoFiles, EmbedFiles []string
			Module                                         struct {
				Main  bool
				GoMod string
			}
		}
		testkit.Check(t, listing.Decode(&pkg))
		if pkg.Module.Main {
			continue
		}
		for _, file := range slices.Concat(pkg.GoFiles, pkg.SFiles, pkg.HFiles, pkg.SysoFiles, pkg.EmbedFiles) {
			layer.copy(pkg.Dir, file)
		}
		if pkg.Module.GoMod != "" {
			layer.copy(modules, strings.TrimSuffix(strings.TrimPrefix(pkg.Module.GoMod, modules), ".mod")+".ziphash")
			layer.copy(filepath.Split(pkg.Module.GoMod))
		}
		if pkg.Export != "" {
			// A build id starts with the first bytes of the cache's key for the package.
			encoded, _, _ := strings.Cut(pkg.BuildID, "/")
			key, err := base64.RawURLEncoding.DecodeString(encoded)
			testkit.Check(t, err)
			layer.copy(cache, fmt.Sprintf("%x/%x*-a", key[:1], key))
			layer.copy(filepath.Split(pkg.Export))
		}
	}
	m.add("golang:1.26", []string{"GOMODCACHE=" + modules, "GOTOOLCHAIN=local", "GOPROXY=off"}, layer.finish())
}

type layer struct {
	t       *testing.T
	archive *bytes.Buffer
	out     *tar.Writer
	written map[string]bool
	// roots maps this machine's directories to the image's.
	roots map[string]string
}

func newLayer(t *testing.T) *layer {
	archive := new(bytes.Buffer)
	return &layer{t: t, archive: archive, out: tar.NewWriter(archive), written: map[string]bool{}}
}

func (l *layer) write(path string, content []byte) {
	if l.written[path] {
		return
	}
	l.written[path] = true
	testkit.Check(l.t, l.out.WriteHeader(&tar.Header{Name: path[1:], Mode: 0o755, Size: int64(len(content))}))
	_, err := l.out.Write(content)
	testkit.Check(l.t, err)
}

// copy adds the files of dir that match pattern.
func (l *layer) copy(dir, pattern string) {
	paths, err := filepath.Glob(filepath.Join(dir, pattern))
	testkit.Check(l.t, err)
	for _, path := range paths {
		// A toolchain that Go fetched lies within the module cache, so the longest root wins.
		var root string
		for candidate := range l.roots {
			if strings.HasPrefix(path, candidate+"/") && len(candidate) > len(root) {
				root = candidate
			}
		}
		content, err := os.ReadFile(path)
		testkit.Check(l.t, err)
		l.write(l.roots[root]+path[len(root):], content)
	}
}

func (l *layer) finish() v1.Layer {
	testkit.Check(l.t, l.out.Close())
	return static.NewLayer(l.archive.Bytes(), types.OCIUncompressedLayer)
}
