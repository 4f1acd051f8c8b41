package docker

import (
	"context"
	"fmt"
	"io"
	"os"
	"regexp"

	"github.com/moby/moby/client"

	"github.com/sandpit/sandpit/internal/build"
)

// Each build has a tag of its own, which is all that its disk file holds. Builds
// that come to the same image share it, and the engine frees it with its last tag.
const repository = "sandpit-image"

var ourTag = regexp.MustCompile(`^` + repository + `:[a-z0-9]+$`)

// Build builds an image in the engine, and names it in the file req.Disk, which may be moved.
func (r *Runtime) Build(ctx context.Context, req build.Request) (*build.Image, error) {
	builder := build.DockerBuilder{Engine: r.engine.Client, Platform: r.engine.platform(), Labels: map[string]string{managedLabel: "true"}}
	tag := repository + ":" + newID()
	image, err := builder.Build(ctx, req, tag)
	if err == nil {
		err = os.WriteFile(req.Disk, []byte(tag), 0o600)
	}
	if err != nil {
		r.untag(tag)
		return nil, err
	}
	return image, nil
}

// AddParent makes the context in dir build on the image that the file disk names. See [build.NameParent].
func AddParent(_ context.Context, dir, disk string) error {
	tag, err := readDisk(disk)
	if err != nil {
		return err
	}
	return build.NameParent(dir, tag)
}

// Discard frees the image that the file disk names, and leaves the file to the
// caller. Other builds of the same image keep theirs. A repeat is safe.
func (r *Runtime) Discard(disk string) {
	if tag, err := readDisk(disk); err == nil {
		r.untag(tag)
	}
}

// untag leaves an image that a container still uses, or that it fails to remove, for `docker image prune`.
func (r *Runtime) untag(tag string) {
	ctx, cancel := context.WithTimeout(context.Background(), removeTimeout)
	defer cancel()
	_, _ = r.engine.ImageRemove(ctx, tag, client.ImageRemoveOptions{Force: true})
}

// readDisk accepts only our own tags, so that no other image is ever run or removed.
func readDisk(disk string) (tag string, err error) {
	const maxTagBytes = 256
	file, err := os.Open(disk)
	if err != nil {
		return "", err
	}
	defer file.Close()
	text, err := io.ReadAll(io.LimitReader(file, maxTagBytes))
	if err == nil && !ourTag.Match(text) {
		err = fmt.Errorf("%s was not built for the Docker runtime", disk)
	}
	return string(text), err
}
