// Package bases serves base images to tests from a registry on the loopback.
package bases

import (
	"io"
	"log"
	"net/http/httptest"
	"os"
	"runtime"
	"sync"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"

	"github.com/sandpit/sandpit/internal/testkit"
)

// Archive is a root file system that .ci/run makes.
type Archive struct {
	variable string
	layer    func() (v1.Layer, error)
}

var (
	// Debian is Debian 12 with Python and Node.
	Debian = newArchive("SANDPIT_TEST_DEBIAN")
	// Workloads is Debian with the programs that e2e/workloads runs.
	Workloads = newArchive("SANDPIT_TEST_WORKLOADS")
	// Interpreter is Debian with the packages that the e2b example installs.
	Interpreter = newArchive("SANDPIT_TEST_INTERPRETER")
)

func newArchive(variable string) Archive {
	// Making a layer reads the whole archive, so tests share it.
	return Archive{variable, sync.OnceValues(func() (v1.Layer, error) {
		return tarball.LayerFromFile(os.Getenv(variable), tarball.WithMediaType(types.OCILayer))
	})}
}

// Path returns the .tar.gz file. It skips a test that lacks it, or could not build on it.
func (a Archive) Path(t testing.TB) string {
	t.Helper()
	path := os.Getenv(a.variable)
	if path == "" || os.Getuid() != 0 {
		testkit.Skip(t, "it needs root, and "+a.variable+" to name a root file system that .ci/run makes")
	}
	return path
}

// Layer returns the archive as an image's layer. It skips as Path does.
func (a Archive) Layer(t testing.TB) v1.Layer {
	t.Helper()
	a.Path(t)
	return testkit.Must(a.layer())(t)
}

// Registry lasts until its test ends.
type Registry struct {
	// Address is its host and port, as --registry-mirror takes them.
	Address string
	t       testing.TB
}

// NewRegistry starts a registry with no images.
func NewRegistry(t testing.TB) *Registry {
	server := httptest.NewServer(registry.New(registry.Logger(log.New(io.Discard, "", 0))))
	t.Cleanup(server.Close)
	return &Registry{server.Listener.Addr().String(), t}
}

// Add pushes an image with these variables and layers, under a name such as "library/debian:12".
func (r *Registry) Add(reference string, env []string, layers ...v1.Layer) {
	r.t.Helper()
	image := testkit.Must(mutate.ConfigFile(mutate.MediaType(empty.Image, types.OCIManifestSchema1), &v1.ConfigFile{
		OS: "linux", Architecture: runtime.GOARCH, RootFS: v1.RootFS{Type: "layers"}, Config: v1.Config{Env: env},
	}))(r.t)
	image = testkit.Must(mutate.AppendLayers(image, layers...))(r.t)
	tag := testkit.Must(name.NewTag(r.Address + "/" + reference))(r.t)
	testkit.Check(r.t, remote.Write(tag, image))
}
