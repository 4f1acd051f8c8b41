//go:build linux

package child

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/containerd/containerd/v2/core/mount"
	"github.com/moby/buildkit/session"
	"github.com/moby/buildkit/snapshot"
	"github.com/moby/buildkit/solver"
	"github.com/moby/buildkit/worker"
	"golang.org/x/sys/unix"

	"github.com/sandpit/sandpit/internal/build/startable"
	"github.com/sandpit/sandpit/internal/runtime/erofs"
	"github.com/sandpit/sandpit/internal/util/fsutil"
)

// writeDisk runs the steps that the result needs, and stores it.
func writeDisk(ctx context.Context, proxy solver.ResultProxy, build *Build) (_ fsutil.Checksum, err error) {
	draft := make(chan *erofs.Index, 1)
	go func() {
		index, err := erofs.LoadIndex(build.DraftIndex)
		if err != nil { // there is no draft, or it is of no use
			index = nil
		}
		draft <- index
	}()

	result, err := proxy.Result(ctx)
	if err != nil {
		return fsutil.Checksum{}, err
	}
	top, ok := result.Sys().(*worker.WorkerRef)
	if !ok || top.ImmutableRef == nil {
		return fsutil.Checksum{}, startable.ErrNoFiles
	}
	mountable, err := top.ImmutableRef.Mount(ctx, true, session.NewGroup(build.SessionID))
	if err != nil {
		return fsutil.Checksum{}, err
	}
	mounts, release, err := mountable.Mount()
	if err != nil {
		return fsutil.Checksum{}, err
	}
	defer func() { err = errors.Join(err, release()) }()
	tree := erofs.Tree{Layers: layersOf(mounts, top.ImmutableRef.ID())}
	mounter := snapshot.LocalMounterWithMounts(mounts)
	if tree.Root, err = mounter.Mount(); err != nil {
		return fsutil.Checksum{}, err
	}
	defer func() { err = errors.Join(err, mounter.Unmount()) }()
	return writeTree(ctx, tree, <-draft, build)
}

func writeTree(ctx context.Context, tree erofs.Tree, draft *erofs.Index, build *Build) (fsutil.Checksum, error) {
	// Taken only now, so that a step which fails leaves the draft to the next build.
	if draft != nil && os.Rename(build.Draft, build.Disk) != nil {
		draft = nil
	}
	index, err := erofs.WriteTree(ctx, build.Disk, tree, draft)
	if err != nil {
		return fsutil.Checksum{}, err
	}
	if build.Index != "" && tree.Layers != nil {
		_ = index.Save(build.Index) // without it, the next disk is written in full
	}
	return index.Checksum, nil
}

// layersOf returns the layers of a read-only overlay, and nil for any other mount.
func layersOf(mounts []mount.Mount, topID string) []erofs.Layer {
	if len(mounts) != 1 || mounts[0].Type != "overlay" {
		return nil
	}
	var layers []erofs.Layer
	for _, option := range mounts[0].Options {
		name, value, _ := strings.Cut(option, "=")
		if name == "upperdir" {
			return nil
		}
		if name != "lowerdir" {
			continue
		}
		for _, dir := range slices.Backward(strings.Split(value, ":")) {
			// The directory above has the layer's number. That is used again in a new cache, but not with the same time.
			var stat unix.Stat_t
			if unix.Stat(filepath.Dir(dir), &stat) != nil {
				return nil
			}
			layers = append(layers, erofs.Layer{Dir: dir, ID: fmt.Sprint(dir, stat.Ino, stat.Ctim)})
		}
	}
	if len(layers) > 0 {
		// The layers below are committed. The top one may not be, and then its directory can serve another result.
		layers[len(layers)-1].ID += topID
	}
	return layers
}
