//go:build linux

package child

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/containerd/containerd/v2/core/images"
	"github.com/containerd/containerd/v2/core/images/archive"
	"github.com/containerd/containerd/v2/core/leases"
	"github.com/containerd/containerd/v2/core/remotes/docker"
	"github.com/containerd/platforms"
	"github.com/moby/buildkit/util/leaseutil"
	"github.com/moby/moby/client"
	v1 "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/sandpit/sandpit/internal/build/startable"
)

// engineTimeout bounds the wait for an engine that accepts a request and says nothing.
const engineTimeout = 5 * time.Second

// localImages takes bases from the local Docker engine. As in `docker build`, its copy comes before
// the registry's, so someone else's image of the same name cannot replace it.
type localImages struct {
	engine   *client.Client
	tags     tagStore
	leases   leases.Manager
	progress func(string)
}

// pin puts the engine's image of that name into the cache, and returns a name
// with a digest under which BuildKit finds it there. If the engine has none, or
// does not answer, it returns "".
func (l *localImages) pin(ctx context.Context, name string, wanted v1.Platform) (string, error) {
	id := l.lookUp(ctx, name, wanted)
	if id == "" {
		return "", nil
	}
	// The lease keeps the layers until BuildKit has taken them over. The next build drops it.
	ctx, _, err := leaseutil.WithLease(ctx, l.leases, leaseutil.MakeTemporary)
	if err != nil {
		return "", err
	}

	l.progress(fmt.Sprintf("taking %s from the local Docker engine", name))
	// The copy is stored by image id, which no Dockerfile can name. So a tag that moves gives a new copy.
	target, cached := l.cached(ctx, id, wanted)
	if !cached {
		l.progress("copying " + name + " into the build cache")
		if target, err = l.load(ctx, id, wanted); err != nil {
			return "", fmt.Errorf("copying it from the local Docker engine: %w", err)
		}
	}
	// With this label BuildKit treats the manifest as one that it has pulled.
	label, err := docker.AppendDistributionSourceLabel(l.tags.content, name)
	if err == nil {
		_, err = label(ctx, target)
	}
	return name + "@" + target.Digest.String(), err
}

func (l *localImages) lookUp(ctx context.Context, name string, wanted v1.Platform) (id string) {
	if strings.Contains(name, "@") { // an export does not keep the registry's digest
		return ""
	}
	ctx, cancel := context.WithTimeout(ctx, engineTimeout)
	defer cancel()
	image, err := l.engine.ImageInspect(ctx, name)
	if err != nil || startable.CheckPlatform(name, v1.Platform{OS: image.Os, Architecture: image.Architecture}, wanted) != nil {
		return ""
	}
	return image.ID
}

// cached finds an earlier copy, unless trimming the cache has removed one of its layers.
func (l *localImages) cached(ctx context.Context, id string, wanted v1.Platform) (v1.Descriptor, bool) {
	image, err := l.tags.Get(ctx, id)
	if err != nil {
		return v1.Descriptor{}, false
	}
	available, _, _, missing, err := images.Check(ctx, l.tags.content, image.Target, platforms.Only(wanted))
	return image.Target, err == nil && available && len(missing) == 0
}

func (l *localImages) load(ctx context.Context, id string, wanted v1.Platform) (v1.Descriptor, error) {
	export, err := l.engine.ImageSave(ctx, []string{id})
	if err != nil {
		return v1.Descriptor{}, err
	}
	defer export.Close()
	index, err := archive.ImportIndex(ctx, l.tags.content, export)
	if err != nil {
		return v1.Descriptor{}, err
	}
	return index, l.tags.remember(ctx, id, index.Digest, wanted)
}
