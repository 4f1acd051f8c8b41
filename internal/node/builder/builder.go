// Package builder is the image pipeline of `dev` and `serve`: it builds a Dockerfile
// into a disk, starts the app, takes its snapshot, and prepares the result for the engine.
package builder

import (
	"context"
	"fmt"

	"github.com/sandpit/sandpit/internal/artifact"
	"github.com/sandpit/sandpit/internal/build"
	"github.com/sandpit/sandpit/internal/build/buildspec"
	"github.com/sandpit/sandpit/internal/catalog"
	"github.com/sandpit/sandpit/internal/engine"
	"github.com/sandpit/sandpit/internal/node/network"
	"github.com/sandpit/sandpit/internal/node/observer"
	"github.com/sandpit/sandpit/internal/runtime"
	"github.com/sandpit/sandpit/internal/snapshot"
)

// Builder implements [catalog.Builder]. It is safe for concurrent use.
type Builder struct {
	Engine   *engine.Engine
	Network  *network.Network
	Observer *observer.Observer
	// BuildDisk is the runtime's builder.
	BuildDisk func(context.Context, build.Request) (*build.Image, error)
	// AddParent makes the [buildspec.FromParent] of the context in dir mean one of the runtime's disks.
	AddParent func(ctx context.Context, dir, disk string) error
	// RuntimeVersion changes whenever earlier results may be of no use.
	RuntimeVersion string
	// Mirror is tried before every registry, unless it is empty.
	Mirror string
	// ScratchDir takes zips while they are unpacked and built.
	ScratchDir string
	// MayRead says which S3 buckets artifacts may come from.
	MayRead func(bucket string) bool
}

// dockerfileError is a failure to build an image, as opposed to one of its app.
type dockerfileError struct{ error }

func (e dockerfileError) Unwrap() error { return e.error }

// Reuse says what a build takes from earlier ones, and leaves for later ones. Its fields are those of [build.Request].
type Reuse struct {
	Fresh, Indexed bool
	Draft          string
}

// MakeDraft copies the disk of an indexed build, for [Reuse.Draft]. See [build.MakeDraft].
func MakeDraft(ctx context.Context, draft, disk string) error {
	return build.MakeDraft(ctx, draft, disk)
}

// Build fills image.Files from an artifact, and syncs them. Image and spec
// say what the Dockerfile does not.
func (b *Builder) Build(ctx context.Context, image engine.Image, source *artifact.Files, spec buildspec.Spec, reuse Reuse) (catalog.BuildResult, error) {
	return b.build(ctx, image, source, spec, reuse, nil)
}

// build also gives its output to print, unless that is nil.
func (b *Builder) build(ctx context.Context, image engine.Image, source *artifact.Files, spec buildspec.Spec, reuse Reuse, print func(string)) (_ catalog.BuildResult, err error) {
	defer func() {
		if err != nil && ctx.Err() == nil {
			b.Observer.LogNotice(image.LogSource, "", err.Error())
		}
	}()
	if image, err = b.Network.WithEgress(image); err != nil {
		return catalog.BuildResult{}, err
	}
	output := func(line runtime.Line) {
		b.Observer.BuildOutput(image.LogSource, line)
		if print != nil {
			print(line.Text)
		}
	}
	dockerfile, err := b.BuildDisk(ctx, build.Request{
		Files:    source,
		Spec:     spec,
		Disk:     image.Files.Disk(),
		Mirror:   b.Mirror,
		Fresh:    reuse.Fresh,
		Indexed:  reuse.Indexed,
		Draft:    reuse.Draft,
		Size:     image.Size(),
		Network:  b.Network.Policy,
		Egress:   b.Network.Grant(image, nil),
		Progress: func(text string) { output(runtime.Line{Stream: observer.BuildStream, Text: text}) },
	})
	if err != nil {
		return catalog.BuildResult{}, dockerfileError{err}
	}
	app := &image.App
	app.Args, app.WorkingDir, app.User, app.Volumes = dockerfile.Args, dockerfile.WorkingDir, dockerfile.User, dockerfile.Volumes
	app.Env = append(dockerfile.Env, app.Env...)

	midStartup, err := b.Engine.TakeSnapshot(ctx, image, output)
	if err != nil {
		return catalog.BuildResult{}, err
	}
	return catalog.BuildResult{Image: image, MidStartup: midStartup, Runtime: b.RuntimeVersion}, image.Files.Sync()
}

// Capture copies a MicroVM into files. It syncs them too, so that the catalog's writer need not wait for that.
func (b *Builder) Capture(ctx context.Context, vm *engine.Handle, files snapshot.Image) (catalog.BuildResult, error) {
	image, err := vm.Save(ctx, files)
	if err != nil {
		return catalog.BuildResult{}, err
	}
	return catalog.BuildResult{Image: image, Runtime: b.RuntimeVersion}, files.Sync()
}

// Prepare returns the image of a build, however old, as this node can run it. It reports one from another release, unless its Runtime is empty.
func (b *Builder) Prepare(result catalog.BuildResult) (engine.Image, error) {
	image := result.Image
	if result.Runtime != "" && result.Runtime != b.RuntimeVersion && b.Engine.HasSnapshots() {
		b.Observer.Reporter.Notice(fmt.Sprintf(
			"Version %s of %s runs on the kernel and init of the sandpit that built it. Build it again to use this one's.", image.Version, image.Name))
	}
	// The operator may permit less by now. The gateway enforces that, so the version's MicroVMs need not end.
	if err := b.Network.Policy.Check(image.Egress); err != nil {
		b.Observer.Reporter.Warning(fmt.Sprintf("version %s of %s is refused some of the addresses in its rules: %v", image.Version, image.Name, err))
	}
	return b.Network.WithStoredEgress(image)
}
