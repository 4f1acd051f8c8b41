//go:build linux

package child

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"path"
	"strings"
	"time"

	"github.com/containerd/containerd/v2/core/content"
	"github.com/containerd/containerd/v2/core/images"
	"github.com/containerd/containerd/v2/core/remotes/docker"
	"github.com/containerd/containerd/v2/pkg/namespaces"
	"github.com/containerd/errdefs"
	"github.com/containerd/platforms"
	"github.com/moby/buildkit/client/llb/sourceresolver"
	"github.com/moby/buildkit/session"
	"github.com/moby/buildkit/solver"
	"github.com/moby/buildkit/solver/pb"
	"github.com/moby/buildkit/util/imageutil"
	"github.com/opencontainers/go-digest"
	v1 "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/sandpit/sandpit/internal/build/startable"
)

const (
	// responseTimeout bounds the wait for a server that accepts a request and says nothing.
	responseTimeout = time.Minute
	imageScheme     = "docker-image://"
)

func newTransport() *http.Transport {
	transport := http.DefaultTransport.(*http.Transport).Clone()
	transport.ResponseHeaderTimeout = responseTimeout
	return transport
}

// registryHosts lists where to look for a registry's images: the mirror, if
// there is one, and then the registry.
func registryHosts(mirror *url.URL, transport http.RoundTripper) docker.RegistryHosts {
	client := &http.Client{Transport: transport}
	host := func(scheme, name, prefix string) docker.RegistryHost {
		return docker.RegistryHost{
			Client: client, Scheme: scheme, Host: name, Path: prefix,
			Capabilities: docker.HostCapabilityPull | docker.HostCapabilityResolve,
		}
	}
	return func(registry string) ([]docker.RegistryHost, error) {
		var hosts []docker.RegistryHost
		if mirror != nil {
			prefix := strings.TrimPrefix(path.Clean("/"+mirror.Path)+"/", "/v2/")
			hosts = append(hosts, host(mirror.Scheme, mirror.Host, path.Join("/v2", prefix)))
		}
		name, err := docker.DefaultHost(registry)
		return append(hosts, host("https", name, "/v2")), err
	}
}

// A baseError is a base image that could not be fetched.
type baseError struct {
	name     string
	mirrored bool
	err      error
}

func (e *baseError) Error() string { return fmt.Sprintf("base image %s: %v", e.name, e.err) }
func (e *baseError) Unwrap() error { return e.err }

// ResolveSourceMetadata checks the platform of each base image that BuildKit looks up, and remembers the digest of its name.
func (w *cacheWorker) ResolveSourceMetadata(ctx context.Context, op *pb.SourceOp, opt sourceresolver.Opt,
	sessions *session.Manager, job solver.JobContext,
) (*sourceresolver.MetaResponse, error) {
	name, isImage := strings.CutPrefix(op.Identifier, imageScheme)
	if !isImage {
		return w.Worker.ResolveSourceMetadata(ctx, op, opt, sessions, job)
	}
	wanted := platforms.DefaultSpec()
	if opt.ImageOpt != nil && opt.ImageOpt.Platform != nil {
		wanted = *opt.ImageOpt.Platform
	}
	var pinned string
	var response *sourceresolver.MetaResponse
	var err error
	if w.local != nil {
		pinned, err = w.local.pin(ctx, name, wanted)
	}
	if pinned == "" && w.temporary && !w.fresh {
		pinned = w.shared.pin(name)
	}
	switch {
	case err != nil:
	case pinned != "": // its name is not remembered, so the name stops working once the engine's image is removed
		if response, err = w.Worker.ResolveSourceMetadata(ctx, &pb.SourceOp{Identifier: imageScheme + pinned}, opt, sessions, job); err == nil {
			response.Op, err = op, checkBase(response.Image, wanted)
		}
	default:
		if response, err = w.Worker.ResolveSourceMetadata(ctx, op, opt, sessions, job); err == nil {
			err = w.acceptBase(ctx, name, response.Image, wanted)
		}
	}
	if refusal := w.pulls.refused.Load(); refusal != nil && w.mirrored && errdefs.IsNotFound(err) {
		err = refusal
	}
	if err != nil {
		return nil, &baseError{name, w.mirrored, err}
	}
	return response, nil
}

func checkBase(image *sourceresolver.ResolveImageResponse, wanted v1.Platform) error {
	var found v1.Platform
	if err := json.Unmarshal(image.Config, &found); err != nil {
		return fmt.Errorf("its configuration is not valid: %w", err)
	}
	if found.Architecture == "" {
		return nil
	}
	return startable.CheckPlatform("it", found, wanted)
}

func (w *cacheWorker) acceptBase(ctx context.Context, name string, image *sourceresolver.ResolveImageResponse, wanted v1.Platform) error {
	if err := checkBase(image, wanted); err != nil {
		return err
	}
	if !w.temporary {
		w.shared.remember(name, image.Digest)
	}
	return w.tags.remember(ctx, name, image.Digest, wanted)
}

// A tagStore holds the manifests and configurations of the bases pulled so
// far, which is all that a build needs from a registry while its layers are cached.
type tagStore struct {
	images.Store
	content content.Store
}

// Get is the one method that BuildKit calls.
func (s tagStore) Get(ctx context.Context, name string) (images.Image, error) {
	return s.Store.Get(namespaces.WithNamespace(ctx, namespace), name)
}

func (s tagStore) remember(ctx context.Context, name string, manifest digest.Digest, platform v1.Platform) error {
	ctx = namespaces.WithNamespace(ctx, namespace)
	target, err := s.describe(ctx, manifest)
	if err != nil {
		return err
	}

	// Labels keep an image's parts from the garbage collector. Layers get none, so that the cache budget can remove them.
	matcher := platforms.Only(platform)
	children := images.LimitManifests(images.FilterPlatforms(images.ChildrenHandler(s.content), matcher), matcher, 1)
	keep := func(child v1.Descriptor) []string {
		if images.IsLayerType(child.MediaType) {
			return nil
		}
		return []string{"containerd.io/gc.ref.content." + child.Digest.Encoded()}
	}
	if err := images.Walk(ctx, images.SetChildrenMappedLabels(s.content, children, keep), target); err != nil {
		return err
	}

	image := images.Image{Name: name, Target: target}
	_, err = s.Update(ctx, image, "target")
	if errdefs.IsNotFound(err) {
		_, err = s.Create(ctx, image)
	}
	if errdefs.IsAlreadyExists(err) { // a stage for another platform came first
		return nil
	}
	return err
}

func (s tagStore) describe(ctx context.Context, manifest digest.Digest) (v1.Descriptor, error) {
	blob, err := s.content.ReaderAt(ctx, v1.Descriptor{Digest: manifest})
	if err != nil {
		return v1.Descriptor{}, err
	}
	defer blob.Close()
	mediaType, err := imageutil.DetectManifestMediaType(blob)
	return v1.Descriptor{MediaType: mediaType, Digest: manifest, Size: blob.Size()}, err
}
