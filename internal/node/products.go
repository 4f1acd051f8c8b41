package node

import (
	"context"
	"errors"
	"os"
	"path/filepath"

	"github.com/sandpit/sandpit/internal/artifact"
	"github.com/sandpit/sandpit/internal/build"
	"github.com/sandpit/sandpit/internal/build/buildspec"
	"github.com/sandpit/sandpit/internal/catalog"
	"github.com/sandpit/sandpit/internal/engine"
	"github.com/sandpit/sandpit/internal/runtime"
	"github.com/sandpit/sandpit/internal/util/fsutil"
)

// A version's directory holds these two.
const (
	diskFile    = "disk"
	snapshotDir = "snapshot"
)

// DockerfileError is a failure to build an image, as opposed to one of its app.
type DockerfileError struct{ error }

func (e DockerfileError) Unwrap() error { return e.error }

// RuntimeVersion changes whenever earlier products may be of no use.
func (p *Node) RuntimeVersion() string { return p.backend.runtime.Version() }

// Make builds files into dir, starts the app, and takes its snapshot. Image
// and spec say what the Dockerfile does not. With afresh, no cache is used.
func (p *Node) Make(ctx context.Context, image engine.Image, files *artifact.Files, spec buildspec.Spec, dir string, afresh bool) (_ catalog.Product, err error) {
	defer func() {
		if err != nil && ctx.Err() == nil {
			p.keepNotice(image.LogSource, "", err.Error())
		}
	}()
	if image, err = p.WithEgress(image); err != nil {
		return catalog.Product{}, err
	}
	dockerfile, err := p.backend.build(ctx, build.Request{
		Files:    files,
		Spec:     spec,
		Disk:     filepath.Join(dir, diskFile),
		Mirror:   p.options.Mirror,
		Fresh:    afresh,
		Size:     image.Size(),
		Network:  p.options.Network,
		Egress:   p.grant(image, nil),
		Progress: func(text string) { p.printBuild(image, runtime.Line{Stream: BuildStream, Text: text}) },
	})
	if err != nil {
		return catalog.Product{}, DockerfileError{err}
	}
	app := &image.App
	app.Args, app.WorkingDir, app.User, app.Volumes = dockerfile.Args, dockerfile.WorkingDir, dockerfile.User, dockerfile.Volumes
	app.Env = append(dockerfile.Env, app.Env...)
	return p.snapshot(ctx, image, dir)
}

func (p *Node) printBuild(image engine.Image, line runtime.Line) {
	p.keep(image.LogSource, "", line)
	p.options.Reporter.BuildOutput(line)
}

// snapshot replaces any snapshot in dir. For a server, dir is safely on disk when it returns.
func (p *Node) snapshot(ctx context.Context, image engine.Image, dir string) (catalog.Product, error) {
	product := catalog.Product{Image: image, Runtime: p.RuntimeVersion()}
	located, snapshot := Locate(product, dir)
	if err := errors.Join(os.RemoveAll(snapshot.Dir), os.Mkdir(snapshot.Dir, 0o700)); err != nil {
		return product, err
	}
	snapshot, err := p.Engine.TakeSnapshot(ctx, located, snapshot.Dir, func(line runtime.Line) { p.printBuild(image, line) })
	if err != nil {
		return product, err
	}
	product.MidStartup = snapshot.MidStartup
	if !p.options.Hosted { // if a power cut damages it, its checksums say so, and it is built again
		return product, nil
	}
	return product, fsutil.SyncTree(dir)
}

// Locate returns what the engine loads, for a product whose files are in dir.
func Locate(product catalog.Product, dir string) (engine.Image, engine.Snapshot) {
	product.Image.Disk = filepath.Join(dir, diskFile)
	return product.Image, engine.Snapshot{Dir: filepath.Join(dir, snapshotDir), MidStartup: product.MidStartup}
}

// SizesOf measures what Make has left in dir.
func SizesOf(dir string) (sizes catalog.Sizes) {
	image, snapshot := Locate(catalog.Product{}, dir)
	if info, err := os.Stat(image.Disk); err == nil {
		sizes.Code = info.Size()
	}
	sizes.Memory = snapshot.Bytes()
	return sizes
}

// Discard removes dir, and anything else that Make made with it.
func (p *Node) Discard(dir string) error {
	p.backend.discard(filepath.Join(dir, diskFile))
	return os.RemoveAll(dir)
}

func (p *Node) discardAll(parent string) {
	entries, _ := os.ReadDir(parent) // none, if nothing was built
	for _, entry := range entries {
		_ = p.Discard(filepath.Join(parent, entry.Name())) // the session's end tries again, and reports it
	}
}
