package builder

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"github.com/sandpit/sandpit/internal/artifact"
	"github.com/sandpit/sandpit/internal/artifact/unzip"
	"github.com/sandpit/sandpit/internal/catalog"
	"github.com/sandpit/sandpit/internal/engine"
)

// Only so many builds run at once, and an image cannot be changed during one, so none may last for ever.
const (
	downloadTimeout = 10 * time.Minute
	// buildTimeout leaves an hour beyond the longest ready and validate hooks.
	buildTimeout = 3 * time.Hour
)

var (
	errSlowDownload = &catalog.Failure{Reason: "The S3 object could not be downloaded within 10 minutes.", OfArtifact: true}
	errNoRoom       = &catalog.Failure{Reason: "The server's disk has too little room for the code artifact.", OfArtifact: true}
	errSlowBuild    = &catalog.Failure{Reason: "The build did not finish within 3 hours."}
)

// BuildZip is Build for an image that the API is asked for, from a zip in S3 or an upload.
func (b *Builder) BuildZip(ctx context.Context, request catalog.BuildRequest) (*catalog.BuildResult, *catalog.Sizes, error) {
	image, config := &request.Image, request.Config
	// An image's own logging is that of its builds alone. An uploaded sandbox's is
	// that of its MicroVMs, since the deploy shows the build.
	uploaded := config.CodeArtifact.IsUpload()
	if uploaded || !config.Logging.IsDisabled() {
		image.LogSource = image.ARN
	}
	b.Observer.Reporter.Notice(fmt.Sprintf("Building version %s of %s from %s", image.Version, image.Name, config.CodeArtifact.URI))
	limited, cancel := context.WithTimeoutCause(ctx, buildTimeout, errSlowBuild)
	defer cancel()
	result, err := b.unpackAndBuild(limited, request)
	if err != nil && errors.Is(context.Cause(limited), errSlowBuild) {
		err = errSlowBuild
		b.Observer.LogNotice(image.LogSource, "", err.Error())
	}
	if err != nil && ctx.Err() == nil {
		b.Observer.Reporter.Warning(fmt.Sprintf("version %s of %s failed to build: %v", image.Version, image.Name, err))
	}

	if startup, ok := errors.AsType[*engine.StartupError](err); ok {
		return nil, catalog.SizesOf(image.Files), &catalog.Failure{Reason: startup.Reason, Detail: startup.Error()}
	}
	if _, ok := errors.AsType[dockerfileError](err); ok {
		return nil, nil, &catalog.Failure{Reason: "The container image build failed.", Detail: err.Error()}
	}
	if err != nil {
		return nil, nil, err
	}
	result.Image.LogSource = image.ARN
	if uploaded && config.Logging.IsDisabled() {
		result.Image.LogSource = ""
	}
	return &result, catalog.SizesOf(image.Files), nil
}

func (b *Builder) unpackAndBuild(ctx context.Context, request catalog.BuildRequest) (catalog.BuildResult, error) {
	scratch, err := os.MkdirTemp(b.ScratchDir, "artifact-")
	if err != nil {
		return catalog.BuildResult{}, err
	}
	defer os.RemoveAll(scratch)
	files, err := b.unpack(ctx, request, scratch)
	if err != nil {
		err = ArtifactFailure(err)
		b.Observer.LogNotice(request.Image.LogSource, "", cmp.Or(context.Cause(ctx), err).Error())
		return catalog.BuildResult{}, err
	}
	return b.build(ctx, request.Image, files, request.Spec, Reuse{Fresh: request.Fresh}, request.Print)
}

func (b *Builder) unpack(ctx context.Context, request catalog.BuildRequest, scratch string) (*artifact.Files, error) {
	path := cmp.Or(request.Zip, filepath.Join(scratch, "artifact.zip"))
	defer os.Remove(path)
	if request.Zip == "" {
		if err := Fetch(ctx, request.Image.Region, request.Config.CodeArtifact, path, b.MayRead, b.Engine.CheckDiskRoom); err != nil {
			return nil, err
		}
	}
	zip, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer zip.Close()
	size, err := zip.Seek(0, io.SeekEnd)
	if err != nil {
		return nil, err
	}
	root := filepath.Join(scratch, "files")
	if err := os.Mkdir(root, 0o755); err != nil {
		return nil, err
	}
	if err := unzip.Unpack(ctx, zip, size, root, b.Engine.CheckDiskRoom); err != nil {
		return nil, err
	}
	if request.ParentDisk != "" {
		if err := b.addParent(ctx, root, request.ParentDisk); err != nil {
			return nil, err
		}
	}
	files, err := artifact.ListContext(ctx, root)
	if err != nil {
		return nil, dockerfileError{err} // such as a bad .dockerignore
	}
	return files, nil
}

func (b *Builder) addParent(ctx context.Context, root, disk string) error {
	info, err := os.Stat(disk)
	if err != nil {
		return err
	}
	if err := b.Engine.CheckDiskRoom(info.Size()); err != nil {
		return err
	}
	return b.AddParent(ctx, root, disk)
}

// ArtifactFailure turns an error of fetching or unpacking a zip into the build's failure, unless it is a fault of ours.
func ArtifactFailure(err error) error {
	if invalid, ok := errors.AsType[*unzip.InvalidError](err); ok {
		return &catalog.Failure{Reason: invalid.Reason, OfArtifact: true}
	}
	if errors.Is(err, engine.ErrCapacity) || errors.Is(err, syscall.ENOSPC) {
		return errNoRoom
	}
	return err
}
